// SPDX-License-Identifier: GPL-2.0-only
//! The machine key, which outlives an upgrade and certifies the report key of each Rcore.
//!
//! An Rcore that is broken into must not be able to speak for another. So the machine's private key
//! and the root that it comes from exist only within [`Credentials::issue`], which runs before the
//! host has started any program. `start.S` then wipes the stack. The root has a salt of its own, so
//! it does not follow from the sealing root, which Rcore has to keep.

use ed25519_dalek::SigningKey;

use super::cbor::Writer;
use super::cose::{self, ALGORITHM, EDDSA, KEY_ID, key_id};
use crate::format::Digest;
use crate::invariant;
use crate::trust::derive::{RootKey, expand, extract_with_salt};

/// Owners keep the machine key, so this may not change.
const SALT: &[u8] = b"KrustVM machine";

/// The claim `cnf` (RFC 8747), and its member that holds a COSE_Key.
const CONFIRMATION: u64 = 8;
const COSE_KEY: u64 = 1;

// The labels of a COSE_Key, and their values for Ed25519 (RFC 9053).
const KEY_TYPE: u64 = 1;
const KEY_NAME: u64 = 2;
const KEY_ALGORITHM: u64 = 3;
const CURVE: i64 = -1;
const PUBLIC_KEY: i64 = -2;
const OCTET_KEY_PAIR: u64 = 1;
const ED25519: u64 = 6;

/// Every field of the header and of the certificate has a fixed size.
const HEADER_SIZE: usize = 284;

/// All that Rcore keeps of the machine's root. It has no padding, which could carry bytes of the
/// stack into Rcore's state.
pub struct Credentials {
    /// Signs this Rcore's reports. Its public half is the platform key.
    pub report_key: SigningKey,
    /// The public half of the machine key.
    pub machine_key: [u8; 32],
    /// The protected header of every report, with the certificate in it.
    pub report_header: [u8; HEADER_SIZE],
}

impl Credentials {
    /// Derives the report key of the Rcore with the digest `rcore`, and certifies it.
    #[inline(never)]
    pub fn issue(secret: &[u8; 32], rcore: &Digest) -> Self {
        let root = extract_with_salt(SALT, secret);
        let machine_key = signing_key(&root, &[b"machine\0"]);
        let report_key = signing_key(&root, &[b"attestation\0", rcore]);
        let platform_key = report_key.verifying_key().to_bytes();
        let certificate = certify(&machine_key, &platform_key, rcore);
        Self {
            report_key,
            machine_key: machine_key.verifying_key().to_bytes(),
            report_header: report_header(&platform_key, certificate.written()),
        }
    }
}

#[inline(never)]
fn signing_key(root: &RootKey, info: &[&[u8]]) -> SigningKey {
    SigningKey::from_bytes(&expand(root, info))
}

/// A CWT (RFC 8392) which says that `platform_key` belongs to the Rcore with the digest `rcore`.
#[inline(never)]
fn certify(machine_key: &SigningKey, platform_key: &[u8; 32], rcore: &Digest) -> Writer {
    let mut header = Writer::new();
    let signer = key_id(machine_key.verifying_key().as_bytes());
    header.map(2).unsigned(ALGORITHM).negative(EDDSA);
    header.unsigned(KEY_ID).bytes(&signer);

    let mut claims = Writer::new();
    claims.map(2);
    claims.unsigned(CONFIRMATION).map(1);
    claims.unsigned(COSE_KEY).map(5);
    claims.unsigned(KEY_TYPE).unsigned(OCTET_KEY_PAIR);
    claims.unsigned(KEY_NAME).bytes(&key_id(platform_key));
    claims.unsigned(KEY_ALGORITHM).negative(EDDSA);
    claims.negative(CURVE).unsigned(ED25519);
    claims.negative(PUBLIC_KEY).bytes(platform_key);
    claims.text(b"rcore").bytes(rcore);

    let mut token = Writer::new();
    cose::sign(machine_key, header.written(), claims.written(), &mut token);
    token
}

/// The certificate cannot go in the unprotected header, which a guest overwrites to name its disks.
/// Nor does it have the label `kcwt`, 13: Python's `cwt` takes that for a map of claims, and fails.
#[inline(never)]
fn report_header(platform_key: &[u8; 32], certificate: &[u8]) -> [u8; HEADER_SIZE] {
    let mut header = Writer::new();
    header.map(3).unsigned(ALGORITHM).negative(EDDSA);
    header.unsigned(KEY_ID).bytes(&key_id(platform_key));
    header.text(b"certificate").bytes(certificate);
    invariant(header.written().try_into().ok())
}
