// SPDX-License-Identifier: GPL-2.0-only
//! What a service of the first release has left on a disk. Never rewrite the sample.
//!
//! `disk-1.bin` has a label, and then sector 5 of c0's range. Another program has made it, from
//! docs/reference/services.md alone.

use krustvm_service::encryption::{Xts, derive};
use krustvm_service::program::block::Cipher;
use krustvm_service::rules::label::Label;
use zerocopy::{FromBytes, IntoBytes};

use crate::rig::client;

const SAMPLE: &[u8] = include_bytes!("disk-1.bin");

#[test]
fn stored_disk_of_format_1_opens() {
    let (mut label, stored) = Label::read_from_prefix(SAMPLE).unwrap();
    let owner = client(0, 1 << 20, 8 << 20);
    let (key, key_check) = derive(&[0x5c; 32], &owner.owner);
    assert_eq!((label.check(), label.id), (Ok(()), [0x1d; 16]));
    label.enter(&owner, key_check).unwrap();
    assert_eq!(label.as_bytes(), &SAMPLE[..4096]);

    let mut sector = stored.to_vec();
    Xts::new(&key).decrypt(5, &mut sector);
    assert_eq!(sector, b"KrustVM!".repeat(64));
}

#[test]
fn each_service_and_client_has_a_key_of_its_own() {
    let key = |secret, number| derive(&[secret; 32], &client(number, 0, 0).owner).0;
    assert!(key(1, 0) != key(2, 0) && key(1, 0) != key(1, 1));
}
