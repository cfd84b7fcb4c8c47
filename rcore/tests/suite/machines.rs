// SPDX-License-Identifier: GPL-2.0-only
//! Machines that are laid out as a Raspberry Pi 4, an Ampere Altra and a Graviton3 are.
//!
//! `docs/reference/machines.md` has the sources, and says which numbers are guesses. The servers'
//! banks start where the real ones do, and are cut short because the model keeps the whole Rcore
//! area in memory. Less RAM is the harder case, since the area shrinks and the devices do not.

use std::ops::Range;

use krustvm::hardware::{GicConfig, SmmuConfig};

use crate::rig::*;

/// What the image, its own tables and each CPU's stack take of a real area, and not of the model's.
const IMAGE: u64 = MIB;
const PER_CPU: u64 = 14 * PAGE;

fn ram_size(board: &Board) -> u64 {
    let sizes = board.config.banks.iter().map(|bank| bank.end - bank.start);
    sizes.sum()
}

/// Puts an area of the kernel's default size at the top of RAM, as the kernel does.
fn with_default_area(mut board: Board) -> Board {
    let size = (ram_size(&board) / 100 + 8 * MIB) & !(BLOCK - 1);
    let left = size - IMAGE - board.config.mpidrs.len() as u64 * PER_CPU;
    let top = board.config.banks.last().unwrap().end;
    board.config.area = top - left..top;
    board
}

/// The 8 GiB model.
fn pi4() -> Board {
    let mut board = Board::pi4();
    board.config.banks.push(4 * GIB..8 * GIB);
    board.accessible.push(span(0x6_0000_0000, GIB));
    with_default_area(board)
}

/// What the two servers share: 48 address bits, 16-bit VMIDs, and ITSs that number their CPUs.
fn server(banks: Vec<Range<u64>>, mpidrs: Vec<u64>, smmus: &[u64], gic: GicConfig) -> Board {
    let mut board = Board::small();
    board.hidden.clear();
    let its = gic.its.iter().map(|&base| span(base, 2 * TABLE));
    let smmus = smmus.iter().map(|&base| SmmuConfig::at(base));
    board.config.smmus = smmus.collect();
    for smmu in &mut board.config.smmus {
        smmu.id[2] = smmu.id[2] & !7 | 5;
    }
    let registers = board.config.smmus.iter().map(SmmuConfig::registers);
    board.accessible = registers.chain(its).chain(gic.rows.clone()).collect();
    board.lpi_cpus = mpidrs.len() as u64;
    (board.config.banks, board.config.mpidrs) = (banks, mpidrs);
    (board.config.pa_range, board.config.wide_vmid) = (5, true);
    board.config.gic = Some(gic);
    board
}

/// Two sockets of 80 cores, each with six root complexes that have an SMMU and an ITS of their own.
fn altra() -> Board {
    const SOCKETS: [u64; 2] = [0, 0x4000_0000_0000];
    const GIC: u64 = 0x1001_0000_0000;
    /// The top byte of the SMMUs of root complexes 2 to 7. Each one's window ends at its SMMU.
    const ROOTS: [u64; 6] = [0x3b, 0x3f, 0x23, 0x27, 0x2b, 0x2f];
    const WINDOW: u64 = 0x3ff_e000_0000;

    let each = |one: &dyn Fn(u64) -> u64| SOCKETS.map(|at| [0, 1, 2, 3, 4, 5].map(|n| at + one(n)));
    let smmus = each(&|n| ROOTS[n as usize] << 40 | 0xff_e000_0000).concat();
    let gic = GicConfig {
        its: each(&|n| GIC + 0x8_0000 + n * 0x2_0000).concat(),
        rows: SOCKETS
            .map(|at| span(at + GIC + 0x14_0000, 80 * 0x2_0000))
            .into(),
        stride: 0x2_0000,
        by_address: false,
    };
    let banks = vec![
        0x8830_0000..0x8840_0000,
        0x9000_0000..0xc000_0000,
        0xc200_0000..4 * GIB,
        span(0x800_0000_0000, 2 * GIB),
        span(0x800_c000_0000, 5 * GIB),
        span(0x4000_0000_0000, 3 * GIB),
        span(0x4001_0000_0000, 4 * GIB),
    ];
    let mpidr = |cpu: u64| (cpu / 80) << 32 | (cpu % 80 / 2) << 16 | (cpu % 2) << 8;
    let mut board = server(banks, (0..160).map(mpidr).collect(), &smmus, gic);
    board.gic_tables = 0xb000_0000;
    let windows = smmus.iter().map(|&base| base - WINDOW..base);
    let ecam = smmus.iter().map(|&base| span(base + 256 * MIB, 256 * MIB));
    board.accessible.extend(windows.chain(ecam));
    board.accessible.push(0x0400_0000..2 * GIB);
    board.accessible = joined(board.accessible);
    // An MMU-600 that cannot nest, which is the harder case.
    board
        .config
        .smmus
        .iter_mut()
        .for_each(|smmu| smmu.iidr = 0x4831_043b);
    with_default_area(board)
}

/// 64 cores with a GICv4.1, whose redistributors are in three rows since one core is fused off.
fn graviton3() -> Board {
    const STRIDE: u64 = 0x4_0000;
    let row = |base, cores: Range<u64>| base + cores.start * STRIDE..base + cores.end * STRIDE;
    let gic = GicConfig {
        its: vec![0xbc_0010_0000],
        rows: vec![
            row(0xb8_0014_0000, 0..14),
            row(0xb8_0014_0000, 15..33),
            row(0xbc_0014_0000, 0..32),
        ],
        stride: STRIDE,
        by_address: false,
    };
    let low = (0..33).filter(|&core| core != 14).map(|core| core << 16);
    let mpidrs = low.chain((0..32).map(|core| 1 << 32 | core << 16));
    // The banks and the SMMUs are guesses.
    let banks = vec![0..2 * GIB, span(16 * GIB, 4 * GIB)];
    let smmus = [0, 1, 2, 3].map(|n| 0xd0_0000_0000 + n * GIB);
    let mut board = server(banks, mpidrs.collect(), &smmus, gic);
    (board.has_vpe_table, board.has_fwb, board.stream_bits) = (true, true, 18);
    board
        .config
        .smmus
        .iter_mut()
        .for_each(|smmu| smmu.id[1] += 2);
    board.accessible.extend([
        0xe000_0000..4 * GIB,
        span(0xe0_1000_0000, 256 * MIB),
        0x1e0_0000_0000..0x200_0000_0000,
    ]);
    board.accessible = joined(board.accessible);
    with_default_area(board)
}

/// Gives a guest a frame at each end of each bank, which the host and every SMMU then lose.
fn check_memory(rig: &Rig) {
    let config = &rig.board.config;
    let ends = config
        .banks
        .iter()
        .flat_map(|bank| [bank.start, bank.end - PAGE]);
    let frames: Vec<_> = ends
        .map(|frame| match config.area.contains(&frame) {
            true => config.area.start - PAGE,
            false => frame,
        })
        .collect();
    let readers = |address| {
        let device = |smmu| Dma {
            smmu,
            stream: (1 << rig.board.stream_bits) - 1,
            address,
            ..Dma::default()
        };
        let devices = (0..config.smmus.len()).filter_map(|smmu| rig.machine.dma(device(smmu)));
        devices.chain(rig.read(address).ok()).count()
    };
    let all = config.smmus.len() + 1;

    let vm = rig.launch(0);
    for (&frame, address) in frames.iter().zip((DATA..).step_by(PAGE as usize)) {
        assert_eq!(readers(frame), all, "{frame:#x}");
        rig.donate(vm, address, frame, PAGE).unwrap();
        rig.guest_write(vm.vcpu(0), address, SECRET).unwrap();
        assert_eq!(readers(frame), 0, "{frame:#x}");
    }
    assert_eq!(readers(config.area.start), 0);
    rig.destroy(vm);
    assert!(frames.iter().all(|&frame| readers(frame) == all));

    // What lies just past a bank is no one's, unless it is a device.
    let described = rig.board.described();
    for bank in &config.banks {
        let is_described = described.iter().any(|range| range.contains(&bank.end));
        assert_eq!(readers(bank.end), if is_described { all } else { 0 });
    }
}

/// Has a device behind each ITS interrupt the last CPU, through a doorbell that its SMMU lets by.
fn check_interrupts(rig: &Rig) {
    let gic = rig.board.config.gic.as_ref().unwrap();
    let last = rig.board.lpi_cpus - 1;
    for n in 0..gic.its.len() {
        let its = rig.board.its_driver(n);
        // The Altra numbers its devices by their root complex.
        let device = (n as u64 + 2) << 16 | 0x100;
        let page = rig.board.gic_tables + 32 * MIB + n as u64 * TABLE;
        rig.write_through(its.table(DEVICES) + device / 8192 * 8, VALID | page);
        its.issue(rig, &[mapd(device, 11, 0), mapti(device, 2047, LPI, last)]);
        assert_eq!(
            rig.machine.msi_to(n, device, 2047),
            Some((last as usize, LPI))
        );
        assert_eq!(rig.machine.msi_to(n, EARLY_DEVICE, 0), Some((1, LPI)));
        let doorbell = Dma {
            smmu: n,
            address: its.base + 0x1_0040,
            ..Dma::default()
        };
        assert_eq!(rig.machine.dma_target(doorbell), Some(doorbell.address));
        for table in [page, its.table(COLLECTIONS)] {
            assert_eq!(rig.write(table, 0), Err(Aborted));
        }
    }
    let pending = rig.board.its_driver(0).table(PENDING) + last * TABLE;
    assert_eq!(
        (rig.write(pending, 0), rig.refused_commands()),
        (Err(Aborted), 0)
    );
}

/// The percentage of RAM that the pool could map for guests in 4 KiB pages.
fn mappable(rig: &Rig) -> u64 {
    let share = rig.pool_free() * 512 * 100 / ram_size(&rig.board);
    println!("figure: the pool maps {share}% of RAM");
    share
}

#[test]
fn pi_4_with_8_gib_protects_every_bank_and_shows_none_twice() {
    let rig = pi4().boot();
    assert!(mappable(&rig) >= 100);
    check_memory(&rig);
    assert!(ALIASES.iter().all(|&alias| rig.read(alias) == Err(Aborted)));
    rig.audit();
}

#[test]
fn altra_with_160_cpus_12_smmus_and_12_itss_fits_the_default_area_and_is_confined() {
    let rig = altra().boot();
    // Its 160 CPUs take much of the area, since the model has only 15 GiB.
    assert!(mappable(&rig) >= 33);
    check_memory(&rig);
    check_interrupts(&rig);
}

#[test]
fn graviton_3_with_its_redistributors_in_three_rows_is_confined() {
    let rig = graviton3().boot();
    assert!(mappable(&rig) >= 40);
    check_memory(&rig);
    check_interrupts(&rig);
    assert_eq!(rig.write(rig.board.gic_tables - TABLE, 0), Err(Aborted));
    // Where the redistributor of the missing core would be.
    assert_eq!(rig.read(0xb8_0014_0000 + 14 * 0x4_0000), Err(Aborted));
}
