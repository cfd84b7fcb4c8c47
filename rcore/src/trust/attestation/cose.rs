// SPDX-License-Identifier: GPL-2.0-only
//! Signs a payload as a tagged COSE_Sign1 (RFC 9052), which reports and the certificate both are.

use ed25519_dalek::{Signer, SigningKey};
use sha2::{Digest as _, Sha256};

use super::cbor::Writer;
use crate::format::Digest;
use crate::invariant;

/// The label of the algorithm in a header.
pub const ALGORITHM: u64 = 1;
/// The label of `kid` in a header. Some stock libraries refuse a token without one.
pub const KEY_ID: u64 = 4;
/// The algorithm of every signature.
pub const EDDSA: i64 = -8;

const COSE_SIGN1: u64 = 18;

/// What names a public key.
#[inline(never)]
pub fn key_id(key: &[u8; 32]) -> Digest {
    Sha256::digest(key).into()
}

/// Replaces the contents of `out` by the token. `header` is the protected header, as CBOR.
#[inline(never)]
pub fn sign(key: &SigningKey, header: &[u8], payload: &[u8], out: &mut Writer) {
    // One buffer holds first what is signed and then the token, to spare the stack.
    out.clear();
    out.array(4).text(b"Signature1").bytes(header);
    out.bytes(&[]).bytes(payload);
    let signature = invariant(key.try_sign(out.written()).ok());

    out.clear();
    out.tag(COSE_SIGN1).array(4).bytes(header).map(0);
    out.bytes(payload).bytes(&signature.to_bytes());
}
