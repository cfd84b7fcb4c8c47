// SPDX-License-Identifier: GPL-2.0-only
//! What the kernel allows a sandbox that has been taken over.

use krustvm_service::abi::{Call, Command, Operation, Outcome, STAGING_BYTES, Terms};
use krustvm_service::config::Mac;
use krustvm_service::program::Sandbox;
use krustvm_service::rules::disk::Account;
use krustvm_service::rules::switch::{Route, route};
use krustvm_service::rules::turn::Turn;
use proptest::prelude::*;

use crate::rig::*;

const ALL: Mac = [0xff; 6];
const IP: [u8; 2] = [8, 0];

fn mac(number: u8) -> Mac {
    [2, 0, 0, 0, 0, number]
}

/// Among three clients. Gives a bit for each that gets the frame, and whether the wire does.
fn routed(sender: Option<usize>, to: Mac, from: Mac, kind: [u8; 2]) -> (u32, bool) {
    let header = [&to[..], &from, &kind].concat().try_into().unwrap();
    let Route { clients, wire } = route(
        &[0, 1, 2].map(|number| client(number, 0, 0)),
        sender,
        &header,
    );
    (clients, wire)
}

#[test]
fn frame_goes_only_where_it_is_addressed() {
    assert_eq!(routed(Some(0), mac(2), mac(0), IP), (0b100, false));
    assert_eq!(routed(Some(0), mac(9), mac(0), IP), (0, true));
    assert_eq!(routed(Some(1), ALL, mac(1), IP), (0b101, true));
    assert_eq!(routed(Some(1), mac(1), mac(1), IP), (0, false));
    assert_eq!(routed(None, mac(1), mac(9), IP), (0b010, false));
    assert_eq!(routed(None, ALL, mac(9), IP), (0b111, false));
    assert_eq!(routed(None, mac(8), mac(9), IP), (0, false));
}

#[test]
fn nobody_speaks_for_a_client_and_no_client_for_another_or_to_the_cable() {
    for to in [mac(2), mac(9), ALL] {
        for (sender, from) in [
            (Some(0), mac(1)),
            (Some(0), mac(9)),
            (Some(0), ALL),
            (None, mac(0)),
        ] {
            assert_eq!(routed(sender, to, from, IP), (0, false));
        }
    }
    assert_eq!(
        routed(Some(0), [1, 0x80, 0xc2, 0, 0, 2], mac(0), IP),
        (0, false)
    );
    assert_eq!(
        routed(Some(0), [1, 0, 0xc, 0xcc, 0xcc, 0xcd], mac(0), IP),
        (0, false)
    );
    assert_eq!(routed(Some(0), mac(9), mac(0), [0x88, 8]), (0, false));
}

#[test]
fn disk_with_large_blocks_takes_only_whole_ones() {
    let mut account = Account::new(
        1 << 20,
        Terms {
            block_bytes: 4096,
            ..TERMS
        },
    );
    let mut admit = |tag, sector, bytes| {
        let command = Command {
            operation: Operation::Read,
            tag,
            sector,
            offset: 16,
            bytes,
        };
        account
            .admit(command)
            .map(|checked| (checked.first_block, checked.blocks))
    };
    assert_eq!(admit(0, 8, 8192), Some((257, 2)));
    assert_eq!(
        [admit(1, 4, 4096), admit(1, 8, 512), admit(0, 8, 4096)],
        [None; 3]
    );
}

#[test]
fn lost_command_is_noticed_while_others_end_and_a_busy_disk_is_not_taken_for_one() {
    let mut account = Account::new(1 << 20, TERMS);
    let flush = |tag| Command {
        operation: Operation::Flush,
        tag,
        sector: 0,
        offset: 0,
        bytes: 0,
    };
    let replace_first = |account: &mut Account| {
        account.end(0, Outcome::Done);
        account.take_finished();
        account.admit(flush(0)).unwrap();
    };
    for _ in 0..3 {
        replace_first(&mut account);
        assert!(!account.has_overdue());
    }
    account.admit(flush(1)).unwrap();
    for is_overdue in [false, true] {
        replace_first(&mut account);
        assert_eq!(account.has_overdue(), is_overdue);
    }
}

#[test]
fn turn_that_a_tick_has_interrupted_is_followed_by_another_and_an_endless_one_is_ended() {
    let mut turn = Turn::default();
    assert!(!turn.end(false) && turn.end(true));
    assert!(turn.tick() && turn.end(false));
    assert!(!turn.end(false));
    assert_eq!((0..100).take_while(|_| turn.tick()).count(), 9);
}

fn near(edge: u64) -> impl Strategy<Value = u64> {
    prop_oneof![
        0..=edge / 512,
        (0..=edge / 512 + 2).prop_map(|n| n * 512),
        u64::MAX - 1024..,
        any::<u64>()
    ]
}

proptest! {
    #![proptest_config(search(200))]

    #[test]
    fn no_call_reaches_beyond_the_clients_range_or_staging(
        calls in prop::collection::vec((7..10_u64, 0..70_u64, near(TERMS.sectors * 512), near(STAGING_BYTES as u64), near(1 << 17)), 1..300),
    ) {
        let mut rig = Rig::new();
        for (number, tag, sector, offset, bytes) in calls {
            let call = Call::decode([number, tag % 10, sector, offset, bytes]).unwrap();
            if rig.call(call).is_some() {
                rig.complete(0, Outcome::Done);
                prop_assert_eq!(rig.call(Call::Finished), Some(tag % 10));
            }
        }
        prop_assert!(rig.neighbours_are_unharmed());
    }
}
