// SPDX-License-Identifier: GPL-2.0-only
//! The records of a sealed console, format 1. docs/reference/sealed-console.md describes them.
//!
//! The shim makes the key, the paravisor writes the records, and the `krustvm` command reads them.

use core::ops::Range;

/// With this word among the kernel's on the signed command line, the console is sealed.
pub const WORD: &str = "krustvm.sealed_console";

/// HKDF's salt for the key of one boot.
pub const SALT: &[u8] = b"KrustVM";
/// The start of HKDF's info. The sender's key and the signer's follow.
pub const CONTEXT: &[u8] = b"sealed console, format 1\0";

/// The start of a line that holds a record. The record follows in base64.
pub const PREFIX: &[u8] = b"krustvm-log-1 ";
/// The bytes of a record.
pub const RECORD_BYTES: usize = 177;
/// The same in base64, which needs no padding for them.
pub const ENCODED_BYTES: usize = 236;
/// The most bytes of the guest's in one record.
pub const TEXT_BYTES: usize = 120;

/// The public half of this boot's X25519 key. With it in each record, any one can be read alone.
pub const SENDER: Range<usize> = 0..32;
/// The record's number in its boot.
pub const NUMBER: Range<usize> = 32..40;
/// What is encrypted: the length of the text in one byte, the text, and zeroes.
pub const BODY: Range<usize> = 40..161;
/// Poly1305's tag.
pub const TAG: Range<usize> = 161..RECORD_BYTES;

/// The nonce of the record with this number.
pub fn nonce(number: u64) -> [u8; 12] {
    let [a, b, c, d, e, f, g, h] = number.to_le_bytes();
    [a, b, c, d, e, f, g, h, 0, 0, 0, 0]
}

/// Whether `line` asks for a sealed console. No value takes that back.
#[cfg(feature = "images")]
pub fn is_asked_for(line: &[u8]) -> bool {
    crate::command_line::has_word(line, WORD)
}
