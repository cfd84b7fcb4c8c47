// SPDX-License-Identifier: GPL-2.0-only
//! Checks the signature on an image's first page and its shim.
//!
//! The shim checks the kernel and the initrd, at EL1, where that long work can be preempted. Each
//! page is read once, so what is parsed is what was hashed.

use ed25519_dalek::{Signature, VerifyingKey};
use sha2::{Digest as _, Sha256};

use super::attester::Attester;
use crate::format::{
    self, DeviceIds, Digest, Layout, Manifest, PAGE, Peer, Platforms, Policy, Terms, command_line,
};
use crate::{Error, invariant};

/// What a signer has vouched for.
#[derive(Clone, Copy)]
pub struct Identity {
    pub(super) policy: Policy,
    pub(super) measurement: Digest,
    pub(super) signer: [u8; 32],
    pub(super) name: [u8; 64],
    pub(super) version: u32,
    pub(super) debug_console: bool,
}

impl Identity {
    /// What the VM may do.
    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// The image's version.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Whether this is the image that `peer` names.
    pub fn is(&self, peer: &Peer) -> bool {
        peer.is(&self.signer, &self.name)
    }

    /// Checks that the signer has vouched for all this, with `platforms` if the image is movable.
    #[inline(never)]
    fn check(
        &self,
        platforms: Option<&Platforms>,
        signature: &Signature,
        attester: &Attester,
    ) -> Result<(), Error> {
        let key = VerifyingKey::from_bytes(&self.signer).or(Err(Error::BadSignature))?;
        let verify = |message: &[u8]| key.verify_strict(message, signature);
        let verdict = match platforms {
            None => verify(&format::signed_message(&self.measurement)),
            Some(platforms) => verify(&self.terms(platforms).signed_message()),
        };
        verdict.or(Err(Error::BadSignature))?;
        attester.check_signer(&self.signer)
    }

    pub(super) fn terms<'a>(&'a self, platforms: &'a Platforms) -> Terms<'a> {
        Terms {
            measurement: &self.measurement,
            name: &self.name,
            version: self.version,
            policy: self.policy,
            has_debug_console: self.debug_console,
            platforms,
        }
    }
}

/// An image that has been measured, and not yet believed.
pub struct Head {
    /// Where its parts lie.
    pub layout: Layout,
    /// The kinds of PCI device that it takes.
    pub devices: DeviceIds,
    manifest: Manifest,
    measurement: Digest,
    debug_console: bool,
    /// Present if it is movable.
    pub(super) platforms: Option<Platforms>,
    pub(super) signature: Signature,
}

impl Head {
    /// Measures the image of which `read` gives the page at an offset.
    #[inline(never)]
    pub fn measure(
        mut read: impl FnMut(u64, &mut [u8; PAGE]) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let mut page = [0; PAGE];
        read(0, &mut page)?;
        let (manifest, layout) = match Manifest::parse(invariant(page.first_chunk())) {
            Ok(parsed) => parsed,
            Err(format::Error::Format(_)) => return Err(Error::NewerImage),
            Err(_) => return Err(Error::BadImage),
        };
        let line = format::until_nul(invariant(page.get(format::COMMAND_LINE)));
        let debug_console = command_line::has_debug_console(line);
        let platforms = manifest.is_movable.then(|| Platforms::of_image(&page));
        let devices = manifest.takes_devices.then(|| DeviceIds::of_image(&page));
        let (measured, signature) = invariant(page.split_last_chunk());
        let signature = Signature::from(signature);

        let mut hash = Sha256::new_with_prefix(measured);
        for offset in layout.shim.clone().step_by(PAGE) {
            read(offset, &mut page)?;
            hash.update(page.as_slice());
        }
        Ok(Self {
            layout,
            devices: devices.unwrap_or_default(),
            manifest,
            measurement: hash.finalize().into(),
            debug_console,
            platforms,
            signature,
        })
    }

    /// Whether it names VMs with which it may be linked.
    pub fn has_peers(&self) -> bool {
        self.manifest.has_peers
    }

    /// What the signer vouches for, if the signature is right.
    pub fn verify(&self, attester: &Attester) -> Result<Identity, Error> {
        let manifest = &self.manifest;
        let claimed = Identity {
            policy: manifest.policy,
            measurement: self.measurement,
            signer: manifest.signer,
            name: manifest.name,
            version: manifest.version,
            debug_console: self.debug_console,
        };
        claimed.check(self.platforms.as_ref(), &self.signature, attester)?;
        Ok(claimed)
    }
}
