// SPDX-License-Identifier: GPL-2.0-only
//! A disk's label lets no configuration lose a client's data unasked.

use krustvm_service::config::Client;
use krustvm_service::rules::label::{Label, Refusal};
use zerocopy::{FromZeros, IntoBytes};

use crate::rig::client;

const MIB: u64 = 1 << 20;
const KEY: [u8; 16] = [7; 16];

/// c0 has the second MiB, and c1 the fourth.
pub fn used() -> Label {
    let mut label = Label::new([9; 16]);
    label.enter(&client(0, MIB, MIB), KEY).unwrap();
    label.enter(&client(1, 3 * MIB, MIB), [0; 16]).unwrap();
    label
}

#[test]
fn range_may_stay_grow_or_be_new() {
    let mut label = used();
    label.enter(&client(0, MIB, MIB), KEY).unwrap();
    assert!(label == used());
    label.enter(&client(0, MIB, 2 * MIB), KEY).unwrap();
    label.enter(&client(2, 4 * MIB, MIB), KEY).unwrap();
}

#[test]
fn change_that_would_lose_data_needs_reuse() {
    let [first, second, third] = [0, 1, 2].map(|number| client(number, 0, 0).owner);
    for (wanted, key, refusal) in [
        (client(0, 2 * MIB, MIB), KEY, Refusal::Moved(first, MIB)),
        (client(0, MIB, 4096), KEY, Refusal::Shrunk(first, MIB)),
        (client(0, MIB, MIB), [0; 16], Refusal::OtherKey(first)),
        (client(0, MIB, 3 * MIB), KEY, Refusal::Taken(first, second)),
        (
            client(2, 2 * MIB - 4096, MIB),
            KEY,
            Refusal::Taken(third, first),
        ),
    ] {
        assert_eq!(used().enter(&wanted, key), Err(refusal));
        let mut label = used();
        label
            .enter(
                &Client {
                    may_reuse: 1,
                    ..wanted
                },
                key,
            )
            .unwrap();
        assert_eq!(label.enter(&wanted, key), Ok(()));
    }
}

#[test]
fn other_data_a_later_format_and_a_full_label_are_refused() {
    let mut partitioned = Label::new_zeroed();
    partitioned.as_mut_bytes()[510..512].copy_from_slice(&[0x55, 0xaa]);
    assert_eq!(partitioned.check(), Err(Refusal::Foreign));

    let mut label = used();
    label.as_mut_bytes()[8] = 2;
    assert_eq!(label.check(), Err(Refusal::Newer));

    let mut label = used();
    for number in 2..=42 {
        let outcome = label.enter(&client(number, (2 + u64::from(number)) * MIB, MIB), KEY);
        assert_eq!(outcome.err(), (number == 42).then_some(Refusal::Full));
    }
}
