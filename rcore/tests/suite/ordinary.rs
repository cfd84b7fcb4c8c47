// SPDX-License-Identifier: GPL-2.0-only
//! An ordinary vCPU is all the host's, and no call makes one kind of VM into the other.

use krustvm::arch::syndrome::{Syndrome, Trap};
use krustvm::arch::world::GuestKind;
use krustvm::hardware::{Event, interleave, trap};

use crate::rig::abi::*;
use crate::rig::{Error::*, GUEST_RAM, *};

const STATE_WORDS: u64 = size_of::<VcpuState>() as u64 / 8;

fn words_on_the_run_page(rig: &Rig) -> Vec<u64> {
    (0..PAGE)
        .step_by(8)
        .map(|at| rig.read(rig.run_page() + at).unwrap())
        .collect()
}

#[test]
fn every_register_comes_from_the_run_page_and_goes_back() {
    let rig = Rig::new();
    let (vcpu, page) = (rig.ordinary(0).vcpu(0), rig.run_page());
    (0..STATE_WORDS).for_each(|n| rig.write(page + STATE + 8 * n, PLANTED + n).unwrap());
    rig.run_ordinary(vcpu, &[]);
    let seen = rig.seen();
    assert_eq!(
        (seen.registers.x[30], seen.registers.pc),
        (PLANTED + 30, PLANTED + 31)
    );
    assert_eq!(
        (seen.system.sctlr, seen.vdisr),
        (PLANTED + 34, PLANTED + (KEYS - STATE) / 8 - 1)
    );

    rig.run_ordinary(vcpu, &SECRET_REGISTERS[..1]);
    let secrets = words_on_the_run_page(&rig)
        .into_iter()
        .filter(|&word| word == SECRET);
    assert_eq!(secrets.count(), 31 + 5);
}

#[test]
fn keys_cross_only_when_the_host_asks_and_never_replace_its_own() {
    let rig = Rig::new();
    let (vcpu, keys) = (rig.ordinary(0).vcpu(0), rig.run_page() + KEYS);
    rig.machine.processor(0, |cpu| cpu.live.keys.fill(1));
    rig.write(keys, PLANTED).unwrap();
    rig.write(keys + 72, 0).unwrap();
    rig.run_ordinary(vcpu, &[]);
    let script = [Op::Change(|guest| guest.keys[9] = guest.keys[0])];
    assert_eq!(rig.read(keys + 72), Ok(0));
    rig.enter(
        vcpu,
        Entry {
            flags: ENTRY_KEYS,
            ..PLAIN
        },
        &script,
    )
    .unwrap();
    assert_eq!(rig.read(keys + 72), Ok(PLANTED));
    assert_eq!(rig.machine.processor(0, |cpu| cpu.live.keys), [1; 10]);
}

#[test]
fn host_cannot_have_a_guest_entered_at_el2() {
    for (pfr0, modes) in [
        (0x11, &[0, 0b100, 0b101][..]),
        (0x22, &[0, 0b100, 0b101, 0b1_0000]),
    ] {
        let (board, mut info) = (Board::small(), Board::small().info());
        info.id.pfr0 = pfr0;
        let rig = Rig::boot(&board, &info).unwrap();
        let vcpu = rig.ordinary(0).vcpu(0);
        let entered = (0..32).filter(|&mode| {
            rig.write(rig.run_page() + PSTATE, mode).unwrap();
            let result = rig.enter(vcpu, PLAIN, &[]);
            assert!(matches!(result, Ok(_) | Err(BadRunPage)));
            result.is_ok()
        });
        assert_eq!(entered.collect::<Vec<_>>(), modes);
    }
}

#[test]
fn each_kind_refuses_the_flags_of_the_other() {
    let rig = Rig::new();
    let (protected, ordinary) = (rig.launch(0).vcpu(0), rig.ordinary(1).vcpu(0));
    rig.run_ordinary(ordinary, &[]);
    for bit in 8..64 {
        let with_trap = Entry {
            gic_hcr: 1 << bit,
            ..PLAIN
        };
        let is_allowed = matches!(bit, 10..=12 | 14);
        assert_eq!(rig.enter(ordinary, with_trap, &[]).is_ok(), is_allowed);
        assert_eq!(rig.enter(protected, with_trap, &[]), Err(BadRunPage));
    }
    for bit in 0..64 {
        let entry = Entry {
            flags: 1 << bit,
            ..PLAIN
        };
        let taken = [protected, ordinary].map(|vcpu| rig.enter(vcpu, entry, &[]).is_ok());
        assert_eq!(taken, [matches!(bit, 0..4 | 8), matches!(bit, 4..8)]);
    }
}

#[test]
fn protected_vcpu_takes_nothing_from_the_rest_of_the_run_page_and_leaves_nothing_there() {
    let rig = Rig::new();
    let vcpu = rig.launch(0).vcpu(0);
    (CONTROLS..PAGE)
        .step_by(8)
        .for_each(|at| rig.write(rig.run_page() + at, PLANTED).unwrap());
    let seen = rig.quietly(vcpu, &[]);
    assert_eq!((seen.registers.pc, seen.system.ttbr1), (GUEST_RAM, 0));
    let (world, _) = rig.machine.processor(0, |cpu| cpu.offered.take().unwrap());
    assert_eq!(
        (world.kind, world.traps.vmpidr),
        (GuestKind::Protected { counter_offset: 0 }, 1 << 31)
    );
    rig.quietly(vcpu, &SECRET_REGISTERS);
    assert!(
        words_on_the_run_page(&rig)[CONTROLS as usize / 8..]
            .iter()
            .all(|&w| w == PLANTED)
    );
}

#[test]
fn ordinary_vcpu_finds_nothing_of_the_protected_one_that_had_its_slot() {
    let rig = Rig::new();
    let vm = rig.build(0);
    rig.call(CALL_VM_OFFER, &[vm.0, 1, 0]).unwrap();
    rig.quietly(rig.start(vm).vcpu(0), &SECRET_REGISTERS);
    rig.quietly(vm.vcpu(0), &[Op::Change(|guest| guest.keys.fill(SECRET))]);
    rig.destroy(vm);
    let vcpu = rig.ordinary(0).vcpu(0);
    rig.run_ordinary(vcpu, &[]);
    rig.enter(
        vcpu,
        Entry {
            flags: ENTRY_KEYS | ENTRY_FP,
            ..PLAIN
        },
        &[],
    )
    .unwrap();
    assert!(!words_on_the_run_page(&rig).contains(&SECRET));
    assert!(!rig.seen().fp.v.contains(&SECRET.into()));
}

#[test]
fn protected_vcpu_in_the_slot_of_an_ordinary_one_is_protected() {
    let rig = Rig::new();
    let vm = rig.ordinary(0);
    rig.run_ordinary(
        vm.vcpu(0),
        &[Op::Change(|guest| guest.system.ttbr1 = PLANTED)],
    );
    rig.destroy(vm);
    assert_eq!(
        rig.quietly(rig.launch(0).vcpu(0), &SECRET_REGISTERS[1..])
            .system
            .ttbr1,
        0
    );
    assert_eq!(rig.enter(vm.vcpu(0), PLAIN, &[]), Err(NoSuchVcpu));
}

#[test]
fn no_call_for_one_kind_works_on_the_other() {
    let rig = Board::pi4().boot();
    let (victim, building, ordinary) = (rig.victim(), rig.build(1), rig.ordinary(2));
    for vm in [victim, building] {
        rig.refuses(
            CALL_VM_LEND,
            &[vm.0, DATA + PAGE, FRAME + PAGE, PAGE],
            WrongKind,
        );
        rig.refuses(CALL_VM_RECALL, &[vm.0, DATA, PAGE], WrongKind);
        rig.refuses(CALL_VM_ORDINARY, &[vm.slot()], Exists);
    }
    rig.refuses(CALL_VM_VCPU, &[ordinary.0, 2, victim.vcpu(0).slot], Exists);
    rig.refuses(
        CALL_VCPU_RUN,
        &[ordinary.0, victim.vcpu(0).slot],
        NoSuchVcpu,
    );
    rig.refuses(CALL_VM_CREATE, &[ordinary.slot()], Exists);
    for (call, [x2, x3, x4]) in [
        (CALL_VM_RAM, [GIB, PAGE, 0]),
        (CALL_VM_GICV, [MMIO, 0, 0]),
        (CALL_VM_OFFER, [0; 3]),
        (CALL_VM_LOAD, [DATA, FRAME + PAGE, PAGE]),
        (CALL_VM_VERIFY, [IMAGE, TREE, PAGE]),
        (CALL_VM_PURGE, [0; 3]),
        (CALL_VM_LAUNCH, [0, GUEST_RAM, 0]),
        (CALL_VM_DONATE, [DATA, FRAME + PAGE, PAGE]),
        (abi::CALL_WINDOW_LEND, [MMIO, FRAME + PAGE, 1]),
        (abi::CALL_WINDOW_RECALL, [MMIO, PAGE, 0]),
    ] {
        rig.refuses(call, &[ordinary.0, x2, x3, x4], WrongKind);
    }
}

#[test]
fn rcore_answers_no_call_of_an_ordinary_guest() {
    let rig = Rig::trusting(|_| ());
    let vcpu = rig.ordinary(0).vcpu(0);
    let ours = (0..32).map(|n| GUEST_GRANT & !0xff | n);
    for function in ours.chain([0x81000, MEM_SHARE, 0x8000_0000, 0xc400_0003]) {
        let reason = rig.run_ordinary(vcpu, &[Op::Call([function, 1, 2, 3])]);
        assert_eq!(
            (reason, rig.last_trap().esr),
            (ExitReason::Trap as u64, trap(0x16, 0).esr)
        );
        let registers = [0, 8, 16, 24].map(|at| rig.read(rig.run_page() + STATE + at).unwrap());
        assert_eq!(registers, [function, 1, 2, 3]);
    }
}

#[test]
fn second_spectre_call_succeeds_without_an_exit_and_each_return_is_checked_anew() {
    let rig = Rig::new();
    let (vcpu, page) = (rig.ordinary(0).vcpu(0), rig.run_page());
    let entries = || rig.machine.processor(0, |cpu| cpu.entries);
    let before = entries();
    rig.run_ordinary(vcpu, &[Op::Call([0x8000_7fff, 1, 2, 3]), Op::Hvc(1)]);
    assert_eq!(
        (rig.last_trap().esr, entries()),
        (trap(0x16, 1).esr, before + 2)
    );
    assert_eq!(rig.seen().registers.x[..4], [0, 1, 2, 3]);

    let (other, before) = (rig.on(1), entries());
    let to_el2 = |event| {
        if event == Event::Store(page + PSTATE) {
            other.write(page + PSTATE, 0b1001).unwrap();
        }
    };
    rig.write(page + PSTATE, EL1_MASKED).unwrap();
    let exit = interleave(to_el2, || {
        rig.enter(vcpu, PLAIN, &[Op::Call([0x8000_7fff, 0, 0, 0])])
    });
    assert_eq!(
        (exit.unwrap().reason, entries()),
        (ExitReason::Interrupt as u64, before + 1)
    );
}

#[test]
fn host_that_starts_only_signed_images_has_no_ordinary_vm() {
    let rig = Rig::trusting(|trust| trust.flags |= TRUST_SIGNED_ONLY);
    rig.refuses(CALL_VM_ORDINARY, &[0], Unsigned);
}

#[test]
fn counter_offset_holds_for_an_ordinary_guest_and_never_for_a_protected_one() {
    let rig = Rig::new();
    let offset = || rig.machine.processor(0, |cpu| cpu.counter_offset);
    rig.call(CALL_COUNTER, &[1000]).unwrap();
    rig.run_ordinary(rig.ordinary(0).vcpu(0), &[]);
    assert_eq!(offset(), 1000);
    rig.machine.pass_time(5000);
    let seen = rig.resume(rig.launch(1).vcpu(0), RETRY, &[Op::ReadCounter(0)]);
    assert_eq!((seen.registers.x[0], offset()), (5000, 1000));
}

#[test]
fn serror_goes_to_the_host_with_the_trap_that_it_overtakes() {
    let rig = Rig::new();
    let (vcpu, error) = (
        rig.ordinary(0).vcpu(0),
        Syndrome {
            far: 0,
            hpfar: 0,
            ..trap(0x2f, 7)
        },
    );
    let reason = rig.run_ordinary(vcpu, &[Op::LeaveSError(error), Op::Hvc(0)]);
    let shown = rig.last_trap();
    assert_eq!(
        (reason, shown.serror),
        (ExitReason::Serror as u64, error.esr)
    );
    assert_eq!(shown.esr, trap(0x16, 0).esr);

    let reason = rig.run_ordinary(vcpu, &[Op::Raise(Trap::SError(error))]);
    let shown = rig.last_trap();
    assert_eq!(
        (reason, shown.serror, shown.esr),
        (ExitReason::Serror as u64, error.esr, 0)
    );
}

#[test]
fn controls_are_read_once_and_only_the_hcr_is_written_back() {
    let rig = Rig::new();
    let (vcpu, page) = (rig.ordinary(0).vcpu(0), rig.run_page() + CONTROLS);
    let virtual_irq = 1 << 7;
    let asked = [virtual_irq, 0, 0, 4, 5, 6];
    (0..)
        .zip(asked)
        .for_each(|(n, word)| rig.write(page + 8 * n, word).unwrap());
    rig.write(rig.run_page() + PSTATE, EL1_MASKED).unwrap();
    let meanwhile = |event| {
        if event == Event::InGuest {
            (0..6).for_each(|n| rig.on(1).write(page + 8 * n, 0).unwrap());
        }
    };
    let entry = Entry {
        flags: ENTRY_SVE,
        ..PLAIN
    };
    interleave(meanwhile, || rig.enter(vcpu, entry, &[Op::Pause])).unwrap();

    let (world, _) = rig.machine.processor(0, |cpu| cpu.offered.take().unwrap());
    assert_eq!(
        (world.traps.hcr & virtual_irq, world.traps.vmpidr),
        (virtual_irq, 4)
    );
    assert_eq!(
        world.kind,
        GuestKind::Ordinary {
            vsesr: 5,
            zcr: Some(6)
        }
    );
    assert!(!world.extensions.keys);
    let left = [0, 1, 2, 3, 4, 5].map(|n| rig.read(page + 8 * n).unwrap());
    assert_eq!(left, [world.traps.hcr, 0, 0, 0, 0, 0]);
}
