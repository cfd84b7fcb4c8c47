// SPDX-License-Identifier: GPL-2.0-only
//! Races over memory, vCPUs and devices, each under many schedules.

use krustvm::hardware::aside;
use shuttle::thread;

use crate::rig::*;
use crate::scheduler::*;

/// Gives whether the host or its device has seen the secret, and whether the host met a closed page.
fn fault_against_revoke(rig: &Rig, defect: Option<Defect>) -> (bool, bool) {
    let vm = rig.victim();
    let (vcpu, page) = (vm.vcpu(0), [(DATA, PAGE)]);
    rig.guest_write(vcpu, DATA, 0).unwrap();
    rig.grant(vcpu, READ_WRITE, &page).unwrap();
    defect.inspect(|&defect| rig.machine.inject(defect));
    let guest = on(rig, 1, move |rig| {
        rig.revoke(vcpu, READ_WRITE, &page).unwrap();
        rig.guest_write(vcpu, DATA, SECRET).unwrap();
        let intact = rig.resume(vcpu, RETRY, &[Op::Pause, Op::Access(Access::load(DATA))]);
        rig.guest_write(vcpu, DATA, 0).unwrap();
        rig.grant(vcpu, READ_WRITE, &page).unwrap();
        intact.registers.x[0] == SECRET
    });
    let host = on(rig, 2, |rig| {
        let (mut found, mut met) = (false, false);
        for _ in 0..40 {
            let word = rig
                .read(FRAME)
                .inspect_err(|_| met |= rig.sink(FRAME).is_ok());
            found |= word == Ok(SECRET) || rig.dma_read(FRAME) == Some(SECRET);
            let_others_run();
        }
        (found, met)
    });
    assert!(guest());
    let seen = host();
    assert!(
        rig.machine.is_broken() || rig.rights(FRAME) == Rights::Write,
        "the sink has stayed"
    );
    rig.revoke(vcpu, READ_WRITE, &page).unwrap();
    rig.destroy(vm);
    seen
}

#[test]
fn host_that_faults_against_a_revocation_never_sees_what_follows_it() {
    assert_eq!(
        endings(|rig| fault_against_revoke(rig, None)),
        ["(false, false)", "(false, true)"]
    );
}

#[test]
fn that_race_is_lost_if_the_smmu_is_not_told() {
    let found = endings(|rig| fault_against_revoke(rig, Some(Defect::NoSmmuInvalidation)).0);
    assert!(found.contains(&"true".into()));
}

#[test]
fn teardown_takes_nothing_from_a_vcpu_that_runs() {
    let found = endings(|rig| {
        let vm = rig.victim();
        let guest = on(rig, 1, move |rig| {
            let call = [Op::Call([0xc400_0003, 1, GUEST_RAM, 0])];
            let _ = rig.enter(vm.vcpu(0), RETRY, &call);
            let script = [Op::Pause, Op::Set(0, 0), Op::Access(Access::load(DATA))];
            let exit = rig.enter(vm.vcpu(0), RETRY, &script).ok()?;
            Some((exit.reason, rig.seen().registers.x[0]) == (0, SECRET))
        });
        let host = on(rig, 2, move |rig| {
            while rig.destroy_step(vm) {
                assert_ne!(rig.read(FRAME), Ok(SECRET));
                aside(thread::yield_now);
            }
            // The next VM has the same slots, and nothing may have started its vCPUs.
            let next = rig.create(0).unwrap();
            rig.add_ram(next, GUEST_RAM, PAGE).unwrap();
            for id in [1, 0] {
                let arguments = [next.0, id, next.vcpu(id).slot];
                while rig.call(abi::CALL_VM_VCPU, &arguments) == Err(Error::Busy) {
                    aside(thread::yield_now);
                }
            }
            rig.start(next);
            assert_eq!(rig.run(next.vcpu(1), &[]), exit(ExitReason::CpuOff));
            rig.destroy(next);
        });
        let ending = guest();
        host();
        ending
    });
    assert_eq!(found, ["None", "Some(true)"]);
}

#[test]
fn revocation_that_returns_during_a_teardown_has_closed_its_page() {
    let found = endings(|rig| {
        let vcpu = rig.victim().vcpu(0);
        rig.guest_write(vcpu, DATA, 0).unwrap();
        rig.grant(vcpu, READ_WRITE, &[(DATA, PAGE)]).unwrap();
        let guest = on(rig, 1, move |rig| {
            let script = [&[Op::Pause], &hvc(&[abi::REVOKE_MEM, DATA, PAGE])[..]].concat();
            rig.enter(vcpu, RETRY, &script)
                .ok()
                .map(|_| rig.seen().registers.x[0])
        });
        let host = on(rig, 2, move |rig| rig.destroy_step(vcpu.vm));
        let ending = (guest(), host()).0;
        assert_eq!(rig.rights(FRAME) == Rights::None, ending.is_some());
        rig.destroy(vcpu.vm);
        ending
    });
    assert_eq!(found, ["None", "Some(0)"]);
}

#[test]
fn vcpu_runs_on_one_cpu_at_a_time() {
    let found = endings(|rig| {
        let vcpu = rig.launch(0).vcpu(0);
        let count = Op::Change(|guest| guest.registers.x[5] += 1);
        let run = move |rig: &Rig| {
            rig.enter(vcpu, RETRY, &[Op::Pause, count, Op::Pause])
                .map(drop)
        };
        let results = [1, 2].map(|cpu| on(rig, cpu, run)).map(|join| join());
        let runs = results.iter().flatten().count() as u64;
        assert_eq!(rig.quietly(vcpu, &[]).registers.x[5], runs);
        rig.destroy(vcpu.vm);
        results
    });
    assert_eq!(
        found,
        [
            "[Err(Busy), Ok(())]",
            "[Ok(()), Err(Busy)]",
            "[Ok(()), Ok(())]"
        ]
    );
}

#[test]
fn of_three_cpus_that_give_or_lend_one_frame_one_wins() {
    let found = endings(|rig| {
        let vms = [rig.launch(0), rig.launch(1), rig.ordinary(2)];
        let joins = vms.map(|vm| {
            on(rig, vm.slot() as usize + 1, move |rig| match vm.slot() {
                2 => rig.lend(vm, DATA, FRAME, PAGE).is_ok(),
                _ => rig.donate(vm, DATA, FRAME, PAGE).is_ok(),
            })
        });
        let won = joins.map(|join| join());
        assert_eq!(
            vms.map(|vm| rig.machine.walk(vm.vmid(), DATA).is_some()),
            won
        );
        assert_eq!(rig.rights(FRAME) == Rights::Write, won[2]);
        vms.into_iter().for_each(|vm| rig.destroy(vm));
        won.map(u8::from)
    });
    assert_eq!(found, ["[0, 0, 1]", "[0, 1, 0]", "[1, 0, 0]"]);
}

#[test]
fn page_that_one_vcpu_gives_up_while_another_grants_it_goes_one_way() {
    let found = endings(|rig| {
        let vm = rig.victim();
        let (first, second) = (vm.vcpu(0), rig.power_on(vm.vcpu(0), 1));
        rig.run(first, &hvc(&[abi::GUEST_RELINQUISH, DATA, PAGE]));
        let taken = on(rig, 1, move |rig| rig.take_back(first).is_ok());
        let grant = hvc(&[abi::GRANT_MEM, DATA, PAGE]);
        let granted = on(rig, 2, move |rig| rig.run(second, &grant) != fault(DATA));
        let ending = (taken(), granted());
        assert_eq!(rig.read(FRAME), Ok(if ending.0 { 0 } else { SECRET }));
        let _ = rig.revoke(second, READ_WRITE, &[(DATA, PAGE)]);
        rig.destroy(vm);
        ending
    });
    assert_eq!(found, ["(false, true)", "(true, false)"]);
}

#[test]
fn of_two_cpus_that_start_a_third_one_says_where() {
    let found = endings(|rig| {
        assert_eq!(rig.on(3).smc(0x8400_0002, [0; 3]), None);
        let start = |cpu| {
            on(rig, cpu, move |rig| {
                rig.smc(0xc400_0003, [0x101, RAM, cpu as u64])
            })
        };
        let won = [1, 2].map(start).map(|join| join().unwrap()[0] == 0);
        (won, rig.on(3).wake().x[0])
    });
    assert_eq!(found, ["([false, true], 2)", "([true, false], 1)"]);
}

/// Opens a window at [`MMIO`], and shows [`FRAME`] there.
fn lend_to_new_window(rig: &Rig, vcpu: Vcpu, is_writable: bool) {
    let open = [abi::GUEST_SET_WINDOW, 0, MMIO, PAGE];
    rig.reasoned_call(vcpu, &open).unwrap();
    let loan = [vcpu.vm.0, MMIO, FRAME, is_writable.into()];
    rig.call(abi::CALL_WINDOW_LEND, &loan).unwrap();
}

/// No other vCPU is on when a handler is set, so only a loan can leave the VM then.
#[test]
fn handler_that_is_set_while_a_frame_leaves_does_not_keep_it() {
    let found = endings(|rig| {
        let vcpu = rig.launch(0).vcpu(0);
        lend_to_new_window(rig, vcpu, true);
        rig.write(FRAME, PLANTED).unwrap();
        let read = move |rig: &Rig| {
            let exit = rig.run(vcpu, &[Op::Pause, Op::Access(Access::load(MMIO))]);
            assert!(rig.was_in_handler());
            let is_mmio = exit.reason == ExitReason::MmioRead as u64;
            (!is_mmio).then(|| rig.seen().registers.x[0] == PLANTED)
        };
        let handler = on(rig, 1, move |rig| {
            rig.quietly(vcpu, &hvc(&[abi::GUEST_SET_HANDLER, GUEST_RAM]));
            read(rig)
        });
        let host = on(rig, 2, move |rig| {
            rig.call(abi::CALL_WINDOW_RECALL, &[vcpu.vm.0, MMIO, PAGE])
        });
        let ending = handler();
        assert_eq!(host(), Ok([0; 3]));
        assert_eq!(read(&rig.on(1)), None);
        rig.destroy(vcpu.vm);
        ending
    });
    assert_eq!(found, ["None", "Some(true)"]);
}

#[test]
fn handler_that_runs_while_a_frame_leaves_does_not_keep_it() {
    let found = endings(|rig| {
        let vm = rig.victim();
        let first = vm.vcpu(0);
        rig.quietly(first, &hvc(&[abi::GUEST_SET_HANDLER, GUEST_RAM]));
        let second = rig.power_on(first, 1);
        rig.run(second, &hvc(&[abi::GUEST_RELINQUISH, DATA, PAGE]));
        let read = |rig: &Rig, vcpu| {
            let exit = rig.run(vcpu, &[Op::Pause, Op::Access(Access::load(DATA))]);
            assert!(rig.was_in_handler());
            (exit != fault(DATA)).then(|| rig.seen().registers.x[0] == SECRET)
        };
        let handler = on(rig, 1, move |rig| read(rig, first));
        let host = on(rig, 2, move |rig| rig.take_back(second));
        let ending = handler();
        assert_eq!(host(), Ok(Some((DATA, PAGE))));
        assert_eq!(read(&rig.on(1), first), None);
        rig.destroy(vm);
        ending
    });
    assert_eq!(found, ["None", "Some(true)"]);
}

#[test]
fn store_to_a_read_only_loan_does_not_abort_while_its_window_closes() {
    let found = endings(|rig| {
        let vm = rig.launch(0);
        let (first, second) = (vm.vcpu(0), rig.power_on(vm.vcpu(0), 1));
        lend_to_new_window(rig, first, false);
        let pc = rig.seen().registers.pc;
        let storer = on(rig, 1, move |rig| {
            let store = Op::Access(Access::store(MMIO));
            let exit = rig.run(first, &[SET_VECTORS, store]);
            assert_eq!(rig.seen().registers.pc, pc);
            exit.reason == ExitReason::MmioWrite as u64
        });
        let closer = on(rig, 2, move |rig| {
            rig.reasoned_call(second, &[abi::GUEST_SET_WINDOW, 0, 0, 0])
        });
        let is_mmio_at_once = storer();
        assert_eq!(closer(), Ok(()));
        rig.destroy(vm);
        is_mmio_at_once
    });
    assert_eq!(found, ["false", "true"]);
}

#[test]
fn frame_goes_to_a_window_or_to_a_guest_and_never_to_both() {
    let found = endings(|rig| {
        let (borrower, owner) = (rig.launch(0), rig.launch(1));
        let open = [abi::GUEST_SET_WINDOW, 0, MMIO, PAGE];
        rig.reasoned_call(borrower.vcpu(0), &open).unwrap();
        let lend = on(rig, 1, move |rig| {
            rig.call(abi::CALL_WINDOW_LEND, &[borrower.0, MMIO, FRAME, 1])
        });
        let donate = on(rig, 2, move |rig| rig.donate(owner, DATA, FRAME, PAGE));
        let ending = (lend().is_ok(), donate().is_ok());
        rig.destroy(borrower);
        rig.destroy(owner);
        ending
    });
    assert_eq!(found, ["(false, true)", "(true, false)"]);
}

#[test]
fn block_that_one_vm_leaves_while_two_enter_it_shows_the_host_no_private_page() {
    // Few schedules have an entry come in the middle of the join.
    let found = endings_in(8 * USUAL, |rig| {
        let vms = [rig.victim(), rig.launch(1), rig.launch(2)];
        let [leaver, first, second] = vms.map(|vm| {
            on(rig, vm.slot() as usize + 1, move |rig| {
                let frame = FRAME + vm.slot() * PAGE;
                if vm.slot() != 0 {
                    rig.donate(vm, DATA, frame, PAGE).unwrap();
                    rig.guest_write(vm.vcpu(0), DATA, SECRET).unwrap();
                }
                let_others_run();
                let is_closed = rig.read(frame) == Err(Aborted);
                rig.destroy(vm);
                is_closed
            })
        });
        [leaver(), first(), second()]
    });
    assert_eq!(found, ["[true, true, true]"]);
}

#[test]
fn sink_that_comes_and_goes_on_two_cpus_never_outlasts_a_grant_or_meets_it_in_a_tlb() {
    let found = endings(|rig| {
        let (vcpu, page) = (rig.launch(0).vcpu(0), [(DATA, PAGE)]);
        rig.donate(vcpu.vm, DATA, FRAME, PAGE).unwrap();
        let guest = on(rig, 1, move |rig| {
            for _ in 0..2 {
                rig.grant(vcpu, READ_WRITE, &page).unwrap();
                rig.write(FRAME, PLANTED).unwrap();
                rig.revoke(vcpu, READ_WRITE, &page).unwrap();
            }
        });
        let sink_often = |rig: &Rig| {
            let once = |_: &u32| {
                let is_sunk = rig.sink(FRAME).is_ok();
                rig.call(abi::CALL_UNSINK, &[FRAME, PAGE]).unwrap();
                is_sunk
            };
            (0..8).filter(once).count()
        };
        let hosts = [2, 3].map(|cpu| on(rig, cpu, sink_often));
        guest();
        let sunk: usize = hosts.map(|join| join()).iter().sum();
        assert_eq!(rig.sink(FRAME), Ok(()), "a mark has stayed");
        rig.destroy(vcpu.vm);
        sunk < 16
    });
    assert!(found.contains(&"true".into()));
}

/// A movable VM whose tag pages for [`DATA`] have frames.
fn movable(rig: &Rig) -> Vm {
    let vm = rig.movable(0, &[]);
    let tags = [TOP_TAG_PAGE, tag_page_of(DATA).unwrap()];
    for (page, frame) in tags.into_iter().zip([RAM, RAM + PAGE]) {
        rig.call(abi::CALL_VM_RESTORE, &[vm.0, page, frame])
            .unwrap();
    }
    vm
}

#[test]
fn page_that_leaves_and_returns_under_a_running_guest_loses_no_store_and_shows_no_secret() {
    let found = endings(|rig| {
        let vm = movable(rig);
        let guest = on(rig, 1, move |rig| {
            let store = |&word: &u64| rig.guest_write(vm.vcpu(0), DATA + 8, word).is_ok();
            (1..=4).filter(store).reduce(u64::max)
        });
        let evictor = on(rig, 2, move |rig| {
            rig.call(abi::CALL_VM_EVICT, &[vm.0, DATA]).unwrap();
            let_others_run();
            rig.restore(vm, DATA).unwrap();
        });
        let spy = on(rig, 3, |rig| {
            let finds = |_| {
                let_others_run();
                rig.read(FRAME) == Ok(SECRET) || rig.dma_read(FRAME) == Some(SECRET)
            };
            (0..40).any(finds)
        });
        let (last, (), has_found) = (guest(), evictor(), spy());
        assert!(!has_found);
        assert_eq!(rig.guest_read(vm.vcpu(0), DATA + 8), Ok(last.unwrap_or(0)));
        rig.destroy(vm);
        last == Some(4)
    });
    assert_eq!(found, ["false", "true"]);
}

#[test]
fn page_that_the_host_changes_while_it_returns_is_refused_or_whole() {
    let found = endings(|rig| {
        let vm = movable(rig);
        rig.evict(vm, DATA);
        let restorer = on(rig, 1, move |rig| rig.restore(vm, DATA));
        let forger = on(rig, 2, |rig| {
            let_others_run();
            rig.write(FRAME, PLANTED).is_ok()
        });
        let (outcome, has_written) = (restorer(), forger());
        if outcome.is_ok() {
            assert_eq!(rig.guest_read(vm.vcpu(0), DATA), Ok(SECRET));
        }
        rig.destroy(vm);
        (outcome, has_written)
    });
    assert_eq!(found, ["(Err(BadTag), true)", "(Ok(()), false)"]);
}

#[test]
fn page_that_leaves_against_a_revocation_is_in_the_clear_only_if_it_was_still_granted() {
    let found = endings(|rig| {
        let (vm, page) = (movable(rig), [(DATA, PAGE)]);
        let vcpu = vm.vcpu(0);
        rig.guest_write(vcpu, DATA, PLANTED).unwrap();
        rig.grant(vcpu, READ_WRITE, &page).unwrap();
        let guest = on(rig, 1, move |rig| {
            let mut script = hvc(&batch(abi::GUEST_REVOKE, READ_WRITE, &page));
            script.extend([Op::Set(0, SECRET), Op::Access(Access::store(DATA))]);
            rig.enter(vcpu, RETRY, &script).unwrap();
        });
        let host = on(rig, 2, move |rig| {
            let [is_granted, ..] = rig.call(abi::CALL_VM_EVICT, &[vm.0, DATA]).unwrap();
            (is_granted, rig.read(FRAME).unwrap())
        });
        let ((), (is_granted, word)) = (guest(), host());
        assert_ne!(word, SECRET);
        assert_eq!(word == PLANTED, is_granted == 1);
        rig.destroy(vm);
        is_granted
    });
    assert_eq!(found, ["0", "1"]);
}

#[test]
fn guest_that_sets_its_device_up_while_the_host_takes_it_away_leaves_nothing_there() {
    const BAR: u64 = 0x2000_0000;
    let found = schedules(USUAL, || {
        let rig = Board::pci().boot();
        rig.enumerate();
        let vm = rig.launch_owner(0);
        let (device, tag) = rig.assign(vm, OURS);
        let guest = on(&rig, 1, move |rig| {
            rig.map_bar(vm.vcpu(0), tag, BAR).unwrap();
            let has_dma = rig.set_dma(vm.vcpu(0), tag, true).is_ok();
            let store = [
                Op::Set(0, SECRET),
                Op::Pause,
                Op::Access(word_access(BAR, true)),
            ];
            rig.quietly(vm.vcpu(0), &store);
            has_dma
        });
        let host = on(&rig, 2, move |rig| {
            rig.reclaim(vm, device).unwrap();
            rig.give_back(device);
        });
        let (had_dma, ()) = (guest(), host());
        assert_eq!(rig.true_register(OURS, 0), 0);
        assert_eq!(rig.true_config(OURS, COMMAND) & 4, 0, "it is a bus master");
        had_dma
    });
    assert_eq!(found, ["false", "true"]);
}
