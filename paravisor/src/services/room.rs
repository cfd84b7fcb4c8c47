// SPDX-License-Identifier: GPL-2.0-only
//! Which units of a link's pages are in use.

use krustvm_format::ring::{DATA, LINK_BYTES, UNIT};

pub const UNITS: usize = LINK_BYTES / UNIT;
/// Those before this one hold the rings.
pub const FIRST: usize = DATA / UNIT;
/// Receive buffers lie below this unit, so that they always leave room for sending.
pub const RECEIVE_END: usize = UNITS / 4 * 3;
const PER_WORD: usize = u64::BITS as usize;

/// A bit for each unit.
pub struct Room([u64; UNITS / PER_WORD]);

impl Room {
    /// Only the rings are in use.
    pub fn new() -> Self {
        let mut room = Self([0; _]);
        room.flip(0, FIRST);
        room
    }

    /// Takes the lowest `count` free units in a row below `end`, and gives the first.
    #[inline]
    pub fn take(&mut self, count: usize, end: usize) -> Option<usize> {
        let mut start = self.next(0, false);
        while start + count <= end {
            if count == 1 || self.next(start, true) - start >= count {
                self.flip(start, count);
                return Some(start);
            }
            start = self.next(self.next(start, true), false);
        }
        None
    }

    pub fn give_back(&mut self, first: usize, count: usize) {
        self.flip(first, count);
    }

    /// The first unit from `unit` on that is used or else free, or the end.
    fn next(&self, mut unit: usize, is_used: bool) -> usize {
        while let Some(&word) = self.0.get(unit / PER_WORD) {
            let wanted = if is_used { word } else { !word } >> (unit % PER_WORD);
            if wanted != 0 {
                return unit + wanted.trailing_zeros() as usize;
            }
            unit = (unit + 1).next_multiple_of(PER_WORD);
        }
        UNITS
    }

    fn flip(&mut self, first: usize, count: usize) {
        let mut unit = first;
        while unit < first + count {
            let length = (first + count - unit).min(PER_WORD - unit % PER_WORD);
            self.0[unit / PER_WORD] ^= u64::MAX >> (PER_WORD - length) << (unit % PER_WORD);
            unit += length;
        }
    }
}
