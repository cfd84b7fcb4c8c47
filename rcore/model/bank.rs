// SPDX-License-Identifier: GPL-2.0-only
//! Where a vCPU's registers lie while it does not run.

use std::ops::Range;
use std::{ptr, slice};

use super::{load, store};
use crate::abi::VcpuState;
use crate::arch::registers::Registers;
use crate::arch::state::GuestState;

const WORDS: usize = size_of::<VcpuState>() / 8;
// Which of those words are which.
pub(super) const GENERAL: Range<usize> = 0..33;
pub(super) const SYSTEM: Range<usize> = 34..68;
pub(super) const KEYS: Range<usize> = 68..WORDS;

pub enum Bank<'a> {
    Private(&'a mut GuestState),
    Shared(u64),
}

fn words(state: &mut GuestState) -> &mut [u64] {
    // SAFETY: it starts with that many integers.
    unsafe { slice::from_raw_parts_mut(ptr::from_mut(state).cast(), WORDS) }
}

impl<'a> Bank<'a> {
    pub fn private(state: &'a mut GuestState) -> Self {
        Self::Private(state)
    }

    /// # Safety
    ///
    /// No reference points to `address`.
    pub unsafe fn shared(address: u64) -> Self {
        Self::Shared(address)
    }

    /// A state that has this part, and zeroes.
    pub(super) fn read(&mut self, part: Range<usize>) -> GuestState {
        let mut state = GuestState::default();
        for index in part {
            words(&mut state)[index] = match self {
                Self::Private(own) => words(own)[index],
                // SAFETY: the promise made to `shared`.
                Self::Shared(address) => unsafe { load(*address + 8 * index as u64) },
            };
        }
        state
    }

    pub(super) fn write(&mut self, part: Range<usize>, mut state: GuestState) {
        for index in part {
            let word = words(&mut state)[index];
            match self {
                Self::Private(own) => words(own)[index] = word,
                // SAFETY: the promise made to `shared`.
                Self::Shared(address) => unsafe { store(*address + 8 * index as u64, word) },
            }
        }
    }
}

pub fn copy_in_pairs(to: &mut Registers, from: &Registers) {
    to.clone_from(from);
}
