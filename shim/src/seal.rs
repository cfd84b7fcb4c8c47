// SPDX-License-Identifier: GPL-2.0-only
//! Agrees on the key of a sealed console with the image's signer, who need not be there.
//!
//! The secrets lie only on the stack and in registers, and the shim wipes both as it leaves.

use curve25519_dalek::constants::X25519_BASEPOINT;
use curve25519_dalek::edwards::CompressedEdwardsY;
use hkdf::Hkdf;
use krustvm_format::paravisor::Header;
use krustvm_format::paravisor::console::{CONTEXT, SALT};
use krustvm_format::shim::Refusal;

use crate::machine;

/// Puts the key, and the public key from which the signer can make it again, into `header`.
pub fn agree(signer: &[u8; 32], header: &mut Header) -> Result<(), Refusal> {
    let point = CompressedEdwardsY(*signer).decompress();
    // With a point of small order, everyone would know the shared secret.
    let point = point.filter(|point| !point.is_small_order());
    let recipient = point.ok_or(Refusal::Console)?.to_montgomery();

    let secret = machine::random_bytes();
    header.console_sender = X25519_BASEPOINT.mul_clamped(secret).to_bytes();
    let shared = recipient.mul_clamped(secret);
    let info = [CONTEXT, &header.console_sender, signer];
    Hkdf::<sha2_soft::Sha256>::new(Some(SALT), shared.as_bytes())
        .expand_multi_info(&info, &mut header.console_key)
        .or(Err(Refusal::Bug))
}
