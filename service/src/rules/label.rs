// SPDX-License-Identifier: GPL-2.0-only
//! The first 4096 bytes of a service's disk, format 1. docs/reference/services.md describes them.
//!
//! They say whose each range is. So a wrong disk, a moved range or another key is an error at the
//! start, and never a client that finds garbage or overwrites someone's data.

use core::fmt::{self, Display};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::config::{Client, Owner};

const MAGIC: [u8; 8] = *b"KrustDSK";
const FORMAT: u64 = 1;
const MOST_RANGES: usize = 42;

/// Tells one key from another. It is zero for a range that is not encrypted.
pub type KeyCheck = [u8; 16];

/// One range. An unused one is zero.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Range {
    start: u64,
    size: u64,
    owner: Owner,
    key_check: KeyCheck,
}

/// A disk's label.
#[derive(Clone, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Label {
    magic: [u8; 8],
    format: u64,
    /// Random, so that a client can tell this disk from another.
    pub id: [u8; 16],
    reserved: [u8; 32],
    ranges: [Range; MOST_RANGES],
}

const _: () = assert!(size_of::<Label>() == 4096);

/// Why a disk cannot be served.
#[derive(Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Refusal {
    Foreign,
    Newer,
    Full,
    /// The range of the first would cover one of the second's.
    Taken(Owner, Owner),
    /// This client's range has started at that byte.
    Moved(Owner, u64),
    /// It has had that many bytes.
    Shrunk(Owner, u64),
    OtherKey(Owner),
}

impl Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const REUSE: &str = "or set reuse = true for that client, which gives up the data there";
        match self {
            Self::Foreign => write!(
                out,
                "the disk holds other data; if nobody needs that, zero its first MiB"
            ),
            Self::Newer => write!(
                out,
                "the disk's label is of a later format; build the service with a newer krustvm"
            ),
            Self::Full => write!(
                out,
                "the disk's label has room for {MOST_RANGES} ranges; reuse that of a client that has gone"
            ),
            Self::Taken(client, other) => write!(
                out,
                "the range of {} covers one that the disk has for {}, under that name or signer; move it, {REUSE}",
                client.shown(),
                other.shown()
            ),
            Self::Moved(client, start) => write!(
                out,
                "the disk has the range of {} at {start}; start it there, {REUSE}",
                client.shown()
            ),
            Self::Shrunk(client, size) => write!(
                out,
                "the disk has {size} bytes for {}; give it as many, {REUSE}",
                client.shown()
            ),
            Self::OtherKey(client) => write!(
                out,
                "the range of {} was written with another key; keep the service's name, signer, encryption and host, {REUSE}",
                client.shown()
            ),
        }
    }
}

#[expect(
    clippy::result_large_err,
    reason = "a service has no heap, and ends at its first refusal"
)]
impl Label {
    /// That of a disk which no client has used.
    pub fn new(id: [u8; 16]) -> Self {
        Self {
            magic: MAGIC,
            format: FORMAT,
            id,
            ..Self::new_zeroed()
        }
    }

    /// Checks that it is a label.
    pub fn check(&self) -> Result<(), Refusal> {
        match (self.magic, self.format) {
            (MAGIC, FORMAT) => Ok(()),
            (MAGIC, _) => Err(Refusal::Newer),
            _ => Err(Refusal::Foreign),
        }
    }

    /// Enters `client`'s range, unless that would lose data.
    pub fn enter(&mut self, client: &Client, key_check: KeyCheck) -> Result<(), Refusal> {
        let wanted = Range {
            start: client.start,
            size: client.size,
            owner: client.owner,
            key_check,
        };
        for range in self.ranges.iter_mut().filter(|range| range.meets(&wanted)) {
            if client.may_reuse == 0 {
                range.check_successor(&wanted)?;
            }
            range.zero();
        }
        let free = self.ranges.iter_mut().find(|range| range.size == 0);
        *free.ok_or(Refusal::Full)? = wanted;
        Ok(())
    }
}

impl Range {
    fn meets(&self, other: &Self) -> bool {
        let end = |range: &Self| range.start.saturating_add(range.size);
        let overlaps = self.start < end(other) && other.start < end(self);
        self.size != 0 && (overlaps || self.owner == other.owner)
    }

    /// A range may only grow at its end.
    #[expect(clippy::result_large_err, reason = "as for the label")]
    fn check_successor(&self, next: &Self) -> Result<(), Refusal> {
        if self.owner != next.owner {
            Err(Refusal::Taken(next.owner, self.owner))
        } else if self.start != next.start {
            Err(Refusal::Moved(self.owner, self.start))
        } else if self.key_check != next.key_check {
            Err(Refusal::OtherKey(self.owner))
        } else if self.size > next.size {
            Err(Refusal::Shrunk(self.owner, self.size))
        } else {
            Ok(())
        }
    }
}
