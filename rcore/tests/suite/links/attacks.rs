// SPDX-License-Identifier: GPL-2.0-only
//! What a host, a service or a client can try with a link.

use abi::{GUEST_LINK_ACCEPT, GUEST_LINK_GRANT, GUEST_LINK_REVOKE, GUEST_LINK_STATE};

use crate::oracle::spec::{Image, Role};
use crate::rig::*;

/// As `stopped_unless`, against a client and its service.
#[track_caller]
fn stopped(defects: &[Defect], attack: impl Fn(&Rig, Vm, Vm) -> bool) {
    let works = |defect: Option<Defect>| {
        let rig = Rig::seeded(&Board::small());
        let (client, service) = rig.linked_pair();
        rig.guest_write(client.vcpu(0), DATA, PLANTED).unwrap();
        assert_eq!(peek(&rig.on(1), service), Some(PLANTED));
        defect.inspect(|&defect| rig.machine.inject(defect));
        attack(&rig, client, service)
    };
    assert!(!works(None), "the attack works");
    for &defect in defects {
        assert!(works(Some(defect)), "the attack fails even with {defect:?}");
    }
}

fn peek(rig: &Rig, service: Vm) -> Option<u64> {
    rig.load_or_abort(service, Access::load(link_block(0)))
}

#[test]
fn host_reads_or_writes_a_granted_page() {
    stopped(&[Defect::NoStage2], |rig, _, _| {
        rig.read(FRAME) == Ok(PLANTED)
    });
    stopped(&[Defect::NoStage2], |rig, _, _| rig.write(FRAME, 0).is_ok());
}

#[test]
fn service_reads_a_page_after_its_revocation() {
    use Defect::*;
    stopped(
        &[NoInvalidation, LocalInvalidation],
        |rig, client, service| {
            rig.link_call(client, &[GUEST_LINK_REVOKE, 0]).unwrap();
            rig.guest_write(client.vcpu(0), DATA, SECRET).unwrap();
            peek(&rig.on(1), service) == Some(SECRET)
        },
    );
}

#[test]
fn service_reaches_the_frame_of_a_client_that_has_ended() {
    stopped(&[Defect::NoInvalidation], |rig, client, service| {
        rig.destroy(client);
        peek(&rig.on(1), service).is_some()
    });
}

#[test]
fn service_finds_in_dram_what_its_client_has_overwritten() {
    stopped(&[Defect::NoClean], |rig, client, service| {
        rig.link_call(client, &[GUEST_LINK_REVOKE, 0]).unwrap();
        rig.guest_write(client.vcpu(0), DATA, SECRET).unwrap();
        rig.machine.evict_ram();
        rig.guest_write(client.vcpu(0), DATA, 0).unwrap();
        rig.link_call(client, &[GUEST_LINK_GRANT, 0, DATA, PAGE])
            .unwrap();
        rig.link_call(service, &[GUEST_LINK_ACCEPT, 0]).unwrap();
        rig.load_or_abort(service, Access::load(link_block(0)).uncached()) == Some(SECRET)
    });
}

#[test]
fn service_changes_a_page_after_its_revocation_by_way_of_dram() {
    stopped(&[Defect::NoClean], |rig, client, service| {
        let (vcpu, store) = (service.vcpu(0), Access::store(link_block(0)));
        rig.machine.evict_ram();
        rig.guest_read(vcpu, link_block(0)).unwrap();
        rig.guest_access(vcpu, store.uncached(), !PLANTED).unwrap();
        rig.link_call(client, &[GUEST_LINK_REVOKE, 0]).unwrap();
        let checked = rig.guest_read(client.vcpu(0), DATA);
        rig.machine.evict_ram();
        rig.guest_read(client.vcpu(0), DATA) != checked
    });
}

#[test]
fn service_reaches_only_what_is_granted_and_the_host_cannot_play_the_rest() {
    let rig = Rig::seeded(&Board::small());
    let (_, service) = rig.linked_pair();
    assert!(peek(&rig, service).is_some());
    for address in [link_block(0) + PAGE, link_block(1), link_block(14)] {
        assert_eq!(rig.load_or_abort(service, Access::load(address)), None);
    }
    let window = [abi::GUEST_SET_WINDOW, 0, link_block(1), PAGE];
    assert!(rig.reasoned_call(service.vcpu(0), &window).is_err());
    assert!(
        rig.guest_read(service.vcpu(0), link_block(15)).is_err(),
        "that is the host's to play"
    );
}

#[test]
fn host_cannot_put_ram_where_a_services_clients_go() {
    let rig = Rig::seeded(&Board::small());
    for (slot, image, outcome) in [(0, SERVICE, Err(Error::Exists)), (1, WEB, Ok(()))] {
        let vm = rig.loaded(slot, &head_of(image));
        rig.add_ram(vm, link_block(3), PAGE).unwrap();
        assert_eq!(rig.verify(vm), outcome);
    }
}

#[test]
fn only_images_that_name_each_other_are_linked() {
    let rig = Rig::seeded(&Board::small());
    let service = rig.launch_peer(1, SERVICE);
    let strangers = [
        Image {
            name: (2, "web"),
            ..WEB
        },
        Image {
            name: (1, "we"),
            ..WEB
        },
        Image {
            name: (1, "web0"),
            ..WEB
        },
        Image {
            peers: &[(Role::Service, (2, "disks"))],
            ..WEB
        },
        Image {
            peers: &[(Role::Client, (1, "disks"))],
            ..WEB
        },
    ];
    for image in strangers {
        let stranger = rig.launch_peer(0, image);
        rig.refuses(
            abi::CALL_VM_LINK,
            &[stranger.0, service.0, KICK],
            Error::Policy,
        );
        rig.destroy(stranger);
    }
    let unsigned = rig.launch(2);
    assert!(rig.link(unsigned, service).is_err());

    let client = rig.launch_peer(0, WEB);
    rig.refuses(
        abi::CALL_VM_LINK,
        &[service.0, client.0, KICK],
        Error::Policy,
    );
    rig.refuses(
        abi::CALL_VM_LINK,
        &[client.0, service.0, 32],
        Error::BadArgument,
    );
    assert_eq!(rig.link(client, service), Ok(()));
    let twin = rig.launch_peer(3, WEB);
    rig.refuses(abi::CALL_VM_LINK, &[twin.0, service.0, KICK], Error::Exists);
}

#[test]
fn peers_are_under_the_signature() {
    let rig = Rig::seeded(&Board::small());
    let mut head = head_of(WEB);
    head[format::PEERS][33] = b'D';
    assert_eq!(rig.verify(rig.loaded(0, &head)), Err(Error::BadSignature));
}

#[test]
fn client_revokes_at_each_step_of_its_services_teardown() {
    for steps in 0.. {
        let rig = Rig::seeded(&Board::small());
        let (client, service) = rig.linked_pair();
        let has_ended = !(0..steps).all(|_| rig.destroy_step(service));
        rig.link_call(client, &[GUEST_LINK_REVOKE, 0]).unwrap();
        assert_eq!(rig.machine.walk(service.vmid(), link_block(0)), None);
        let [state, _] = rig.link_call(client, &[GUEST_LINK_STATE, 0]).unwrap();
        assert!(state <= abi::LINK_UP);
        rig.guest_write(client.vcpu(0), DATA, SECRET).unwrap();
        if has_ended {
            break;
        }
    }
}

#[test]
fn page_that_is_granted_after_the_guest_has_given_it_up_stays() {
    let rig = Rig::seeded(&Board::small());
    let (client, service) = (rig.launch_peer(0, WEB), rig.launch_peer(1, SERVICE));
    rig.link(client, service).unwrap();
    let second = rig.power_on(client.vcpu(0), 1);
    rig.run(second, &hvc(&[abi::GUEST_RELINQUISH, DATA, PAGE]));
    rig.link_call(client, &[GUEST_LINK_GRANT, 0, DATA, PAGE])
        .unwrap();
    assert_eq!(rig.take_back(second), Err(Error::Busy));
    rig.link_call(client, &[GUEST_LINK_REVOKE, 0]).unwrap();
    assert_eq!(rig.take_back(second), Ok(Some((DATA, PAGE))));
}

#[test]
fn grant_asks_the_host_for_the_frames_that_it_lacks() {
    let rig = Rig::seeded(&Board::small());
    let (client, service) = (rig.launch_peer(0, WEB), rig.launch_peer(1, SERVICE));
    rig.link(client, service).unwrap();
    let call = hvc(&[GUEST_LINK_GRANT, 0, DATA, (PEER_PAGES + 1) * PAGE]);
    assert_eq!(
        rig.run(client.vcpu(0), &call),
        fault(DATA + PEER_PAGES * PAGE)
    );
    assert_eq!(
        rig.link_call(service, &[GUEST_LINK_ACCEPT, 0]),
        Err(Error::NotGranted)
    );
    let outside = rig.link_call(client, &[GUEST_LINK_GRANT, 0, MMIO, PAGE]);
    assert_eq!(outside, Err(Error::NotGuestRam));
}
