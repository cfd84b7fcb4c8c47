// SPDX-License-Identifier: GPL-2.0-only
//! A doorbell reaches a running VM without the host, and a sleeping one is never left asleep.

use abi::{
    GUEST_LINK_EVENTS, GUEST_LINK_INTERRUPT, GUEST_LINK_LISTEN, GUEST_LINK_RING, GUEST_LINK_STATE,
};

use crate::rig::*;

const ISPENDR0: u64 = 0x1_0200;
const ICPENDR0: u64 = 0x1_0280;
const RING: [u64; 2] = [GUEST_LINK_RING, 0];

/// Neither has any news.
fn pair(board: &Board) -> (Rig, Vm, Vm) {
    let rig = Rig::seeded(board);
    let (client, service) = rig.linked_pair();
    for vm in [client, service] {
        rig.link_call(vm, &[GUEST_LINK_EVENTS]).unwrap();
    }
    (rig, client, service)
}

fn wake(vm: Vm, vcpu: u64) -> abi::Exit {
    abi::Exit {
        address: vm.slot(),
        data: vcpu,
        ..exit(ExitReason::Wake)
    }
}

#[test]
fn host_hears_only_of_the_first_ring_for_a_vm_that_is_not_running() {
    let (rig, client, service) = pair(&Board::small());
    assert_eq!(rig.run(client.vcpu(0), &hvc(&RING)), wake(service, 0));
    rig.quietly(client.vcpu(0), &hvc(&RING));
    assert_eq!(rig.link_call(service, &[GUEST_LINK_EVENTS]), Ok([1, 0]));
    assert_eq!(rig.link_call(service, &[GUEST_LINK_EVENTS]), Ok([0, 0]));
}

#[test]
fn host_hears_nothing_of_a_ring_for_a_running_vm() {
    let (rig, client, service) = pair(&Board::small());
    let ring = || {
        let rig = rig.on(1);
        let state = rig.link_call(client, &[GUEST_LINK_STATE, 0]);
        assert_eq!(state, Ok([abi::LINK_ACCEPTED, 1]));
        rig.quietly(client.vcpu(0), &hvc(&RING));
    };
    let seen = rig.while_running(service.vcpu(0), ring, &hvc(&[GUEST_LINK_EVENTS]));
    assert_eq!(seen.registers.x[2..4], [1, 0]);
}

#[test]
fn vm_with_news_is_not_put_to_sleep() {
    let (rig, client, service) = pair(&Board::small());
    assert_eq!(rig.run(service.vcpu(0), &[Op::Wfi]), exit(ExitReason::Wfi));
    let ring = || _ = rig.on(1).quietly(client.vcpu(0), &hvc(&RING));
    rig.while_running(service.vcpu(0), ring, &[Op::Wfi]);
}

#[test]
fn running_vm_with_a_handler_is_interrupted_on_its_own_cpu_and_polls() {
    let (rig, client, service) = pair(&Board::its());
    let (vcpu, rig) = (client.vcpu(0), rig.on(2));
    rig.quietly(vcpu, &hvc(&[abi::GUEST_SET_HANDLER, GUEST_RAM]));
    rig.quietly(vcpu, &hvc(&[abi::HANDLER_RETURN, 0, 0]));
    let stored = |offset| {
        let bases = rig.board.config.gic.as_ref().unwrap().redistributors();
        bases
            .map(|base| rig.read32(base + offset))
            .collect::<Vec<_>>()
    };
    rig.while_running(vcpu, || (), &[]);
    assert!(!rig.was_in_handler());

    let ring = || _ = rig.on(1).quietly(service.vcpu(0), &hvc(&RING));
    rig.while_running(vcpu, ring, &[]);
    assert!(rig.was_in_handler());
    assert_eq!(
        [ISPENDR0, ICPENDR0].map(stored),
        [[0, 0, 1 << KICK, 0, 0]; 2]
    );
}

#[test]
fn rings_go_to_the_vcpu_that_listens() {
    let (rig, client, service) = pair(&Board::small());
    let second = rig.power_on(client.vcpu(0), 1);
    assert_eq!(
        rig.run(client.vcpu(0), &hvc(&[GUEST_LINK_LISTEN, 1])),
        wake(client, 1)
    );
    rig.quietly(second, &hvc(&[GUEST_LINK_EVENTS]));
    let ring = || assert_eq!(rig.on(1).run(service.vcpu(0), &hvc(&RING)), wake(client, 1));
    rig.while_running(client.vcpu(0), ring, &[]);
}

#[test]
fn no_other_vcpu_can_have_the_listener_interrupted_again_before_it_has_run() {
    let (rig, client, service) = pair(&Board::its());
    let first = client.vcpu(0);
    rig.quietly(first, &hvc(&[abi::GUEST_SET_HANDLER, GUEST_RAM]));
    let second = rig.power_on(first, 1);
    let kicks = || {
        let rig = rig.on(1);
        rig.quietly(service.vcpu(0), &hvc(&RING));
        assert_eq!(rig.read32(REDISTRIBUTORS + ISPENDR0), 1 << KICK);
        rig.write32(REDISTRIBUTORS + ISPENDR0, 0);
        assert_eq!(
            rig.quietly(second, &hvc(&[GUEST_LINK_EVENTS])).registers.x[2],
            0
        );
        rig.quietly(service.vcpu(0), &hvc(&RING));
        assert_eq!(rig.read32(REDISTRIBUTORS + ISPENDR0), 0);
    };
    rig.while_running(first, kicks, &[]);
}

#[test]
fn next_vm_of_a_slot_has_none_of_the_last_ones_news() {
    let (rig, client, service) = pair(&Board::small());
    rig.link_call(client, &RING).unwrap();
    rig.destroy(service);
    let next = rig.launch_peer(1, SERVICE);
    assert_eq!(rig.link_call(next, &[GUEST_LINK_EVENTS]), Ok([0, 0]));
    assert_eq!(rig.link_call(client, &RING), Err(Error::NoLink));
    assert_eq!(rig.link_call(client, &[GUEST_LINK_EVENTS]), Ok([0, 1]));
}

#[test]
fn interrupt_that_a_vm_raises_stays_pending_and_out_of_the_hosts_sight() {
    let (rig, client, _) = pair(&Board::small());
    let last = || rig.machine.processor(0, |cpu| cpu.last_list_register);
    assert_eq!(
        rig.link_call(client, &[GUEST_LINK_INTERRUPT, 27, 0]),
        Err(Error::BadArgument)
    );
    rig.link_call(client, &[GUEST_LINK_INTERRUPT, 255, 0xa0])
        .unwrap();
    let pending = 0b0101 << 60 | 0xa0 << 48 | 255;
    assert_eq!(last(), pending);
    assert_eq!(
        rig.run(client.vcpu(0), &[Op::Wfi]),
        exit(ExitReason::Interrupt)
    );
    assert_eq!(last(), pending);
    let mut page = span(rig.run_page(), PAGE).step_by(8);
    assert!(page.all(|at| rig.read(at) != Ok(pending)));

    let unlinked = rig.launch(2);
    assert_eq!(
        rig.link_call(unlinked, &[GUEST_LINK_INTERRUPT, 255, 0]),
        Err(Error::NoLink)
    );
}
