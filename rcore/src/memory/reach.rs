// SPDX-License-Identifier: GPL-2.0-only
//! The one way in which Rcore reads or writes the RAM of the host and the guests.
//!
//! A [`Reach`] comes from a frame's record, and never leaves `memory`. The rest of Rcore gets it
//! inside one of the types of `frame`, which allows only what suits that frame's state.
//!
//! A party with its MMU off, or a device, may pass the caches by. So each operation here leaves
//! DRAM and the caches agreeing.

use core::marker::PhantomData;

use crate::arch::address::Frames;
use crate::hardware::{self, Cleaning, Window};

/// The right to touch some frames. Each operation maps them only while it runs.
pub struct Reach(Frames);

impl Reach {
    /// # Safety
    ///
    /// The ledger has records for `frames`. So they are up to 2 MiB of RAM outside the Rcore area.
    pub unsafe fn new(frames: Frames) -> Self {
        Self(frames)
    }

    pub fn frames(&self) -> Frames {
        self.0
    }

    fn window(&self) -> Window {
        // SAFETY: by the promise made to `new`, they are RAM, outside the area, and small enough.
        unsafe { Window::open(self.0) }
    }

    /// Zeroes the frames, in DRAM as well as in every cache.
    pub fn scrub(&self) {
        let window = self.window();
        window.zero_and_clean();
        hardware::invalidate_instruction_caches();
    }

    /// Keeps the contents, and makes cached and uncached views of them agree.
    pub fn clean(&self) {
        self.window().clean_and_invalidate();
    }

    /// Has `cleaning` do the same, together with other frames.
    #[inline(always)]
    pub fn clean_in(&self, cleaning: &mut Cleaning) {
        // SAFETY: by the promise made to `new`, they are RAM, outside the area, and small enough.
        unsafe { cleaning.add(self.0) };
    }

    /// Does as [`Self::clean`], and for instruction fetches too.
    pub fn clean_for_fetches(&self) {
        self.clean();
        hardware::invalidate_instruction_caches();
    }

    /// Copies out the first bytes, and drops their lines, which could hide a write with the MMU off.
    pub fn read(&self, to: &mut [u8]) {
        let window = self.window();
        window.read(to);
        window.clean_and_invalidate();
    }

    /// Overwrites the first bytes, in DRAM too.
    pub fn write(&self, from: &[u8]) {
        let window = self.window();
        // The rest of a line that is already cached may be older than DRAM.
        window.clean_and_invalidate();
        window.write(from);
        window.clean_and_invalidate();
    }

    /// Has `change` work on the first page as DRAM and every cache have it, and leaves its result in
    /// all of those.
    ///
    /// # Safety
    ///
    /// No table and no TLB leads to that frame.
    pub unsafe fn change_page<T>(&self, change: impl FnOnce(&mut [u8]) -> T) -> T {
        let mut window = self.window();
        window.clean_and_invalidate();
        // SAFETY: by the caller's promise, this window is the only way to the frame.
        let result = unsafe { window.change_page(change) };
        window.clean_and_invalidate();
        hardware::invalidate_instruction_caches();
        result
    }

    /// Maps the first page, until the result is dropped.
    #[inline(always)]
    pub fn open(&self) -> HostPage<'_> {
        // SAFETY: by the promise made to `new`, this starts a frame of RAM outside the area.
        let window = unsafe { Window::open_page(self.0.start()) };
        HostPage {
            window,
            reach: PhantomData,
        }
    }
}

/// A page that the host may write at any time, and that stays the host's for `'a`. Of an address,
/// only the offset in the page counts.
pub struct HostPage<'a> {
    window: Window,
    reach: PhantomData<&'a Reach>,
}

impl HostPage<'_> {
    /// Copies in the `N` words at `address`.
    #[inline(always)]
    pub fn read<const N: usize>(&self, address: u64) -> [u64; N] {
        core::array::from_fn(|index| self.window.load(nth_word(address, index)))
    }

    /// Copies out words to `address`.
    pub fn write(&self, address: u64, words: &[u64]) {
        for (index, &word) in words.iter().enumerate() {
            self.window.store(nth_word(address, index), word);
        }
    }

    /// Replaces the aligned 32 bits at `address`.
    #[inline(always)]
    pub fn write_half(&self, address: u64, value: u32) {
        self.window.store_half(address, value);
    }
}

fn nth_word(first: u64, index: usize) -> u64 {
    first.wrapping_add((index as u64) << 3)
}
