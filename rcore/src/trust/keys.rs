// SPDX-License-Identifier: GPL-2.0-only
//! What derives from the platform's secret and from the boot's seed, each by HKDF-SHA-256.
//!
//! Sealed data depends on these labels and on the order of their fields, so neither may change.
//! Every field has a fixed size, so no two derivations can have the same input.

use ed25519_dalek::{Signer, SigningKey};
use hkdf::Hkdf;
use sha2::Sha256;

use super::{Identity, Trust};
use crate::regions::erase;
use crate::{Error, abi, hardware, invariant, require};

const SALT: &[u8] = b"KrustVM";

/// Everything that Rcore knows and the host must not.
pub struct Keys {
    platform: Option<(Hkdf<Sha256>, SigningKey)>,
    /// The seed, and how many blocks have come from it.
    random: Option<(Hkdf<Sha256>, u64)>,
}

#[inline(never)]
fn extract(secret: &[u8; 32]) -> Hkdf<Sha256> {
    Hkdf::new(Some(SALT), secret)
}

#[inline(never)]
fn expand(root: &Hkdf<Sha256>, info: &[&[u8]]) -> [u8; 32] {
    let mut key = [0; 32];
    invariant(root.expand_multi_info(info, &mut key).ok());
    key
}

impl Keys {
    /// Takes what the kernel has passed.
    #[inline(never)]
    pub fn new(info: &abi::Trust) -> Self {
        let platform = (info.flags & abi::TRUST_SECRET != 0).then(|| {
            let root = extract(&info.secret);
            let attestation = expand(&root, &[b"attestation\0", &info.rcore_digest]);
            (root, SigningKey::from_bytes(&attestation))
        });
        let random = (info.flags & abi::TRUST_SEED != 0).then(|| (extract(&info.seed), 0));
        Self { platform, random }
    }

    /// Forgets everything, in DRAM too, where it would outlive a reset.
    pub fn wipe(&mut self) {
        erase(&mut self.platform);
        erase(&mut self.random);
        hardware::clean_to_dram(self);
    }

    /// Fails unless the boot had a source of random numbers.
    pub fn require_entropy(&self) -> Result<(), Error> {
        require(self.random.is_some(), Error::NoEntropy)
    }

    /// Bytes that nobody else has been or will be given.
    pub fn random(&mut self) -> Result<[u8; 32], Error> {
        let (seed, count) = self.random.as_mut().ok_or(Error::NoEntropy)?;
        *count = count.checked_add(1).ok_or(Error::NoEntropy)?;
        Ok(expand(seed, &[b"random\0", &count.to_le_bytes()]))
    }

    fn platform(&self) -> Result<&(Hkdf<Sha256>, SigningKey), Error> {
        self.platform.as_ref().ok_or(Error::NoSecret)
    }

    /// The key that verifies reports.
    pub fn public(&self) -> Result<[u8; 32], Error> {
        Ok(self.platform()?.1.verifying_key().to_bytes())
    }

    #[inline(never)]
    pub(super) fn sign(&self, message: &[u8]) -> Result<[u8; 64], Error> {
        let signature = self.platform()?.1.try_sign(message);
        Ok(invariant(signature.ok()).to_bytes())
    }

    /// The sealing key of `identity`, or of an earlier version or a less protected machine. It
    /// comes with the version and the protection that it is for.
    pub fn sealing_key(
        &self,
        (identity, trust): (&Identity, &Trust),
        version: Option<u32>,
        without_dma_protection: bool,
    ) -> Result<([u8; 32], u32, bool), Error> {
        let version = version.unwrap_or(identity.version);
        require(version <= identity.version, Error::NewerImage)?;
        let dma = trust.dma_protected() && !without_dma_protection;
        let info: [&[u8]; 5] =
            [b"sealing\0", &identity.signer, &identity.name, &version.to_le_bytes(), &[dma.into()]];
        Ok((expand(&self.platform()?.0, &info), version, dma))
    }
}
