// SPDX-License-Identifier: GPL-2.0-only
//! Signatures, keys, reports and random numbers, and whether DMA is confined.
//!
//! An [`Identity`] exists only for an image whose signature has passed, and every key and report
//! follows from one. The platform's secret never leaves this module. The cryptography is all in
//! `ed25519-dalek`, `hkdf` and `sha2`.

#[cfg(feature = "attestation")]
mod image;
mod keys;
#[cfg(feature = "attestation")]
mod platform;
#[cfg(feature = "attestation")]
mod report;

#[cfg(feature = "attestation")]
pub use image::{Head, Identity};
pub use keys::Keys;
#[cfg(feature = "attestation")]
pub use report::Report;

use core::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, abi, require};

/// What was fixed before the hand-over, and is no secret.
pub struct Trust {
    flags: u64,
    #[cfg(feature = "attestation")]
    rcore_digest: crate::format::Digest,
    #[cfg(feature = "attestation")]
    signers: &'static [[u8; 32]],
    #[cfg(feature = "attestation")]
    open_masters: [u8; abi::MAX_OPEN_MASTERS],
    /// Whether the last step of the hand-over has been tried, and whether it has worked.
    tried: AtomicBool,
    confined: AtomicBool,
}

impl Trust {
    /// Takes `info`, with a copy of the signers that it lists.
    #[cfg(feature = "attestation")]
    pub fn new(info: &abi::Trust, signers: &'static [[u8; 32]]) -> Self {
        let abi::Trust { flags, rcore_digest, open_masters, .. } = *info;
        let (tried, confined) = Default::default();
        Self { flags, rcore_digest, signers, open_masters, tried, confined }
    }

    /// Takes `info`.
    #[cfg(not(feature = "attestation"))]
    pub fn new(info: &abi::Trust) -> Self {
        Self { flags: info.flags, tried: false.into(), confined: false.into() }
    }

    /// Whether unsigned guests are refused.
    pub fn signed_only(&self) -> bool {
        self.flags & abi::TRUST_SIGNED_ONLY != 0
    }

    /// Runs the step that takes the SMMUs and the GIC, unless it has been tried before.
    pub fn confine(&self, step: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        require(!self.tried.swap(true, Ordering::Relaxed), Error::WrongState)?;
        step().inspect(|()| self.confined.store(true, Ordering::Release))
    }

    fn is_confined(&self) -> bool {
        self.confined.load(Ordering::Acquire)
    }

    /// Whether every bus master is confined.
    pub fn dma_protected(&self) -> bool {
        self.flags & abi::TRUST_DMA_CLOSED != 0 && self.is_confined()
    }

    /// The names of those that are not.
    #[cfg(feature = "attestation")]
    fn open_masters(&self) -> &[u8] {
        if self.is_confined() { crate::format::until_nul(&self.open_masters) } else { b"all" }
    }

    /// Fails if the machine's owner allows no VM with DMA as it is.
    pub fn require_dma_policy(&self) -> Result<(), Error> {
        require(self.flags & abi::TRUST_DMA_REQUIRED == 0 || self.dma_protected(), Error::DmaOpen)
    }

    #[cfg(feature = "attestation")]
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
