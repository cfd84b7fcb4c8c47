// SPDX-License-Identifier: GPL-2.0-only
//! MSIs work, and neither the ITS nor a redistributor touches a guest. Each attack also runs
//! against the bare hardware, where it works.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::rig::*;

const DEVICE: u64 = 0x108;
/// Its entry is in the second page of the device table.
const FAR_DEVICE: u64 = 0x2000;

/// Has `steps` make the GIC use the page at `FRAME`, which is a guest's.
fn attack(steps: impl Fn(&Rig)) {
    let prepare = |rig: &Rig| {
        rig.its_issue(&[]);
        rig.victim()
    };
    stopped_on(&Board::its(), &[Defect::NoStage2], prepare, |rig, _| {
        steps(rig);
        rig.machine
            .take_own_accesses()
            .iter()
            .any(|&(page, _)| page == FRAME)
    });
}

/// On the bare hardware the queue is the one that Rcore gave it, so this starts that again too.
fn restart(rig: &Rig, change: impl FnOnce()) {
    rig.its_disable();
    change();
    rig.write(CBASER, VALID | ITS_QUEUE | 15).unwrap();
    rig.write32(CWRITER, 0);
    rig.write32(ITS, 1);
}

fn command_attack(commands: &[[u64; 4]]) {
    attack(|rig| {
        restart(rig, || ());
        rig.its_issue(commands);
        rig.machine.msi(DEVICE, 0);
    });
}

#[test]
fn msis_arrive_whether_they_were_mapped_before_the_hand_over_or_after() {
    for (flat_devices, by_address) in [(false, true), (true, false)] {
        let mut board = Board {
            flat_devices,
            ..Board::its()
        };
        board.config.gic.as_mut().unwrap().by_address = by_address;
        let rig = board.boot_its();
        assert_eq!(rig.machine.msi(EARLY_DEVICE, 0), Some((1, LPI)));

        rig.its_issue(&[mapd(DEVICE, 11, HOST_ITT), mapti(DEVICE, 2047, 65535, 3)]);
        assert_eq!(
            [2047, 0].map(|event| rig.machine.msi(DEVICE, event)),
            [Some((3, 65535)), None]
        );
        rig.its_issue(&[unmapd(DEVICE)]);
        assert_eq!(
            (rig.machine.msi(DEVICE, 2047), rig.refused_commands()),
            (None, 0)
        );
    }
}

#[test]
fn its_gets_its_commands_and_tables_past_the_caches() {
    stopped_on(
        &Board::its(),
        &[Defect::NoClean],
        |rig| rig.its_issue(&[]),
        |rig, ()| {
            rig.its_issue(&[mapd(DEVICE, 1, HOST_ITT), mapti(DEVICE, 0, LPI, 0)]);
            rig.machine.msi(DEVICE, 0).is_none()
        },
    );
}

#[test]
fn queues_wrap_and_a_restart_keeps_the_mappings() {
    let rig = Board::its().boot_its();
    for round in 0..30 {
        rig.its_issue(&[mapti(EARLY_DEVICE, 1, LPI + round, 2); 100]);
    }
    restart(&rig, || assert_eq!(rig.read32(ITS), 1 << 31));
    rig.its_issue(&[mapti(EARLY_DEVICE, 0, LPI, 0)]);
    assert_eq!(
        [0, 1].map(|event| rig.machine.msi(EARLY_DEVICE, event)),
        [Some((0, LPI)), Some((2, LPI + 29))]
    );
}

#[test]
fn itts_are_reused_zeroed_and_their_exhaustion_is_counted() {
    let rig = Board::its().boot_its();
    for _ in 0..40 {
        rig.its_issue(&[mapd(DEVICE, 11, HOST_ITT)]);
        assert_eq!(rig.machine.msi(DEVICE, 5), None);
        rig.its_issue(&[mapti(DEVICE, 5, LPI, 0), unmapd(DEVICE)]);
    }
    assert_eq!(rig.refused_commands(), 0);
    rig.its_issue(
        &(16..36)
            .map(|device| mapd(device, 11, HOST_ITT))
            .collect::<Vec<_>>(),
    );
    assert_eq!(
        (rig.refused_commands(), rig.machine.msi(EARLY_DEVICE, 0)),
        (4, Some((1, LPI)))
    );
}

#[test]
fn host_and_its_devices_lose_every_table_that_the_gic_writes() {
    let rig = Board::its().boot_its();
    let (vm, second_page) = (rig.launch(0), FRAME + TABLE);
    rig.write_through(DEVICES + 8, VALID | second_page);
    rig.write_through(second_page, VALID | FRAME);
    assert!(rig.dma_write(second_page + 8, VALID | FRAME));
    rig.its_issue(&[
        mapd(FAR_DEVICE + 2, 1, HOST_ITT),
        mapti(FAR_DEVICE + 2, 0, LPI, 0),
    ]);
    assert_eq!(
        [0, 1, 2].map(|n| rig.machine.msi(FAR_DEVICE + n, 0)),
        [None, None, Some((0, LPI))]
    );

    for table in [
        DEVICE_PAGE,
        second_page + TABLE - PAGE,
        COLLECTIONS,
        PENDING,
        PENDING + 3 * TABLE + PAGE,
    ] {
        assert_eq!(
            (rig.write(table, 0), rig.dma_write(table, 0)),
            (Err(Aborted), false)
        );
        assert_eq!(rig.donate(vm, DATA, table, PAGE), Err(Error::NotOwner));
    }
    rig.write(PROPERTIES, 1).unwrap();
    assert_eq!(
        rig.donate(vm, DATA, PROPERTIES + 13 * PAGE, PAGE),
        Err(Error::NotOwner)
    );
}

#[test]
fn itt_cannot_be_in_a_guest() {
    command_attack(&[mapd(DEVICE, 1, FRAME), mapti(DEVICE, 0, LPI, 0)]);
}

#[test]
fn fields_of_a_command_cannot_index_past_their_tables() {
    let map = mapd(DEVICE, 1, HOST_ITT);
    command_attack(&[map, mapti(DEVICE, 0, (FRAME - PENDING) * 8, 0)]);
    command_attack(&[map, mapc(9, FRAME), mapti(DEVICE, 0, LPI, 9)]);
    let flat = Board {
        flat_devices: true,
        ..Board::its()
    };
    for (board, command, past) in [
        (
            Board::its(),
            mapc(0x2000, REDISTRIBUTORS),
            COLLECTIONS + TABLE,
        ),
        (flat, mapd(0x2000, 1, HOST_ITT), DEVICES + TABLE),
    ] {
        stopped_on(
            &board,
            &[Defect::NoStage2],
            |rig| rig.its_issue(&[]),
            |rig, ()| {
                restart(rig, || ());
                rig.its_issue(&[command]);
                rig.machine.take_own_accesses().contains(&(past, true))
            },
        );
    }
}

#[test]
fn virtual_pending_table_cannot_be_in_a_guest() {
    command_attack(&[[0x29, 0, VALID, FRAME]]);
}

#[test]
fn no_register_of_the_its_can_point_at_a_guest() {
    for (register, command) in [
        (BASER, mapd(0, 1, HOST_ITT)),
        (BASER + 8, mapc(0, REDISTRIBUTORS)),
    ] {
        attack(|rig| {
            restart(rig, || rig.write(register, VALID | FRAME).unwrap());
            rig.its_issue(&[command]);
        });
    }
    attack(|rig| {
        rig.its_disable();
        rig.write(CBASER, VALID | FRAME).unwrap();
        rig.write32(ITS, 1);
        let by_rcore = |event| assert_ne!(event, Event::Load(FRAME));
        interleave(by_rcore, || (rig.write32(CWRITER, 32), rig.read32(CREADR)));
    });
}

#[test]
fn no_table_entry_can_point_at_a_guest() {
    attack(|rig| {
        restart(rig, || {
            rig.write(BASER, VALID | 1 << 62 | 2 << 8 | DEVICES)
                .unwrap()
        });
        rig.write_through(DEVICES + 8, VALID | FRAME);
        rig.its_issue(&[mapd(FAR_DEVICE, 1, HOST_ITT)]);
    });
    attack(|rig| {
        let forged = rig.access(
            Access::store(DEVICE_PAGE + DEVICE * 8).uncached(),
            VALID | FRAME,
        );
        assert_eq!(forged.is_ok(), rig.machine.is_broken());
        rig.machine.msi(DEVICE, 0);
    });
}

#[test]
fn no_redistributor_can_be_pointed_at_a_guest() {
    // The last has never had its LPIs enabled.
    for (number, register) in [(1, PENDBASER), (1, PROPBASER), (4, PENDBASER)] {
        attack(|rig| {
            let base = REDISTRIBUTORS + number * 0x4_0000;
            rig.write32(base, 0);
            rig.write(base + register, FRAME).unwrap();
            rig.write32(base, 1);
            restart(rig, || ());
            rig.its_issue(&[mapc(1, base)]);
            rig.machine.msi(EARLY_DEVICE, 0);
        });
    }
    let virtual_table = REDISTRIBUTORS + 0x2_0000 + PENDBASER;
    stopped_on(
        &Board::its(),
        &[Defect::NoStage2],
        |_| (),
        |rig, ()| {
            rig.write(virtual_table, VALID | FRAME).unwrap();
            rig.machine.inject(Defect::NoStage2);
            rig.read(virtual_table) != Ok(0)
        },
    );
}

#[test]
fn host_can_still_wake_a_cpu_and_reach_its_own_interrupts() {
    let (rig, base) = (Board::its().boot_its(), REDISTRIBUTORS + 2 * 0x4_0000);
    assert_eq!(
        (rig.read(base + 8), rig.read32(base)),
        (Ok(0x100 << 32 | 2 << 8 | 3), 1)
    );
    for asleep in [2, 0] {
        rig.write32(base + 0x14, asleep | 1);
        assert_eq!(rig.read32(base + 0x14), asleep);
    }
    assert_eq!(rig.rights(base + 0x1_0000), Rights::Write);
}

#[test]
fn whatever_the_host_queues_the_gic_writes_only_what_the_host_cannot() {
    let config = Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let id = || prop_oneof![4 => select(vec![0, 1, DEVICE, FAR_DEVICE, LPI]), 1 => 0..1u64 << 32];
    let place = || {
        select(vec![
            FRAME,
            HOST_ITT,
            REDISTRIBUTORS,
            DEVICE_PAGE,
            PROPERTIES,
            BUFFER,
            RAM + 98 * MIB,
        ])
    };
    let opcode = prop_oneof![4 => select(vec![0x03, 0x08, 0x08, 0x09, 0x0a, 0x0a, 0x0b, 0x0f]), 1 => 0..0x30u64];
    let step = (opcode, [id(), id(), id(), id()], place(), place());
    let written = std::cell::Cell::new(0);
    let result = TestRunner::new(config).run(&prop::collection::vec(step, 0..80), |steps| {
        let rig = Board::its().boot_its();
        rig.victim();
        rig.machine.take_own_accesses();
        for (opcode, [device, event, lpi, collection], first, second) in steps {
            rig.write_through(DEVICES + 8, VALID | second);
            let third = VALID | first | collection & 0xffff;
            rig.its_issue(&[[device << 32 | opcode, lpi << 32 | event, third, second]]);
            rig.machine.msi(device & 0xffff, event);
            for (page, write) in rig.machine.take_own_accesses() {
                let hosts = rig.rights(page) != Rights::None;
                let allowed = !hosts || !write && (PROPERTIES..HOST_ITT).contains(&page);
                assert!(page != FRAME && allowed, "the GIC used {page:#x}");
                written.set(written.get() + u32::from(write));
            }
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(written.get() > 100);
}

#[test]
fn entry_that_was_forged_before_the_hand_over_is_gone() {
    let wrote = [None, Some(Defect::NoZeroing)].map(|defect| {
        let rig = Rig::join(&Board::its(), &Board::its().info()).unwrap();
        rig.write_through(COLLECTIONS + 9 * 8, VALID | FRAME);
        defect.inspect(|&defect| rig.machine.inject(defect));
        rig.call(abi::CALL_CONFINE, &[]).unwrap();
        rig.its_issue(&[mapti(EARLY_DEVICE, 1, LPI, 9)]);
        rig.machine.msi(EARLY_DEVICE, 1);
        rig.machine.take_own_accesses().contains(&(FRAME, true))
    });
    assert_eq!(wrote, [false, true]);
}

#[test]
fn no_dirty_line_of_the_hosts_is_left_to_land_in_a_pending_table() {
    let rig = Rig::join(&Board::its(), &Board::its().info()).unwrap();
    rig.write(PENDING + PAGE, PLANTED).unwrap();
    assert!(!rig.machine.dram_holds(PLANTED));
    rig.call(abi::CALL_CONFINE, &[]).unwrap();
    assert!(rig.machine.dram_holds(PLANTED));
}

#[test]
fn page_of_the_device_table_is_taken_only_if_it_is_listed_as_valid_and_aligned() {
    let rig = Board::its().boot_its();
    for (wish, refused) in [(FRAME, 1), (VALID | (FRAME + PAGE), 2), (VALID | FRAME, 2)] {
        assert_eq!(rig.rights(FRAME + PAGE), Rights::Write);
        rig.write_through(DEVICES + 8, wish);
        rig.its_issue(&[mapd(FAR_DEVICE, 1, HOST_ITT)]);
        assert_eq!(rig.refused_commands(), refused);
    }
    assert_eq!(rig.rights(FRAME + PAGE), Rights::None);
}

#[test]
fn event_is_mapped_to_itself_only_if_that_is_an_lpi() {
    let rig = Board::its().boot_its();
    let mapi = |event| [EARLY_DEVICE << 32 | 0x0b, event, 0, 0];
    let refused = || rig.call(abi::CALL_DMA_INFO, &[]).unwrap()[1];
    let before = refused();
    rig.its_issue(&[mapi(LPI)]);
    assert_eq!(refused(), before);
    rig.its_issue(&[mapi(1)]);
    assert_eq!(refused(), before + 1);
}
