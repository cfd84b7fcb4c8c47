// SPDX-License-Identifier: GPL-2.0-only
//! Writes the little CBOR (RFC 8949) that a report needs.
//!
//! Rcore never reads CBOR, and a crate that could would be many times this size in trusted code. The
//! tests read every report with a stock library.

use crate::{abi, invariant};

// The major types.
const UNSIGNED: u8 = 0;
const NEGATIVE: u8 = 1 << 5;
const BYTES: u8 = 2 << 5;
const TEXT: u8 = 3 << 5;
const ARRAY: u8 = 4 << 5;
const MAP: u8 = 5 << 5;
const TAG: u8 = 6 << 5;
const SIMPLE: u8 = 7 << 5;

const FALSE: u64 = 20;
const TRUE: u64 = 21;

/// Some CBOR. It has room for a report with the longest names, the most RAM ranges and the most devices.
pub struct Writer {
    buffer: [u8; 1504 + abi::MAX_OPEN_MASTERS],
    length: usize,
}

impl Writer {
    pub fn new() -> Self {
        Self {
            buffer: [0; _],
            length: 0,
        }
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    pub fn written(&self) -> &[u8] {
        invariant(self.buffer.get(..self.length))
    }

    pub fn unsigned(&mut self, value: u64) -> &mut Self {
        self.head(UNSIGNED, value)
    }

    /// `value` is below zero.
    pub fn negative(&mut self, value: i64) -> &mut Self {
        self.head(NEGATIVE, !value as u64)
    }

    pub fn boolean(&mut self, value: bool) -> &mut Self {
        self.head(SIMPLE, if value { TRUE } else { FALSE })
    }

    pub fn bytes(&mut self, value: &[u8]) -> &mut Self {
        self.head(BYTES, value.len() as u64).append(value)
    }

    pub fn text(&mut self, value: &[u8]) -> &mut Self {
        self.head(TEXT, value.len() as u64).append(value)
    }

    /// Writes `value` as text, in decimal digits.
    pub fn decimal(&mut self, value: u32) -> &mut Self {
        let mut digits = [0; 10];
        let mut rest = value;
        for digit in digits.iter_mut().rev() {
            *digit = b'0'.wrapping_add((rest % 10) as u8);
            rest /= 10;
        }
        let mut significant = digits.as_slice();
        while let [b'0', tail @ ..] = significant
            && !tail.is_empty()
        {
            significant = tail;
        }
        self.text(significant)
    }

    /// Starts an array of the next `length` items.
    pub fn array(&mut self, length: u64) -> &mut Self {
        self.head(ARRAY, length)
    }

    /// Starts a map of the next `length` pairs of items.
    pub fn map(&mut self, length: u64) -> &mut Self {
        self.head(MAP, length)
    }

    pub fn tag(&mut self, number: u64) -> &mut Self {
        self.head(TAG, number)
    }

    /// In the shortest form, which COSE requires of what is signed.
    #[inline(never)]
    fn head(&mut self, kind: u8, value: u64) -> &mut Self {
        let (additional, unused_bytes) = match value {
            ..24 => (value as u8, 8),
            24..0x100 => (24, 7),
            0x100..0x1_0000 => (25, 6),
            0x1_0000..0x1_0000_0000 => (26, 4),
            _ => (27, 0),
        };
        self.append(&[kind | additional]);
        self.append(invariant(value.to_be_bytes().get(unused_bytes..)))
    }

    #[inline(never)]
    fn append(&mut self, bytes: &[u8]) -> &mut Self {
        let end = self.length.saturating_add(bytes.len());
        let room = invariant(self.buffer.get_mut(self.length..end));
        // `copy_from_slice` would bring a panic of its own into the image.
        for (to, from) in room.iter_mut().zip(bytes) {
            *to = *from;
        }
        self.length = end;
        self
    }
}
