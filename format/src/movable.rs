// SPDX-License-Identifier: GPL-2.0-only
//! What the signer of a movable image vouches for.
//!
//! The machine that resumes a VM has no image to measure. So the signature of such an image covers
//! all that Rcore takes from it, beside its measurement, and can be checked from those alone.

use crate::{Digest, Policy};

const SIGNING_CONTEXT: [u8; 32] = *b"KrustVM signed image, format 2\0\0";

/// The platform keys of the machines to which a VM may move. A key of zeros ends the list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Platforms(pub [[u8; 32]; Self::MOST]);

impl Platforms {
    /// The longest list.
    pub const MOST: usize = 16;

    /// Those at [`crate::PLATFORMS`] of an image's first page.
    pub fn of_image(first_page: &[u8; crate::PAGE]) -> Self {
        let mut platforms = Self::default();
        let bytes = first_page.iter().skip(crate::PLATFORMS.start);
        for (to, from) in platforms.0.as_flattened_mut().iter_mut().zip(bytes) {
            *to = *from;
        }
        platforms
    }

    /// Each key.
    pub fn iter(&self) -> impl Iterator<Item = &[u8; 32]> {
        self.0.iter().take_while(|key| **key != [0; 32])
    }

    /// Whether `key` is one of them.
    pub fn names(&self, key: &[u8; 32]) -> bool {
        self.iter().any(|named| named == key)
    }
}

/// What a movable image's signature covers.
#[allow(missing_docs)]
pub struct Terms<'a> {
    pub measurement: &'a Digest,
    pub name: &'a [u8; 64],
    pub version: u32,
    pub policy: Policy,
    pub has_debug_console: bool,
    pub platforms: &'a Platforms,
}

impl Terms<'_> {
    /// What the signer signs.
    pub fn signed_message(&self) -> [u8; 664] {
        crate::joined(&[
            &SIGNING_CONTEXT,
            self.measurement,
            self.name,
            &self.version.to_le_bytes(),
            &u32::from(self.has_debug_console).to_le_bytes(),
            &self.policy.calls.to_le_bytes(),
            &self.policy.max_vcpus.to_le_bytes(),
            &self.policy.max_granted.to_le_bytes(),
            self.platforms.0.as_flattened(),
        ])
    }
}
