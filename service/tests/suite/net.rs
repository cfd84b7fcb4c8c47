// SPDX-License-Identifier: GPL-2.0-only
//! The network's program, with an honest client and with one that writes anything.

use krustvm_format::ring::{self, Request};
use krustvm_service::abi::MOST_FRAME_BYTES;
use krustvm_service::program::net::Net;
use krustvm_service::program::{Program, Sandbox};
use proptest::prelude::*;

use crate::block::any_request;
use crate::rig::*;

fn start() -> (Rig, Net) {
    let mut rig = Rig::new();
    let net = Net::start(&mut rig, &TERMS).unwrap();
    (rig, net)
}

fn request(index: u32, queue: u32, readable: u32, writable: u32) -> Request {
    Request {
        offset: ring::DATA as u32 + 2048 * index,
        queue,
        readable,
        writable,
    }
}

#[test]
fn client_is_told_its_address_and_the_identity() {
    assert_eq!(start().0.link[0xa0..0xc0], TERMS.identity);
    assert_eq!(start().0.link[ring::CONFIG..][..6], TERMS.mac);
}

#[test]
fn frames_wait_for_room_and_leave_in_order() {
    let (mut rig, mut net) = start();
    rig.has_room = false;
    for index in 0..3 {
        rig.post(request(index, 1, 12 + 60, 0), &[index as u8; 72]);
    }
    assert_eq!(net.turn(&mut rig), Ok(true));
    assert!(rig.sent.is_empty());
    rig.has_room = true;
    assert_eq!(net.turn(&mut rig), Ok(false));
    assert_eq!(rig.sent, [[0; 60], [1; 60], [2; 60]]);
    assert_eq!(rig.take_answers().len(), 3);
}

#[test]
fn frame_waits_for_a_buffer_and_is_lost_if_that_is_too_small() {
    let (mut rig, mut net) = start();
    rig.arriving
        .extend([(vec![1; 101], false), (vec![2; 100], false)]);
    net.turn(&mut rig).unwrap();
    assert_eq!(rig.arriving.len(), 2);
    rig.post(request(0, 0, 0, 112), &[]);
    while net.turn(&mut rig).unwrap() {}
    assert_eq!(rig.take_answers(), [(ring::DATA as u32, 112)]);
    assert_eq!(
        rig.link[ring::DATA + 12..][..101],
        [&[2; 100][..], &[0]].concat()
    );
}

#[test]
fn client_that_offers_buffers_without_end_is_refused() {
    let (mut rig, mut net) = start();
    let mut offer = || {
        rig.post(request(0, 0, 0, 1530), &[]);
        net.turn(&mut rig)
    };
    assert!((0..ring::ENTRIES).all(|_| offer().is_ok()));
    assert!(offer().is_err());
}

proptest! {
    #![proptest_config(search(300))]

    #[test]
    fn hostile_client_crashes_no_sandbox_and_sends_no_oversized_frame(
        steps in prop::collection::vec((any_request(), 0..2033_usize, any::<bool>(), prop::option::weighted(0.05, any::<u32>())), 1..100),
    ) {
        let (mut rig, mut net) = start();
        for (request, arriving, has_room, count) in steps {
            rig.post(request, &[]);
            rig.arriving.push_back((vec![9; arriving], has_room));
            rig.store(ring::ACCEPTED_FEATURES, request.writable << 14 | request.readable);
            rig.has_room = has_room;
            count.inspect(|&count| rig.store(ring::REQUEST_COUNT, count));
            if net.turn(&mut rig).is_err() {
                rig.store(ring::CLIENT_FORMAT, ring::FORMAT);
                rig.store(ring::REQUEST_COUNT, 0);
                net = Net::start(&mut rig, &TERMS).unwrap();
            }
        }
        prop_assert!(rig.sent.iter().all(|frame| (1..=MOST_FRAME_BYTES).contains(&frame.len())));
    }
}
