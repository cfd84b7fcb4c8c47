// SPDX-License-Identifier: GPL-2.0-only
//! What a service of the first release has left on a disk. Never rewrite the sample.
//!
//! `disk-1.bin` has a label, and then sector 5 of c0's range. Another program has made it, from
//! docs/reference/services.md alone.

use aes::Aes256;
use aes::cipher::KeyInit;
use krustvm_service::encryption::{Xts, derive};
use krustvm_service::program::block::Cipher;
use krustvm_service::rules::label::Label;
use proptest::prelude::*;
use xts_mode::{Xts128, get_tweak_default};
use zerocopy::{FromBytes, IntoBytes};

use crate::rig::{client, search};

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

proptest! {
    #![proptest_config(search(50))]

    #[test]
    fn cipher_agrees_with_an_independent_one(
        halves in any::<[[u8; 32]; 2]>(),
        first in prop_oneof![0..1000_u64, any::<u64>(), u64::MAX - 2..],
        sectors in prop::collection::vec(any::<[u8; 512]>(), 0..5),
    ) {
        let ours = Xts::new(halves.as_flattened().try_into().unwrap());
        let [for_data, for_tweaks] = halves.map(|half| Aes256::new(&half.into()));
        let (mut found, mut expected) = (sectors.concat(), sectors.concat());
        ours.encrypt(first, &mut found);
        Xts128::new(for_data, for_tweaks).encrypt_area(&mut expected, 512, first.into(), get_tweak_default);
        prop_assert_eq!(&found, &expected);
        ours.decrypt(first, &mut found);
        prop_assert_eq!(found, sectors.concat());
    }
}
