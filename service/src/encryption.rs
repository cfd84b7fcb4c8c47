// SPDX-License-Identifier: GPL-2.0-only
//! A client's range on the disk, format 1. docs/reference/services.md describes it.
//!
//! The host gets the disk whenever the service stops, so all that is stored is ciphertext. Each
//! client has a key of its own, and its sandbox holds no other.

use aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};
use aes::{Aes256, Block};
use hkdf::Hkdf;
use sha2::Sha256;
use zerocopy::IntoBytes;

use crate::abi::SECTOR;
use crate::config::Owner;
use crate::program::block::Cipher;
use crate::rules::label::KeyCheck;

const SALT: &[u8] = b"KrustVM";
const CONTEXT: &[u8] = b"service disk, format 1\0";
const BLOCKS_PER_SECTOR: usize = SECTOR as usize / size_of::<Block>();
/// What IEEE 1619 adds to a tweak whose top bit has been shifted out.
const POLYNOMIAL: u128 = 0x87;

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
///
/// The crate `xts-mode`, against which this is tested, takes twice as long, because it gives AES one
/// block at a time.
pub struct Xts {
    for_data: Aes256,
    for_tweaks: Aes256,
}

impl Xts {
    /// Has `apply` encrypt or decrypt each sector's blocks, between two masks with their tweaks.
    #[inline]
    fn each_sector(&self, first_sector: u64, data: &mut [u8], apply: impl Fn(&mut [Block])) {
        let (blocks, _) = Block::slice_as_chunks_mut(data);
        let (sectors, _) = blocks.as_chunks_mut::<BLOCKS_PER_SECTOR>();
        for (sector, number) in sectors.iter_mut().zip(u128::from(first_sector)..) {
            let tweaks = self.tweaks(number);
            mask(sector, &tweaks);
            apply(sector);
            mask(sector, &tweaks);
        }
    }

    #[inline]
    fn tweaks(&self, sector: u128) -> [[u8; 16]; BLOCKS_PER_SECTOR] {
        let mut first = Block::from(sector.to_le_bytes());
        self.for_tweaks.encrypt_block(&mut first);
        let mut next = u128::from_le_bytes(first.into());
        core::array::from_fn(|_| {
            // A branch on that bit would be one on a secret.
            let top_bit = (next.cast_signed() >> 127).cast_unsigned();
            let doubled = (next << 1) ^ (top_bit & POLYNOMIAL);
            core::mem::replace(&mut next, doubled).to_le_bytes()
        })
    }
}

#[inline]
fn mask(sector: &mut [Block; BLOCKS_PER_SECTOR], tweaks: &[[u8; 16]; BLOCKS_PER_SECTOR]) {
    let bytes = Block::slice_as_flattened_mut(sector).iter_mut();
    for (byte, tweak) in bytes.zip(tweaks.as_flattened()) {
        *byte ^= tweak;
    }
}

impl Cipher for Xts {
    fn new(key: &[u8; 64]) -> Self {
        let [for_data, for_tweaks] =
            [0, 1].map(|half| Aes256::new(&key.as_chunks::<32>().0[half].into()));
        Self {
            for_data,
            for_tweaks,
        }
    }

    fn encrypt(&self, first_sector: u64, data: &mut [u8]) {
        self.each_sector(first_sector, data, |blocks| {
            self.for_data.encrypt_blocks(blocks)
        });
    }

    fn decrypt(&self, first_sector: u64, data: &mut [u8]) {
        self.each_sector(first_sector, data, |blocks| {
            self.for_data.decrypt_blocks(blocks)
        });
    }
}
