// SPDX-License-Identifier: GPL-2.0-only
//! A client's range on the disk, format 1. docs/reference/services.md describes it.
//!
//! The host gets the disk whenever the service stops, so all that is stored is ciphertext. Each
//! client has a key of its own, and its sandbox holds no other.

use aes::Aes256;
use aes::cipher::KeyInit;
use hkdf::Hkdf;
use sha2::Sha256;
use xts_mode::{Xts128, get_tweak_default};
use zerocopy::IntoBytes;

use crate::abi::SECTOR;
use crate::config::Owner;
use crate::program::block::Cipher;
use crate::rules::label::KeyCheck;

const SALT: &[u8] = b"KrustVM";
const CONTEXT: &[u8] = b"service disk, format 1\0";

/// Gives `owner`'s key, and what the disk's label shows of it. `secret` is the service's sealing key.
pub fn derive(secret: &[u8; 32], owner: &Owner) -> ([u8; 64], KeyCheck) {
    let mut both = [0; 80];
    let expanded = Hkdf::<Sha256>::new(Some(SALT), secret)
        .expand_multi_info(&[CONTEXT, owner.as_bytes()], &mut both);
    expanded.expect("HKDF gives up to 8160 bytes");
    let (key, check) = both.split_first_chunk().expect("it is longer");
    (*key, *check.first_chunk().expect("that is the rest"))
}

/// XTS-AES-256, with a sector's number in the client's range as its tweak.
pub struct Xts(Xts128<Aes256>);

impl Cipher for Xts {
    fn new(key: &[u8; 64]) -> Self {
        let [data, tweak] = [0, 1].map(|half| Aes256::new(&key.as_chunks::<32>().0[half].into()));
        Self(Xts128::new(data, tweak))
    }

    fn encrypt(&self, first_sector: u64, data: &mut [u8]) {
        self.0.encrypt_area(
            data,
            SECTOR as usize,
            first_sector.into(),
            get_tweak_default,
        );
    }

    fn decrypt(&self, first_sector: u64, data: &mut [u8]) {
        self.0.decrypt_area(
            data,
            SECTOR as usize,
            first_sector.into(),
            get_tweak_default,
        );
    }
}
