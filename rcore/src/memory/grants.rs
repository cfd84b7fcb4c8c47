// SPDX-License-Identifier: GPL-2.0-only
//! What a VM has let the host do with one of its frames.
//!
//! The host has the widest rights that any grant in force gives it. A revocation takes back one
//! grant of its own kind, so no user of a page can close it under another, or leave it open.

use super::descriptor::{GRANTED, READ_ONLY};
use crate::arch::bits;
use crate::{Error, require};

// Where the grants are in the word of a record.
const READERS: u64 = bits(15, 0);
const WRITERS: u64 = bits(31, 16);
const SHARED: u64 = 1 << 32;

/// A kind of grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    /// The host may read. Counted.
    ReadOnly,
    /// The host may read and write. Counted.
    ReadWrite,
    /// The same, by mainline's `MEM_SHARE`, which does not count.
    Shared,
}

impl Grant {
    /// The field that counts this kind.
    fn counter(self) -> u64 {
        match self {
            Self::ReadOnly => READERS,
            Self::ReadWrite => WRITERS,
            Self::Shared => SHARED,
        }
    }

    /// A count of `times` in that field, which it may not fit.
    fn times(self, times: u16) -> u64 {
        u64::from(times) << self.counter().trailing_zeros()
    }
}

/// The grants in force on one frame, as a counter for each kind. None wraps, and none sticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grants(u64);

impl Grants {
    /// Those of a private frame.
    pub const NONE: Self = Self(0);

    /// Their part of a record's word.
    pub fn encode(self) -> u64 {
        self.0
    }

    /// Those in a record's word.
    pub fn decode(word: u64) -> Self {
        Self(word & (READERS | WRITERS | SHARED))
    }

    /// These and `times` more of one kind.
    pub fn with(self, kind: Grant, times: u16) -> Result<Self, Error> {
        let room = !self.0 & kind.counter();
        require(kind.times(times) <= room, Error::TooManyGrants)?;
        Ok(Self(self.0.wrapping_add(kind.times(times))))
    }

    /// These less `times` of one kind.
    pub fn without(self, kind: Grant, times: u16) -> Result<Self, Error> {
        let count = self.0 & kind.counter();
        require(kind.times(times) <= count, Error::NotGranted)?;
        Ok(Self(self.0.wrapping_sub(kind.times(times))))
    }

    /// How the host's table may map the frame.
    pub fn attributes(self) -> Option<u64> {
        if self.0 & (WRITERS | SHARED) != 0 {
            Some(GRANTED)
        } else {
            (self != Self::NONE).then_some(READ_ONLY)
        }
    }
}
