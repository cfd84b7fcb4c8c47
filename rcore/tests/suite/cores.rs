// SPDX-License-Identifier: GPL-2.0-only
//! Many cores: no VM waits for another, and a small revocation invalidates little.
//!
//! The first tests stop one CPU after each of its steps in turn, with whatever it holds, and have
//! another do its work meanwhile. Their frames are neighbours in one block.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use krustvm::hardware::TlbEntry;

use crate::rig::*;

const MMIO_READ: u64 = ExitReason::MmioRead as u64;

/// 24 MiB and no SMMU.
fn board() -> Board {
    let mut board = Board::tiny();
    board.config.smmus.clear();
    board
}

/// Unwinds out of a CPU that has found a lock taken.
struct Waited;

/// Stops `first` after step number `stop`, and runs `second` on another CPU meanwhile. Gives that
/// step and whether `second` had to wait, unless `first` has fewer steps.
fn stop_after(stop: usize, first: impl FnOnce(), second: impl FnOnce()) -> Option<(Event, bool)> {
    let (mut second, mut steps, mut next_store, mut last) = (Some(second), 0.., 0, None);
    let give_up = |event| {
        if event == Event::Wait {
            resume_unwind(Box::new(Waited));
        }
    };
    let hook = |event| match event {
        Event::Load(_) => {}
        // A new table takes 512 of these.
        Event::Store(at) if std::mem::replace(&mut next_store, at + 8) == at => {}
        _ if steps.next() == Some(stop) => {
            last = Some(event);
            interleave(give_up, second.take().unwrap());
        }
        _ => {}
    };
    match catch_unwind(AssertUnwindSafe(|| interleave(hook, first))) {
        Ok(()) => last.map(|event| (event, false)),
        Err(cause) if cause.is::<Waited>() => last.map(|event| (event, true)),
        Err(cause) => resume_unwind(cause),
    }
}

/// Calls `race` with each stop in turn, until there is no such step.
fn at_every_stop(race: impl FnMut(usize) -> Option<(Event, bool)>) -> Vec<(Event, bool)> {
    (0..).map_while(race).collect()
}

fn waits(stops: &[(Event, bool)]) -> Vec<Event> {
    let waited = stops.iter().filter(|&&(_, waited)| waited);
    waited.map(|&(event, _)| event).collect()
}

/// Takes one frame through all that can happen to it in a protected VM, and back to the host.
fn life_of_a_page(rig: &Rig, vcpu: Vcpu, address: u64, frame: u64) {
    let page = [(address, PAGE)];
    assert_eq!(rig.guest_read(vcpu, address), Err(fault(address)));
    rig.donate(vcpu.vm, address, frame, PAGE).unwrap();
    assert_eq!(rig.read(frame), Err(Aborted));
    rig.sink(frame).unwrap();

    rig.grant(vcpu, READ_ONLY, &page).unwrap();
    assert_eq!(
        (rig.read(frame), rig.write(frame, 1)),
        (Ok(0), Err(Aborted))
    );
    rig.grant(vcpu, READ_WRITE, &page).unwrap();
    rig.write(frame, PLANTED).unwrap();
    assert_eq!(rig.guest_read(vcpu, address), Ok(PLANTED));
    rig.revoke(vcpu, READ_ONLY, &page).unwrap();
    rig.revoke(vcpu, READ_WRITE, &page).unwrap();
    assert_eq!(rig.read(frame), Err(Aborted));

    rig.sink(frame).unwrap();
    rig.call(abi::CALL_UNSINK, &[frame, PAGE]).unwrap();
    assert_eq!(rig.guest_read(vcpu, MMIO).unwrap_err().reason, MMIO_READ);
    rig.run(vcpu, &hvc(&[abi::GUEST_RELINQUISH, address, PAGE]));
    assert_eq!(rig.take_back(vcpu), Ok(Some((address, PAGE))));
    assert_eq!(rig.take_back(vcpu), Ok(None));
}

/// Lends one frame to an ordinary VM and to a protected one's window, and takes it back.
fn loans_of_a_page(rig: &Rig, ordinary: Vm, vcpu: Vcpu, frame: u64) {
    rig.lend(ordinary, DATA | ALL_RIGHTS, frame, PAGE).unwrap();
    assert!(rig.borrowed_read(ordinary, DATA).is_some());
    rig.recall(ordinary, DATA, PAGE);

    let window = |size| rig.reasoned_call(vcpu, &[abi::GUEST_SET_WINDOW, 0, MMIO, size]);
    window(PAGE).unwrap();
    rig.call(abi::CALL_WINDOW_LEND, &[vcpu.vm.0, MMIO, frame, 1])
        .unwrap();
    window(0).unwrap();
}

#[test]
fn vm_grants_faults_and_exits_wherever_another_vms_cpu_has_stopped() {
    let stops = at_every_stop(|stop| {
        let rig = board().boot();
        let before = rig.resources();
        let vms = [rig.launch(0), rig.launch(1)];
        let ordinary = [rig.ordinary(2), rig.ordinary(3)];
        // The first step of a teardown waits for the log, so the second CPU ends a VM that is past it.
        // That one's frames are in another block, or the first would find its own already split.
        let dying = [vms[0], rig.launch(4)];
        rig.donate(dying[1], DATA, FRAME + 2 * MIB, 2 * PAGE)
            .unwrap();
        rig.destroy_step(dying[1]);
        let work = |n: usize| {
            let (rig, vcpu, frame) = (rig.on(n), vms[n].vcpu(0), FRAME + 2 * n as u64 * PAGE);
            life_of_a_page(&rig, vcpu, DATA, frame);
            loans_of_a_page(&rig, ordinary[n], vcpu, frame + PAGE);
            rig.donate(vms[n], DATA, frame, 2 * PAGE).unwrap();
            rig.destroy(dying[n]);
            rig.destroy(ordinary[n]);
        };
        let (step, waited) = stop_after(stop, || work(0), || work(1))?;
        assert!(!waited, "it waits after step {stop}, {step:?}");
        rig.destroy(vms[1]);
        assert_eq!(rig.resources(), before);
        rig.audit();
        Some((step, waited))
    });
    for kind in [
        Event::Lock,
        Event::Atomic,
        Event::InvalidateTlbs,
        Event::Zero,
    ] {
        assert!(
            stops.contains(&(kind, false)),
            "it never stopped at {kind:?}"
        );
    }
}

#[test]
fn vcpu_does_wait_for_a_sibling_that_has_stopped_with_their_vms_lock() {
    let stops = at_every_stop(|stop| {
        let rig = board().boot();
        let vm = rig.victim();
        let vcpus = [vm.vcpu(0), rig.power_on(vm.vcpu(0), 1)];
        let grant = |n: usize| rig.on(n).grant(vcpus[n], READ_WRITE, &[(DATA, PAGE)]);
        stop_after(stop, || grant(0).unwrap(), || grant(1).unwrap())
    });
    assert!(waits(&stops).contains(&Event::Clean));
}

/// Two VMs that have each granted a page, which a device has used.
fn two_buffers(rig: &Rig) -> [Vcpu; 2] {
    [0, 1].map(|n| {
        let vcpu = rig.launch(n).vcpu(0);
        rig.donate(vcpu.vm, DATA, FRAME + n * PAGE, PAGE).unwrap();
        rig.grant(vcpu, READ_WRITE, &[(DATA, PAGE)]).unwrap();
        assert!(rig.dma_write(FRAME + n * PAGE, PLANTED));
        vcpu
    })
}

#[test]
fn smmus_queue_is_held_to_write_commands_and_never_to_wait_for_them() {
    let stops = at_every_stop(|stop| {
        let rig = Board::tiny().boot();
        let vcpus = two_buffers(&rig);
        let revoke = |n: usize| {
            let page = [(DATA, PAGE)];
            rig.on(n).revoke(vcpus[n], READ_WRITE, &page).unwrap();
            assert_eq!(rig.dma_read(FRAME + n as u64 * PAGE), None);
        };
        stop_after(stop, || revoke(0), || revoke(1))
    });
    let for_each_smmu = waits(&stops);
    let (first, second) = for_each_smmu.split_at(for_each_smmu.len() / 2);
    for held in [first, second] {
        use Event::{Lock, Register, Store};
        assert!(matches!(held, [Lock, Store(_), Register]), "{held:?}");
    }
    assert!(stops.contains(&(Event::Register, false)));
}

#[test]
fn smmus_queue_is_not_held_for_a_wait_as_it_wraps_around() {
    let rig = Board::tiny().boot();
    let vcpu = granting(&rig, 32);
    let pages = [(DATA, 32 * PAGE)];
    let queue = rig.machine.register(SMMUS[0] + CMDQ_BASE, None) / PAGE;
    let mut most_between_commands = 0;
    for _ in 0..20 {
        // The lock is held from a revocation's first command to its last.
        let mut since_command = None;
        let count_registers = |event| match event {
            Event::Register => since_command = since_command.map(|count| count + 1),
            Event::Store(address) if address / PAGE == queue => {
                let count = since_command.replace(0).unwrap_or(0);
                most_between_commands = most_between_commands.max(count);
            }
            _ => {}
        };
        interleave(count_registers, || {
            rig.revoke(vcpu, READ_WRITE, &pages).unwrap()
        });
        rig.grant(vcpu, READ_WRITE, &pages).unwrap();
    }
    assert_eq!(most_between_commands, 1);
}

#[test]
fn cpu_that_an_smmus_queue_has_lapped_still_learns_that_its_commands_are_done() {
    let rig = Board::tiny().boot();
    let [slow, quick] = two_buffers(&rig);
    let page = [(DATA, PAGE)];
    let (mut registers, mut locks_afterwards) = (0, 0);
    let lap = |event| {
        registers += u32::from(event == Event::Register);
        locks_afterwards += u32::from(event == Event::Lock && registers > 2);
        // It has told both SMMUs, and asked the first once. Each revocation is two commands.
        for _ in (0..150).filter(|_| event == Event::Register && registers == 3) {
            rig.on(1).revoke(quick, READ_WRITE, &page).unwrap();
            rig.on(1).grant(quick, READ_WRITE, &page).unwrap();
        }
    };
    interleave(lap, || rig.revoke(slow, READ_WRITE, &page).unwrap());
    assert_eq!((rig.dma_read(FRAME), locks_afterwards), (None, 4));
}

/// A VM that has granted the first `count` pages of its block, and one at the end.
fn granting(rig: &Rig, count: u64) -> Vcpu {
    let vcpu = rig.launch(0).vcpu(0);
    rig.donate(vcpu.vm, DATA, FRAME, BLOCK).unwrap();
    let ranges = [(DATA, count * PAGE), (DATA + BLOCK - PAGE, PAGE)];
    rig.grant(vcpu, READ_WRITE, &ranges).unwrap();
    vcpu
}

/// Revokes `count` pages, and gives what the host's TLB on CPU 3 still has of each of `frames`.
fn left_in_the_tlb(count: u64, is_touched: bool, frames: &[u64]) -> Vec<[bool; 2]> {
    let rig = Rig::new();
    let vcpu = granting(&rig, count);
    for &frame in frames {
        rig.on(3).read(frame).unwrap();
        rig.machine.fill_tlb(3, HOST_VMID, frame);
    }
    if is_touched {
        rig.read(FRAME).unwrap();
    }
    rig.revoke(vcpu, READ_WRITE, &[(DATA, count * PAGE)])
        .unwrap();
    assert!(!rig.machine.holds_stale_entries());
    assert_eq!(rig.on(3).read(FRAME), Err(Aborted));
    let holds = |frame, kind| rig.machine.tlb_holds(3, HOST_VMID, frame, kind);
    let both = |&frame| [TlbEntry::Stage2, TlbEntry::Combined].map(|kind| holds(frame, kind));
    frames.iter().map(both).collect()
}

/// Another granted page of the same block, and a page of the host's own.
const UNRELATED: [u64; 2] = [FRAME + BLOCK - PAGE, RAM];

#[test]
fn revocation_of_pages_that_no_cpu_has_touched_leaves_every_tlb_entry() {
    for count in [1, 33, 511] {
        assert_eq!(left_in_the_tlb(count, false, &UNRELATED), [[true; 2]; 2]);
    }
}

#[test]
fn small_revocation_takes_only_its_own_entries_of_stage_2_and_a_large_one_takes_all() {
    for (count, others_stay) in [(1, true), (32, true), (33, false)] {
        let last = FRAME + (count - 1) * PAGE;
        let frames = [FRAME, last, UNRELATED[0], UNRELATED[1]];
        let other = [others_stay, false];
        assert_eq!(
            left_in_the_tlb(count, true, &frames),
            [[false; 2], [false; 2], other, other]
        );
    }
}

#[test]
fn no_cpu_keeps_a_revoked_page_in_an_entry_that_combines_both_stages() {
    let prepare = |rig: &Rig| {
        let vcpu = granting(rig, 1);
        rig.on(1).read(FRAME).unwrap();
        vcpu
    };
    stopped_unless(&[Defect::NoCombinedInvalidation], prepare, |rig, vcpu| {
        rig.revoke(vcpu, READ_WRITE, &[(DATA, PAGE)]).unwrap();
        rig.guest_write(vcpu, DATA, SECRET).unwrap();
        rig.on(1).read(FRAME) == Ok(SECRET)
    });
}

#[test]
fn one_fault_lets_the_host_touch_32_granted_pages_in_a_row_and_no_more() {
    let rig = Rig::new();
    granting(&rig, 40);
    rig.read(FRAME + PAGE).unwrap();
    let is_touched = |page: &u64| {
        let mapping = rig.machine.walk(HOST_VMID, FRAME + page * PAGE);
        mapping.is_some_and(|mapping| mapping.accessed)
    };
    assert!((0..512).filter(is_touched).eq(1..33));
    rig.read(FRAME + 39 * PAGE).unwrap();
    assert!((0..512).filter(is_touched).eq((1..33).chain([39])));
}

#[test]
fn small_revocation_leaves_the_other_pages_in_an_smmus_tlb() {
    for (count, others_stay) in [(1, true), (32, true), (33, false)] {
        let rig = Board::tiny().boot();
        let vcpu = granting(&rig, count);
        let frames = [FRAME, FRAME + (count - 1) * PAGE, UNRELATED[0], RAM];
        assert_eq!(frames.map(|frame| rig.dma_read(frame)), [Some(0); 4]);
        rig.revoke(vcpu, READ_WRITE, &[(DATA, count * PAGE)])
            .unwrap();
        assert_eq!(
            frames.map(|frame| rig.machine.smmu_holds(frame)),
            [false, false, others_stay, others_stay]
        );
    }
}

/// Revokes and grants the first pages until the SMMU's real queue stands at `position`.
fn move_queue_to(rig: &Rig, vcpu: Vcpu, position: u64) {
    while let left @ 1.. = position - rig.machine.register(SMMUS[0] + CMDQ_PROD, None) {
        // Each page takes one command, and a `CMD_SYNC` follows.
        let pages = if left > 40 { 32 } else { 1 + left % 2 };
        let ranges = [(DATA, pages * PAGE)];
        rig.revoke(vcpu, READ_WRITE, &ranges).unwrap();
        rig.grant(vcpu, READ_WRITE, &ranges).unwrap();
    }
}

#[test]
fn smmu_whose_clock_has_stopped_never_passes_for_having_forgotten_a_page() {
    // Two more commands end in each half of the queue, at its last position, and at its first.
    for position in [100, 300, 509, 510] {
        for shown in [0, 0xffff_ffff] {
            let rig = Board::tiny().boot();
            let vcpu = granting(&rig, 32);
            move_queue_to(&rig, vcpu, position);
            assert_eq!(rig.dma_read(FRAME), Some(0));

            let registers = rig.board.config.smmus[0].registers();
            rig.machine.break_device(registers, Fault::Stopped(shown));
            let revoke = || rig.revoke(vcpu, READ_WRITE, &[(DATA, PAGE)]);
            let has_panicked = catch_unwind(AssertUnwindSafe(revoke)).is_err();
            assert!(rig.machine.smmu_holds(FRAME));
            assert!(has_panicked, "{shown:#x} passed at {position}");
        }
    }
}

#[test]
fn device_keeps_no_revoked_page_at_an_address_of_the_hosts_choice() {
    let prepare = |rig: &Rig| {
        let vcpu = granting(rig, 1);
        rig.smmu_start(LINEAR);
        rig.translate_by(FRAME);
        assert_eq!(rig.dma_read(0), Some(0));
        vcpu
    };
    let defects = [Defect::NoSmmuInvalidation];
    stopped_on(&Board::smmus(), &defects, prepare, |rig, vcpu| {
        rig.revoke(vcpu, READ_WRITE, &[(DATA, PAGE)]).unwrap();
        rig.guest_write(vcpu, DATA, SECRET).unwrap();
        rig.dma_read(0) == Some(SECRET)
    });
}

#[test]
fn whole_block_leaves_with_one_invalidation_and_comes_back_with_none() {
    let rig = Rig::new();
    let vm = rig.launch(0);
    let invalidations = |step: &dyn Fn()| {
        let mut count = 0;
        interleave(
            |event| count += u32::from(event == Event::InvalidateTlbs),
            step,
        );
        count
    };
    assert_eq!(
        invalidations(&|| rig.donate(vm, DATA, FRAME, BLOCK).unwrap()),
        1
    );
    rig.machine.fill_tlb(1, HOST_VMID, RAM);
    rig.destroy(vm);
    assert!(rig.machine.tlb_holds(1, HOST_VMID, RAM, TlbEntry::Combined));
    assert_eq!(rig.machine.walk(HOST_VMID, FRAME).unwrap().size, BLOCK);
}
