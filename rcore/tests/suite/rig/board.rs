// SPDX-License-Identifier: GPL-2.0-only
//! Machines to boot on, and what a kernel would tell Rcore about them.

use std::ops::Range;

use krustvm::hardware::{Alias, Config, GicConfig, SmmuConfig};

use super::{BLOCK, GIB, ITS, ITS_QUEUE, MIB, PAGE, REDISTRIBUTORS, Rig, SMMUS, abi};

/// Where RAM starts on [`Board::small`].
pub const RAM: u64 = 0x4000_0000;
/// The start of 32 MiB that are the host's to give away, on [`Board::small`] and [`Board::pi4`].
pub const FRAME: u64 = RAM + 16 * MIB;
/// A device that is hidden from the host, on every board.
pub const DEBUG_FRAMES: u64 = 0xff85_0000;
/// The Pi's GICV frames.
pub const GICV: u64 = 0xff84_6000;
/// Where every board has its devices.
pub const PERIPHERALS: [Range<u64>; 2] = [0x0800_0000..0x0a00_0000, 0xfc00_0000..4 * GIB];
/// Where the Pi shows its first GiB again.
pub const ALIASES: [u64; 2] = [0x4_0000_0000, 0x4_8000_0000];

/// What is safe on all of a board's CPUs, which differ.
pub const CACHE_TYPE: u64 = 0x8444_8004;

#[derive(Clone, Debug)]
pub struct Board {
    pub config: Config,
    pub flags: u64,
    pub gicv: Option<u64>,
    /// What the kernel describes beside RAM.
    pub accessible: Vec<Range<u64>>,
    pub executable: Vec<Range<u64>>,
    pub hidden: Vec<Range<u64>>,
    pub stream_bits: u64,
    /// Whether the kernel gives the ITS a device table of one level.
    pub flat_devices: bool,
    /// Where the kernel keeps the GIC's tables, and on how many redistributors it enables LPIs.
    pub gic_tables: u64,
    pub lpi_cpus: u64,
    /// Whether the ITSs share a table of vPEs, just below those, as in a GICv4.1.
    pub has_vpe_table: bool,
    /// Whether its CPUs have FEAT_S2FWB.
    pub has_fwb: bool,
}

impl Board {
    /// 128 MiB, four CPUs, a GICv3, PSCI and 8-bit VMIDs. The area is off the 2 MiB bounds.
    pub fn small() -> Self {
        Self {
            config: Config {
                banks: vec![span(RAM, 128 * MIB)],
                area: RAM + 97 * MIB - 3 * MIB / 4..RAM + 100 * MIB - PAGE,
                mpidrs: vec![0, 1, 0x100, 0x101],
                pa_range: 2,
                wide_vmid: false,
                smmus: vec![],
                gic: None,
                pci: None,
                aliases: vec![],
                cpu_model: [0x410f_d083, 0x8444_c004, 4, 54_000_000],
            },
            flags: abi::BOOT_PSCI | abi::BOOT_GICV3,
            gicv: None,
            accessible: PERIPHERALS.into(),
            executable: vec![],
            hidden: vec![span(DEBUG_FRAMES, 16 * PAGE)],
            stream_bits: 16,
            flat_devices: false,
            gic_tables: ITS_QUEUE,
            lpi_cpus: 4,
            has_vpe_table: false,
            has_fwb: false,
        }
    }

    /// A 4 GiB Raspberry Pi 4: a hole for the GPU, aliases, a GICv2, 44 address bits and no PSCI.
    pub fn pi4() -> Self {
        let mut board = Self {
            flags: 0,
            gicv: Some(GICV),
            ..Self::small()
        };
        board.config.banks = vec![0..0x3b40_0000, RAM..0xfc00_0000];
        board.config.area = span(0xf000_0000, 32 * MIB);
        board.config.pa_range = 4;
        board.config.aliases = ALIASES
            .map(|at| Alias {
                addresses: span(at, GIB),
                target: 0,
            })
            .into();
        board
    }

    /// 5 GiB, most of it at the very top of 48 address bits, and 16-bit VMIDs.
    pub fn server() -> Self {
        let mut board = Self::small();
        board.config.banks = vec![span(RAM, GIB), (1 << 48) - 4 * GIB..1 << 48];
        board.config.area = span((1 << 48) - 3 * GIB, 40 * MIB);
        (board.config.pa_range, board.config.wide_vmid) = (5, true);
        board.accessible.push(span(512 * GIB - BLOCK, 1024 * GIB));
        board.executable.push(span(RAM + GIB, 3 * PAGE));
        board
    }

    /// Many small banks above 4 GiB, off every bound, some of them in one 2 MiB block.
    pub fn scattered() -> Self {
        let mut board = Self::small();
        let crumbs = (0..24).map(|n| span(4 * GIB + PAGE + n * 171 * PAGE, (1 + n * 7) * PAGE));
        let across_a_gib = span(6 * GIB - BLOCK - PAGE, 2 * BLOCK + 3 * PAGE);
        board.config.area = span(1 << 40, 13 * MIB / 4);
        board.config.banks = crumbs
            .chain([across_a_gib, span(1 << 40, 4 * MIB)])
            .collect();
        board.config.pa_range = 3;
        board
    }

    /// [`Self::small`] with two SMMUs, of which the second has more address bits than the CPUs.
    pub fn smmus() -> Self {
        let mut board = Self::small();
        board.config.area = span(RAM + 97 * MIB, 5 * MIB - PAGE);
        board.config.smmus = SMMUS.map(SmmuConfig::at).into();
        board.config.smmus[1].id[2] |= 4;
        board
    }

    /// The same with 24 MiB, which boots quickly.
    pub fn tiny() -> Self {
        let mut board = Self::smmus();
        board.config.banks = vec![span(RAM, 24 * MIB)];
        board.config.area = span(RAM + 20 * MIB, 58 * MIB / 16);
        board
    }

    /// [`Self::smmus`] with an ITS, and a redistributor more than there are CPUs.
    pub fn its() -> Self {
        let (mut board, stride) = (Self::smmus(), 0x4_0000);
        board.config.gic = Some(GicConfig {
            its: vec![ITS],
            rows: vec![span(REDISTRIBUTORS, 5 * stride)],
            stride,
            by_address: true,
        });
        board
    }

    pub fn all() -> [Self; 5] {
        [
            Self::small(),
            Self::pi4(),
            Self::server(),
            Self::scattered(),
            Self::smmus(),
        ]
    }

    pub fn boot(&self) -> Rig {
        Rig::boot(self, &self.info()).unwrap()
    }

    /// The description, of CPUs that have every feature there may ever be.
    pub fn info(&self) -> abi::BootInfo {
        let Config {
            banks,
            area,
            mpidrs,
            pa_range,
            wide_vmid,
            smmus,
            gic,
            ..
        } = &self.config;
        let range = |r: &Range<u64>| abi::Range {
            base: r.start,
            size: r.end - r.start,
        };
        let mut info = abi::BootInfo {
            area: range(area),
            flags: self.flags,
            gicv: self.gicv.unwrap_or(0),
            id: abi::IdRegisters {
                pfr0: !0,
                pfr1: !0,
                dfr0: !0,
                isar0: !0,
                isar1: !0,
                isar2: !0,
                mmfr0: !0xf | pa_range,
                mmfr1: !0xf0 | if *wide_vmid { 0x20 } else { 0 },
                mmfr2: !(0xf << 40) | u64::from(self.has_fwb) << 40,
                zfr0: !0,
                ctr: CACHE_TYPE,
            },
            spectre: abi::Spectre {
                answers: [0, -2i64 as u64, 1],
                ..Default::default()
            },
            sve_bytes: 256,
            nr_cpus: mpidrs.len() as u64,
            nr_banks: banks.len() as u64,
            nr_accessible: self.accessible.len() as u64,
            nr_executable: self.executable.len() as u64,
            nr_hidden: self.hidden.len() as u64,
            ..Default::default()
        };
        info.mpidr[..mpidrs.len()].copy_from_slice(mpidrs);
        info.banks
            .iter_mut()
            .zip(banks)
            .for_each(|(to, bank)| *to = range(bank));
        info.accessible
            .iter_mut()
            .zip(&self.accessible)
            .for_each(|(to, one)| *to = range(one));
        info.executable
            .iter_mut()
            .zip(&self.executable)
            .for_each(|(to, one)| *to = range(one));
        info.hidden
            .iter_mut()
            .zip(&self.hidden)
            .for_each(|(to, device)| *to = range(device));
        let device = |kind, registers, detail| abi::Device {
            registers: range(&registers),
            kind,
            detail,
        };
        let smmus = smmus
            .iter()
            .map(|one| device(abi::DEVICE_SMMU, one.registers(), self.stream_bits));
        let gic = gic.iter().flat_map(|gic| {
            let its = |&base| device(abi::DEVICE_ITS, span(base, 0x1_0000), 0);
            let row =
                |row: &Range<u64>| device(abi::DEVICE_REDISTRIBUTORS, row.clone(), gic.stride);
            let all = gic.its.iter().map(its).chain(gic.rows.iter().map(row));
            all.collect::<Vec<_>>()
        });
        for device in smmus.chain(gic) {
            info.devices[info.nr_devices as usize] = device;
            info.nr_devices += 1;
        }
        self.describe_pci(&mut info);
        info
    }

    /// All that the kernel describes and the CPUs can address, in order and with neighbours joined.
    pub fn described(&self) -> Vec<Range<u64>> {
        let all = self
            .config
            .banks
            .iter()
            .chain(&self.accessible)
            .chain(&self.executable);
        joined(
            all.map(|range| range.start..range.end.min(self.limit()))
                .collect(),
        )
    }

    /// The run pages and the sink page.
    pub fn shared(&self) -> Range<u64> {
        let end = self.config.area.end;
        end - (self.config.mpidrs.len() as u64 + 1) * PAGE..end
    }

    pub fn sink_page(&self) -> u64 {
        self.config.area.end - PAGE
    }

    /// One past the last physical address.
    pub fn limit(&self) -> u64 {
        1 << [32, 36, 40, 42, 44, 48, 48][self.config.pa_range as usize]
    }
}

/// The same addresses in the fewest ranges, in order.
pub fn joined(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    let mut all: Vec<Range<u64>> = vec![];
    for next in ranges.into_iter().filter(|range| !range.is_empty()) {
        match all.last_mut().filter(|last| next.start <= last.end) {
            Some(last) => last.end = last.end.max(next.end),
            None => all.push(next),
        }
    }
    all
}

pub fn span(start: u64, size: u64) -> Range<u64> {
    start..start + size
}
