// SPDX-License-Identifier: GPL-2.0-only
//! An entry of Rcore's log, format 1. docs/reference/formats.md describes it.
//!
//! Each entry has the SHA-256 digest of the one before it, so the last one's digest stands for all.

use crate::Digest;
use crate::manifest::Reader;

/// What has happened to a protected VM.
#[allow(missing_docs)]
pub mod event {
    pub const LAUNCH: u32 = 1;
    /// The host has begun its teardown.
    pub const END: u32 = 2;
    /// It is a client. The detail is its service's handle.
    pub const LINK: u32 = 3;
    /// The detail is the device's kind.
    pub const ASSIGN: u32 = 4;
    pub const SAVE: u32 = 5;
    pub const RESUME: u32 = 6;
}

/// An entry as it is hashed and stored.
pub type EntryBytes = [u8; 200];

/// One event. The fields of its image are zero for an unsigned VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Entry {
    /// Zeros in the first entry of a boot, which has the number 0.
    pub previous: Digest,
    pub number: u64,
    /// Since the machine's counter started.
    pub milliseconds: u64,
    pub event: u32,
    pub version: u32,
    /// The VM's handle, which no other VM of this boot has.
    pub vm: u64,
    pub detail: u64,
    pub signer: [u8; 32],
    pub measurement: Digest,
    pub name: [u8; 64],
}

impl Entry {
    /// Takes any bytes.
    pub fn parse(bytes: &EntryBytes) -> Self {
        let mut from = Reader(bytes);
        Self {
            previous: from.bytes(),
            number: from.u64(),
            milliseconds: from.u64(),
            event: from.u32(),
            version: from.u32(),
            vm: from.u64(),
            detail: from.u64(),
            signer: from.bytes(),
            measurement: from.bytes(),
            name: from.bytes(),
        }
    }

    /// The only bytes that parse as this entry.
    pub fn to_bytes(&self) -> EntryBytes {
        crate::joined(&[
            &self.previous,
            &self.number.to_le_bytes(),
            &self.milliseconds.to_le_bytes(),
            &self.event.to_le_bytes(),
            &self.version.to_le_bytes(),
            &self.vm.to_le_bytes(),
            &self.detail.to_le_bytes(),
            &self.signer,
            &self.measurement,
            &self.name,
        ])
    }
}

/// How far a log has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// How many entries it has.
    pub count: u64,
    /// The digest of the last one.
    pub head: Digest,
}
