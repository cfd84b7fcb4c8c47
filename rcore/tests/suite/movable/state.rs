// SPDX-License-Identifier: GPL-2.0-only
//! Saving a VM, and resuming it.

use super::*;

const VECTORS: u64 = GUEST_RAM + 0x1800;
const CPU_ON: u64 = 0xc400_0003;
const AFFINITY_INFO: u64 = 0xc400_0004;
const TRNG_RND64: u64 = 0xc400_0053;

/// Saves `vm`, and resumes it once its machine has rebooted.
fn after_a_reboot(rig: &Rig, vm: Vm) -> (Rig, Vm) {
    let saved = rig.save(vm, THIS_MACHINE);
    let rebooted = Rig::trusting(|trust| trust.secret = [1; 32]);
    let vm = rebooted.resume_saved(0, &saved).unwrap();
    (rebooted, vm)
}

#[test]
fn guest_goes_on_with_its_memory_and_every_register_and_the_host_sees_neither() {
    let (rig, vm) = alone();
    let before = rig.quietly(vm.vcpu(0), &SECRET_REGISTERS);
    let saved = rig.save(vm, THIS_MACHINE);
    let mut all = saved.pieces.iter().chain(saved.pages.values());
    assert!(!all.any(|words| words.contains(&SECRET)));

    let copy = rig.resume_saved(1, &saved).unwrap();
    for vm in [copy, vm] {
        assert_eq!(rig.quietly(vm.vcpu(0), &[Op::Fp(|_| {})]).fp, before.fp);
        let now = rig.seen();
        assert_eq!(
            (now.registers.x, now.system, now.gic),
            (before.registers.x, before.system, before.gic)
        );
        assert_eq!(rig.read_restored(vm, DATA), Ok(SECRET));
        assert_eq!(rig.read_restored(vm, DATA + PAGE), Ok(0));
    }
    rig.audit();
}

#[test]
fn vcpu_that_is_off_or_starting_stays_so() {
    let (rig, vm) = alone();
    let (rig, vm) = after_a_reboot(&rig, vm);
    assert_eq!(rig.run(vm.vcpu(1), &[]), exit(ExitReason::CpuOff));
    rig.restore(vm, DATA).unwrap();
    rig.run(vm.vcpu(0), &[Op::Call([CPU_ON, 1, DATA, SECRET])]);
    let (rig, vm) = after_a_reboot(&rig, vm);
    assert_eq!(rig.guest_call(vm.vcpu(0), &[AFFINITY_INFO, 1, 0]), 2);
    let started = rig.quietly(vm.vcpu(1), &[]).registers;
    assert_eq!((started.pc, started.x[0]), (DATA, SECRET));
}

#[test]
fn access_that_was_open_takes_its_answer_after_the_move_even_in_a_handler() {
    let (rig, vm) = alone();
    let leave = |flags, data| Op::Call([abi::HANDLER_RETURN, flags, data, 0]);
    rig.quietly(vm.vcpu(0), &hvc(&[abi::GUEST_SET_HANDLER, VECTORS]));
    rig.quietly(vm.vcpu(0), &[leave(0, 0), Op::Set(9, SECRET)]);
    let load = Op::Access(Access::load(MMIO));
    // The guest's load enters the handler, whose own load reaches the host.
    assert_eq!(rig.run(vm.vcpu(0), &[load, load]).address, MMIO);

    let (rig, vm) = after_a_reboot(&rig, vm);
    assert_eq!(rig.resume(vm.vcpu(0), done(5), &[]).registers.x[0], 5);
    assert!(rig.was_in_handler());
    let guest = rig.quietly(vm.vcpu(0), &[leave(0, 6)]).registers;
    assert_eq!(
        (guest.x[0], guest.x[9], rig.was_in_handler()),
        (6, SECRET, false)
    );
    rig.quietly(vm.vcpu(0), &[load]);
    assert!(rig.was_in_handler());
}

#[test]
fn grants_and_windows_come_along() {
    let (rig, vm) = alone();
    rig.grant(vm.vcpu(0), READ_ONLY, &[(DATA, PAGE)]).unwrap();
    let window = [abi::GUEST_SET_WINDOW, 3, MMIO, PAGE];
    rig.reasoned_call(vm.vcpu(0), &window).unwrap();
    let (rig, vm) = after_a_reboot(&rig, vm);
    assert_eq!(
        (rig.granted(vm), rig.read_restored(vm, DATA)),
        (1, Ok(SECRET))
    );
    assert_eq!(rig.rights(FRAME), Rights::Read);
    let lend = |page| rig.call(abi::CALL_WINDOW_LEND, &[vm.0, page, RAM, 1]);
    assert_eq!(
        [MMIO, MMIO + PAGE].map(lend),
        [Ok([0; 3]), Err(Error::NoWindow)]
    );
}

#[test]
fn counter_goes_on_where_it_was_even_on_a_younger_machine() {
    let (rig, vm) = alone();
    let count = |rig: &Rig, vm: Vm| rig.quietly(vm.vcpu(0), &[Op::ReadCounter(0)]).registers.x[0];
    rig.quietly(vm.vcpu(0), &[Op::Spin(5000)]);
    rig.machine.pass_time(300);
    let saved = rig.save(vm, THIS_MACHINE);

    let young = Rig::machine(1);
    young.machine.pass_time(10);
    let (plain, paused) = (
        young.resume_saved(0, &saved).unwrap(),
        young.resume_saved(1, &saved).unwrap(),
    );
    assert_eq!(count(&young, plain), 5300);
    assert_eq!(
        young.call(abi::CALL_VM_SKIP, &[paused.0, !0]),
        Ok([300, 0, 0])
    );
    assert_eq!(count(&young, paused), 5000);
}

#[test]
fn each_copy_is_told_and_gets_random_numbers_of_its_own() {
    let (rig, vm) = alone();
    let ask = |vm: Vm, call: &[u64]| rig.quietly(vm.vcpu(0), &hvc(call)).registers.x[..4].to_vec();
    let saved = rig.save(vm, THIS_MACHINE);
    let mut numbers = vec![ask(vm, &[TRNG_RND64, 192])];
    assert_eq!(ask(vm, &[abi::GUEST_RESUMES]), [0, 0, 0, 1]);
    for _ in 0..2 {
        let copy = rig.resume_saved(1, &saved).unwrap();
        assert_eq!(ask(copy, &[abi::GUEST_RESUMES]), [0, 0, 1, 1]);
        let own = ask(copy, &[TRNG_RND64, 192]);
        assert!(own[0] == 0 && !numbers.contains(&own));
        numbers.push(own);
        rig.destroy(copy);
    }
    assert_eq!(ask(rig.launch(1), &[abi::GUEST_RESUMES]), [0; 4]);
}

#[test]
fn piece_that_is_changed_old_misplaced_or_another_vms_is_refused() {
    let (rig, vm) = alone();
    rig.power_on(vm.vcpu(0), 1);
    let old = rig.save(vm, THIS_MACHINE);
    let other = rig.movable(1, &[]);
    let others = rig.save(other, THIS_MACHINE);
    rig.destroy(other);
    rig.restore(vm, DATA).unwrap();
    let saved = rig.save(vm, THIS_MACHINE);

    let with_piece = |number: usize, piece: &Words| {
        let mut changed = saved.clone();
        changed.pieces[number] = piece.clone();
        rig.resume_saved(1, &changed).map(|copy| rig.destroy(copy))
    };
    for (number, right) in saved.pieces.iter().enumerate() {
        let misplaced = &saved.pieces[(number + 1) % 4];
        // The first has its label, its platforms and then its signer, which is zero here.
        let changed = [3, 40, 98].map(|index| flipped(right, index));
        for wrong in [&old.pieces[number], &others.pieces[number], misplaced]
            .into_iter()
            .chain(&changed)
        {
            assert_eq!(
                with_piece(number, wrong),
                Err(Error::BadTag),
                "piece {number}"
            );
        }
        assert_eq!(with_piece(number, right), Ok(()));
    }
    assert_eq!(
        with_piece(0, &flipped(&saved.pieces[0], 1)),
        Err(Error::NewerState)
    );
}

/// An Rcore of that format would end a long revocation early, with pages still open.
#[test]
fn state_cannot_pass_for_one_of_format_1() {
    let (rig, vm) = alone();
    let saved = rig.save(vm, THIS_MACHINE);
    let mut older = saved.clone();
    older.pieces[0][1] = 1;
    assert_eq!(rig.resume_saved(1, &older), Err(Error::BadTag));
    assert!(rig.resume_saved(1, &saved).is_ok());
}

#[test]
fn vm_does_nothing_until_it_has_every_piece() {
    let (rig, vm) = alone();
    let mut saved = rig.save(vm, THIS_MACHINE);
    let last = saved.pieces.pop().unwrap();
    let copy = rig.resume_saved(1, &saved).unwrap();
    assert_eq!(rig.enter(copy.vcpu(0), RETRY, &[]), Err(Error::WrongState));
    assert_eq!(rig.restore(copy, DATA), Err(Error::WrongState));
    assert_eq!(rig.load(copy, DATA, RAM, PAGE), Err(Error::WrongState));
    rig.refuses(
        abi::CALL_VM_LAUNCH,
        &[copy.0, 1, DATA, 0],
        Error::WrongState,
    );
    assert_eq!(rig.wrap(copy, THIS_MACHINE), Err(Error::WrongState));
    assert_eq!(rig.unwrap(copy, &saved.wrap), Err(Error::WrongState));
    assert_eq!(
        rig.resume_piece(copy, 2, &saved.pieces[2]),
        Err(Error::WrongState)
    );

    rig.resume_piece(copy, 3, &last).unwrap();
    assert_eq!(rig.read_restored(copy, DATA), Ok(SECRET));
}

#[test]
fn host_cannot_resume_into_a_vm_of_its_own_design() {
    let (rig, vm) = alone();
    let saved = rig.save(vm, THIS_MACHINE);
    let resume = |ram: u64, vcpus: &[u64], change: &dyn Fn(Vm)| {
        let copy = rig.create(1).unwrap();
        rig.add_ram(copy, ram, GUEST_RAM_SIZE).unwrap();
        for (slot, &id) in (2..).zip(vcpus) {
            rig.call(abi::CALL_VM_VCPU, &[copy.0, id, slot]).unwrap();
        }
        change(rig.make_movable(copy, &[]).unwrap());
        let outcome = rig.resume_into(copy, &saved).map(drop);
        rig.destroy(copy);
        outcome
    };
    let plant = |copy| rig.load(copy, DATA, RAM, PAGE).unwrap();
    assert_eq!(resume(GUEST_RAM, &[0, 1], &plant), Err(Error::Exists));
    assert_eq!(resume(GIB, &[0, 1], &drop), Err(Error::OtherShape));
    for vcpus in [&[0][..], &[0, 2], &[0, 1, 2]] {
        assert_eq!(resume(GUEST_RAM, vcpus, &drop), Err(Error::OtherShape));
    }
    assert_eq!(resume(GUEST_RAM, &[1, 0], &drop), Ok(()));
}

#[test]
fn state_is_of_one_moment_and_no_piece_is_written_twice() {
    let (rig, vm) = alone();
    assert_eq!(rig.save_piece(vm, 0), Err(Error::Exists));
    rig.evict_all(vm);
    assert_eq!(rig.save_piece(vm, 1), Err(Error::WrongState));
    for number in 0..3 {
        rig.save_piece(vm, number).unwrap();
    }
    assert_eq!(rig.save_piece(vm, 2), Err(Error::WrongState));

    // The guest has run, so its second vCPU would not go with its first.
    rig.restore(vm, DATA).unwrap();
    assert_eq!(rig.save_piece(vm, 3), Err(Error::Exists));
    rig.evict_all(vm);
    assert_eq!(rig.save_piece(vm, 3), Err(Error::WrongState));
    let anothers = frame_of(rig.movable(1, &[]), DATA);
    assert_eq!(
        rig.call(abi::CALL_VM_SAVE, &[vm.0, 0, anothers]),
        Err(Error::NotOwner)
    );
}

#[test]
fn vm_resumes_only_on_the_same_model_with_all_that_it_was_shown() {
    let boot = |change: &dyn Fn(&mut Board, &mut abi::BootInfo)| {
        let mut board = Board::small();
        let mut info = board.info();
        info.trust.flags |= abi::TRUST_SEED | abi::TRUST_SECRET;
        (info.id.isar0, info.spectre.answers) = (0x10, [0, !0, 0]);
        info.id.pfr0 &= !(0xf << 16);
        change(&mut board, &mut info);
        Rig::boot(&board, &info).unwrap()
    };
    let source = boot(&|_, _| {});
    let saved = source.save(source.movable(0, &[]), THIS_MACHINE);
    let resume = |change: &dyn Fn(&mut Board, &mut abi::BootInfo)| {
        boot(change).resume_saved(0, &saved).err()
    };

    let other = Some(Error::OtherCpu);
    for register in 0..4 {
        assert_eq!(
            resume(&|board, _| board.config.cpu_model[register] ^= 0x10),
            other
        );
    }
    assert_eq!(resume(&|_, info| info.id.isar0 = 0), other);
    assert_eq!(resume(&|_, info| info.id.pfr0 |= 0xf << 16), other);
    assert_eq!(resume(&|_, info| info.spectre.answers[0] = !0), other);

    // A later revision, and what a later kernel finds.
    assert_eq!(resume(&|board, _| board.config.cpu_model[0] ^= 1), None);
    assert_eq!(resume(&|_, info| info.id.isar0 = 0x1_0010), None);
    assert_eq!(resume(&|_, info| info.spectre.answers[1] = 0), None);
}
