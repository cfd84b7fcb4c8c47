// SPDX-License-Identifier: GPL-2.0-only
//! Races between a client, its service and their host, each under many schedules.

use abi::{
    GUEST_LINK_ACCEPT, GUEST_LINK_EVENTS, GUEST_LINK_GRANT, GUEST_LINK_REVOKE, GUEST_LINK_RING,
};

use crate::rig::*;
use crate::scheduler::{let_others_run, on, schedules};

/// `race` ends both VMs.
fn endings<T: std::fmt::Debug>(
    race: impl Fn(&Rig, Vm, Vm) -> T + Send + Sync + Copy + 'static,
) -> Vec<String> {
    schedules(15, move || {
        let rig = Rig::seeded(&Board::small());
        let before = rig.pool_free();
        let (client, service) = rig.linked_pair();
        let ending = race(&rig, client, service);
        assert_eq!(rig.pool_free(), before);
        rig.audit();
        ending
    })
}

fn end_in_steps(rig: &Rig, vm: Vm) {
    while rig.destroy_step(vm) {
        krustvm::hardware::aside(shuttle::thread::yield_now);
    }
}

#[test]
fn service_that_accepts_against_a_revocation_never_sees_what_follows_it() {
    let found = endings(|rig, client, service| {
        rig.link_call(client, &[GUEST_LINK_REVOKE, 0]).unwrap();
        rig.link_call(client, &[GUEST_LINK_GRANT, 0, DATA, PAGE])
            .unwrap();
        let revoker = on(rig, 1, move |rig| {
            rig.link_call(client, &[GUEST_LINK_REVOKE, 0]).unwrap();
            rig.guest_write(client.vcpu(0), DATA, SECRET).unwrap();
        });
        let spy = on(rig, 2, move |rig| {
            let has_accepted = rig.link_call(service, &[GUEST_LINK_ACCEPT, 0]).is_ok();
            for _ in 0..8 {
                let_others_run();
                assert_ne!(
                    rig.load_or_abort(service, Access::load(link_block(0))),
                    Some(SECRET)
                );
            }
            has_accepted
        });
        let ending = (revoker(), spy()).1;
        assert_eq!(rig.machine.walk(service.vmid(), link_block(0)), None);
        [client, service].into_iter().for_each(|vm| rig.destroy(vm));
        ending
    });
    assert_eq!(found, ["false", "true"]);
}

#[test]
fn two_cpus_that_end_both_vms_leave_nothing() {
    let found = endings(|rig, client, service| {
        rig.guest_write(client.vcpu(0), DATA, SECRET).unwrap();
        let joins = [(1, client), (2, service)]
            .map(|(cpu, vm)| on(rig, cpu, move |rig| end_in_steps(rig, vm)));
        joins.into_iter().for_each(|join| join());
        rig.machine.dram_holds(SECRET)
    });
    assert_eq!(found, ["false"]);
}

#[test]
fn running_service_never_reaches_a_frame_that_its_dead_client_has_given_back() {
    let found = endings(|rig, client, service| {
        let host = on(rig, 1, move |rig| {
            end_in_steps(rig, client);
            rig.write(FRAME, PLANTED).unwrap();
        });
        let spy = on(rig, 2, move |rig| {
            let finds = |_| {
                let_others_run();
                let _ = rig.link_call(service, &[GUEST_LINK_RING, 0]);
                rig.load_or_abort(service, Access::load(link_block(0))) == Some(PLANTED)
            };
            (0..8).any(finds)
        });
        let ending = (host(), spy()).1;
        rig.destroy(service);
        ending
    });
    assert_eq!(found, ["false"]);
}

#[test]
fn ring_against_a_sleep_wakes_the_sleeper_or_keeps_it_awake() {
    let found = endings(|rig, client, service| {
        rig.link_call(service, &[GUEST_LINK_EVENTS]).unwrap();
        let ringer = on(rig, 1, move |rig| {
            rig.run(client.vcpu(0), &hvc(&[GUEST_LINK_RING, 0]))
        });
        let sleeper = on(rig, 2, move |rig| {
            rig.run(service.vcpu(0), &[Op::Pause, Op::Wfi])
        });
        let is_woken = ringer().reason == ExitReason::Wake as u64;
        assert!(sleeper() != exit(ExitReason::Wfi) || is_woken);
        [client, service].into_iter().for_each(|vm| rig.destroy(vm));
        is_woken
    });
    assert_eq!(found, ["false", "true"]);
}
