// SPDX-License-Identifier: GPL-2.0-only
//! Holds a sandbox to its client's range of the disk, to its own staging, and to its share of the
//! disk's queue.

use crate::abi::{Command, MOST_TAGS, Operation, Outcome, SECTOR, STAGING_BYTES, Terms};

/// A command that the disk may be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Checked {
    pub operation: Operation,
    pub tag: u64,
    /// On the whole disk. This and the next two are zero for a flush.
    pub first_block: u64,
    pub blocks: u64,
    /// In the staging.
    pub offset: u64,
}

/// One client's use of the disk.
pub struct Account {
    /// Where its range starts, in bytes.
    start: u64,
    /// What its sandbox is told.
    pub terms: Terms,
    /// A bit for each tag whose command the disk has.
    in_flight: u64,
    /// The same for those that have ended, and that the sandbox has not heard of.
    finished: u64,
    /// Those that have been in flight since the last [`Self::has_overdue`].
    old: u64,
    outcomes: [Outcome; MOST_TAGS],
}

impl Account {
    /// That of a range at `start`, with these `terms`.
    pub fn new(start: u64, terms: Terms) -> Self {
        Self {
            start,
            terms,
            in_flight: 0,
            finished: 0,
            old: 0,
            outcomes: [Outcome::Done; _],
        }
    }

    /// Whether the disk may still be using its staging, or writing to its range.
    pub fn is_busy(&self) -> bool {
        self.in_flight != 0
    }

    /// Counts `command` as in flight, if it is allowed.
    #[inline]
    pub fn admit(&mut self, command: Command) -> Option<Checked> {
        let Command { operation, tag, .. } = command;
        if tag >= self.terms.tags.into() || (self.in_flight | self.finished) >> tag & 1 != 0 {
            return None;
        }
        let (first_block, blocks, offset) = match operation {
            Operation::Flush => (0, 0, 0),
            Operation::Read | Operation::Write => self.place(command)?,
        };
        self.in_flight |= 1 << tag;
        Some(Checked {
            operation,
            tag,
            first_block,
            blocks,
            offset,
        })
    }

    #[inline]
    fn place(&self, command: Command) -> Option<(u64, u64, u64)> {
        let Command { offset, bytes, .. } = command;
        let block = u64::from(self.terms.block_bytes);
        let first = command.sector.checked_mul(SECTOR)?;
        let is_allowed = (1..=self.terms.most_bytes.into()).contains(&bytes)
            && (first | bytes).is_multiple_of(block)
            && first.checked_add(bytes)? <= self.terms.sectors * SECTOR
            // NVMe takes no other address.
            && offset.is_multiple_of(4)
            && offset.checked_add(bytes)? <= STAGING_BYTES as u64;
        is_allowed.then(|| ((self.start + first) / block, bytes / block, offset))
    }

    /// Notes that the disk has ended the command with this `tag`.
    pub fn end(&mut self, tag: u64, outcome: Outcome) {
        let bit = self.in_flight & 1 << tag;
        if bit != 0 {
            self.in_flight &= !bit;
            self.old &= !bit;
            self.finished |= bit;
            self.outcomes[tag as usize] = outcome;
        }
    }

    /// Whether some command has been in flight ever since this was last asked.
    pub fn has_overdue(&mut self) -> bool {
        core::mem::replace(&mut self.old, self.in_flight) != 0
    }

    /// Answers [`crate::abi::Call::Finished`].
    pub fn take_finished(&mut self) -> Option<u64> {
        let tag = core::num::NonZero::new(self.finished)?.trailing_zeros();
        self.finished &= !(1 << tag);
        Some(self.outcomes[tag as usize].join(tag))
    }

    /// Forgets what the last sandbox has not heard of.
    pub fn clear(&mut self) {
        self.finished = 0;
    }
}
