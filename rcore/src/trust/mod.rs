// SPDX-License-Identifier: GPL-2.0-only
//! Signatures, keys, reports and random numbers.
//!
//! An [`Identity`] exists only for an image whose signature has passed, and every key and report
//! follows from one. The platform's secret never leaves this module. The cryptography is all in
//! `ed25519-dalek`, `hkdf` and `sha2`.

mod image;
mod keys;
mod report;

pub use image::{Head, Identity};
pub use keys::Keys;
pub use report::Report;

use crate::format::Digest;
use crate::{Error, abi, require};

/// What was fixed before the hand-over, and is no secret.
pub struct Trust {
    flags: u64,
    rcore_digest: Digest,
    signers: &'static [[u8; 32]],
}

impl Trust {
    /// Takes `info`, with a copy of the signers that it lists.
    pub fn new(info: &abi::Trust, signers: &'static [[u8; 32]]) -> Self {
        Self { flags: info.flags, rcore_digest: info.rcore_digest, signers }
    }

    /// Whether unsigned guests are refused.
    pub fn signed_only(&self) -> bool {
        self.flags & abi::TRUST_SIGNED_ONLY != 0
    }

    /// Whether every bus master is confined. Rcore confines none.
    pub fn dma_protected(&self) -> bool {
        false
    }

    fn admit(&self, signer: &[u8; 32]) -> Result<(), Error> {
        require(self.signers.is_empty() || self.signers.contains(signer), Error::UntrustedSigner)
    }
}

/// 32 bytes as they go into four registers.
pub fn words(bytes: &[u8; 32]) -> [u64; 4] {
    let mut words = [0; 4];
    for (word, chunk) in words.iter_mut().zip(bytes.as_chunks().0) {
        *word = u64::from_le_bytes(*chunk);
    }
    words
}
