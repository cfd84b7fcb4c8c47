// SPDX-License-Identifier: GPL-2.0-only
//! Derives keys from a secret, by HKDF-SHA-256.
//!
//! Each use has a label of its own, and every field after it has a fixed size. So no two derivations
//! can have the same input. HKDF is never inlined, since it takes much of the stack.

use hkdf::Hkdf;
use sha2::Sha256;

use crate::invariant;

/// Sealed data depends on this.
const SALT: &[u8] = b"KrustVM";

/// What keys are derived from.
pub type RootKey = Hkdf<Sha256>;

pub fn extract(secret: &[u8; 32]) -> RootKey {
    extract_with_salt(SALT, secret)
}

/// Whoever has the root for one salt learns nothing of the root for another.
#[inline(never)]
pub fn extract_with_salt(salt: &[u8], secret: &[u8; 32]) -> RootKey {
    Hkdf::new(Some(salt), secret)
}

#[inline(never)]
pub fn expand(root: &RootKey, info: &[&[u8]]) -> [u8; 32] {
    let mut key = [0; 32];
    invariant(root.expand_multi_info(info, &mut key).ok());
    key
}
