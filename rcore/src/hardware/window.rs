// SPDX-License-Identifier: GPL-2.0-only
//! This CPU's window onto the RAM of the host and the guests.
//!
//! Rcore's own tables do not map that RAM. So a stray pointer or a speculative load at EL2 finds
//! no guest's data, but for the few frames that one operation has open.

use core::arch::asm;
use core::marker::PhantomData;
use core::ops::Range;

use super::cache::{self, WORD_BYTES};
use super::layout::{self, stage1};
use super::registers::*;
use super::words::{self, pointer};
use crate::arch::address::{BLOCK_SIZE, Frames, PAGE_SIZE};
use crate::arch::{bits, field};
use crate::assert_invariant;

const DCZID_BS: u64 = bits(3, 0);
const UNROLLED: u64 = 16;

/// Runs `DC` operations on each block of `$block` bytes in a window. Steps that are shorter than a
/// block only repeat them.
macro_rules! each_block {
    ([$($operation:literal),+], $window:expr, $block:expr) => {
        asm!("2: .rept {unrolled}", $(concat!("dc ", $operation, ", {at}"),)+
             "add {at}, {at}, {step}", ".endr", "cmp {at}, {end}", "b.lo 2b",
             unrolled = const UNROLLED, at = inout(reg) $window.addresses().start => _,
             end = in(reg) $window.addresses().end,
             step = in(reg) $block.min(PAGE_SIZE / UNROLLED), options(nostack))
    };
}

/// Frames that are mapped for this CPU alone, until this is dropped. A CPU has one at a time.
pub struct Window {
    size: u64,
    this_cpu: PhantomData<*mut ()>,
}

/// The address of this CPU's level 3 table for the window.
#[inline(always)]
fn table() -> u64 {
    TPIDR_EL2
        .get()
        .wrapping_add(layout::WINDOW_TABLE - layout::LOCAL)
}

/// Writes the descriptors for a `part` of the window, which is whole pages of its 2 MiB. Each is
/// `step` more than the last.
#[inline(always)]
fn fill(part: Range<u64>, first: u64, step: u64) {
    let table = table();
    let entry_at = |offset: u64| table.wrapping_add((offset / PAGE_SIZE) << 3);
    let (mut entry, end) = (entry_at(part.start), entry_at(part.end));
    let mut descriptor = first;
    while entry < end {
        // SAFETY: the entry is aligned and in this CPU's table, to which no reference points.
        unsafe { words::store(entry, descriptor) };
        entry = entry.wrapping_add(size_of::<u64>() as u64);
        descriptor = descriptor.wrapping_add(step);
    }
}

/// Has this CPU's walks find what [`fill`] has written.
#[inline(always)]
fn publish() {
    dsb(NSHST);
    isb(SY);
}

impl Window {
    /// Maps `frames`.
    ///
    /// # Safety
    ///
    /// The frames are RAM outside the Rcore area, and 2 MiB at most.
    pub unsafe fn open(frames: Frames) -> Self {
        let mut window = Self::empty();
        window.append(frames);
        publish();
        window
    }

    /// Maps the frame at `address` alone, which is much quicker.
    ///
    /// # Safety
    ///
    /// `address` is the start of a frame of RAM outside the Rcore area.
    #[inline(always)]
    pub unsafe fn open_page(address: u64) -> Self {
        Self::map_page(address, stage1::DATA)
    }

    /// Closes any window that a panic has left open, so that no TLB leads the next one astray.
    ///
    /// # Safety
    ///
    /// Whoever had that window open never runs again.
    pub unsafe fn abandon() {
        drop(Self {
            size: BLOCK_SIZE,
            this_cpu: PhantomData,
        });
    }

    #[inline(always)]
    fn empty() -> Self {
        // SAFETY: the entry is aligned and in this CPU's block, and no reference points to it.
        let first_entry = unsafe { words::load(table()) };
        // A second window would take the place of the first, under its user's feet.
        assert_invariant(first_entry == 0);
        Self {
            size: 0,
            this_cpu: PhantomData,
        }
    }

    #[inline(always)]
    fn map_page(address: u64, attributes: u64) -> Self {
        let mut window = Self::empty();
        window.size = PAGE_SIZE;
        fill(
            0..PAGE_SIZE,
            address | attributes | stage1::TABLE_OR_PAGE,
            0,
        );
        publish();
        window
    }

    fn has_room_for(&self, frames: Frames) -> bool {
        self.size.wrapping_add(frames.size()) <= BLOCK_SIZE
    }

    #[inline(always)]
    fn append(&mut self, frames: Frames) {
        assert_invariant(self.has_room_for(frames));
        let start = self.size;
        self.size = start.wrapping_add(frames.size());
        let first = frames.start() | stage1::DATA | stage1::TABLE_OR_PAGE;
        fill(start..self.size, first, PAGE_SIZE);
    }

    fn addresses(&self) -> Range<u64> {
        layout::WINDOW..layout::WINDOW.wrapping_add(self.size)
    }

    /// The place in the first page that the low bits of `offset` select, aligned for a `T`.
    fn in_first_page<T>(&self, offset: u64) -> *mut T {
        let aligned = (offset % PAGE_SIZE) & (size_of::<T>() as u64).wrapping_neg();
        pointer(layout::WINDOW | aligned).cast()
    }

    /// Zeroes the frames, and then does as [`Self::clean_and_invalidate`].
    pub fn zero_and_clean(&self) {
        let block = WORD_BYTES << field(DCZID_EL0.get(), DCZID_BS);
        // A larger block would dirty a line again that has been cleaned.
        if block == cache::line_size() {
            // SAFETY: the window maps these addresses, writable, and holds nothing of Rcore's.
            // `DC ZVA` is always allowed at EL2, and its block divides a page.
            unsafe { each_block!(["zva", "civac"], self, block) };
            dsb(SY);
        } else {
            // SAFETY: as above.
            unsafe { each_block!(["zva"], self, block) };
            self.clean_and_invalidate();
        }
    }

    /// Writes the frames to the point of coherency, and drops them from every data cache.
    #[inline(never)]
    pub fn clean_and_invalidate(&self) {
        // SAFETY: cleaning a mapped address changes no value that Rcore can see.
        unsafe { each_block!(["civac"], self, cache::line_size()) };
        dsb(SY);
    }

    /// Copies the first bytes, each once.
    pub fn read(&self, to: &mut [u8]) {
        for (to, from) in to.iter_mut().zip(self.addresses()) {
            // SAFETY: the window maps this address.
            *to = unsafe { pointer(from).read_volatile() };
        }
    }

    /// Overwrites the first bytes, as far as the cache.
    pub fn write(&self, from: &[u8]) {
        for (to, &from) in self.addresses().zip(from) {
            // SAFETY: the window maps this address, writable, and holds nothing of Rcore's.
            unsafe { pointer(to).write_volatile(from) };
        }
    }

    /// Has `change` work on the first page where it lies.
    ///
    /// # Safety
    ///
    /// Nothing else can reach that frame meanwhile.
    pub unsafe fn change_page<T>(&mut self, change: impl FnOnce(&mut [u8]) -> T) -> T {
        let page = pointer(layout::WINDOW).cast::<[u8; PAGE_SIZE as usize]>();
        // SAFETY: the window maps this page, writable, and is borrowed. By the caller's promise
        // there is no other way to it.
        change(unsafe { &mut *page })
    }

    /// Reads the word of the first page that holds `offset`.
    pub fn load(&self, offset: u64) -> u64 {
        // SAFETY: the place is aligned, and the window maps its first page.
        unsafe { self.in_first_page::<u64>(offset).read_volatile() }
    }

    /// Writes that word.
    pub fn store(&self, offset: u64, value: u64) {
        // SAFETY: the place is aligned, and the window maps its first page, writable, with nothing
        // of Rcore's in it.
        unsafe { self.in_first_page::<u64>(offset).write_volatile(value) }
    }

    /// Writes the 32 bits of the first page that hold `offset`.
    pub fn store_half(&self, offset: u64, value: u32) {
        // SAFETY: the place is aligned, and the window maps its first page, writable, with nothing
        // of Rcore's in it.
        unsafe { self.in_first_page::<u32>(offset).write_volatile(value) }
    }
}

impl Drop for Window {
    #[inline(always)]
    fn drop(&mut self) {
        fill(0..self.size, 0, 0);
        dsb(NSHST);
        if self.size == PAGE_SIZE {
            // SAFETY: TLB maintenance changes no value in memory or in a register.
            unsafe { asm!("tlbi vale2, {}", in(reg) layout::WINDOW / PAGE_SIZE, options(nostack)) };
        } else {
            instruction!("tlbi alle2");
        }
        dsb(NSH);
        isb(SY);
    }
}

/// Does as [`Window::clean_and_invalidate`] for scattered frames, at the latest when it is dropped.
/// A window costs as much as a page's cleaning, so they share as few as they can.
#[derive(Default)]
pub struct Cleaning(Option<Window>);

impl Cleaning {
    /// Has `frames` cleaned too.
    ///
    /// # Safety
    ///
    /// As for [`Window::open`].
    #[inline(always)]
    pub unsafe fn add(&mut self, frames: Frames) {
        if self
            .0
            .as_ref()
            .is_some_and(|open| !open.has_room_for(frames))
        {
            self.catch_up();
        }
        self.0.get_or_insert_with(Window::empty).append(frames);
    }

    #[inline(always)]
    fn catch_up(&mut self) {
        if let Some(window) = self.0.take() {
            publish();
            window.clean_and_invalidate();
        }
    }
}

impl Drop for Cleaning {
    #[inline(always)]
    fn drop(&mut self) {
        self.catch_up();
    }
}

/// The same window, onto one page of Device memory.
pub struct DeviceWindow(Window);

impl DeviceWindow {
    /// Maps the page at `address`.
    ///
    /// # Safety
    ///
    /// `address` is the start of a page that is no RAM.
    pub unsafe fn open(address: u64) -> Self {
        Self(Window::map_page(address, stage1::DEVICE))
    }

    /// Drops the page from every data cache, after every earlier access. Cache maintenance finds the
    /// lines of a physical address whatever the type of the mapping.
    pub fn clean_and_invalidate(&self) {
        dsb(SY);
        self.0.clean_and_invalidate();
    }

    /// Reads the 32 bits that hold `offset`, before any later access.
    pub fn load(&self, offset: u64) -> u32 {
        // SAFETY: the place is aligned, and the window maps its page.
        let value = unsafe { self.0.in_first_page::<u32>(offset).read_volatile() };
        dsb(SY);
        value
    }

    /// Writes them.
    pub fn store(&self, offset: u64, value: u32) {
        self.0.store_half(offset, value);
    }

    /// Writes the 1, 2 or else 4 bytes that hold `offset`, before any later access.
    pub fn store_bytes(&self, offset: u64, size: u64, value: u32) {
        match size {
            // SAFETY: the window maps its page, writable, with nothing of Rcore's in it.
            1 => unsafe {
                self.0
                    .in_first_page::<u8>(offset)
                    .write_volatile(value as u8)
            },
            // SAFETY: as above, and the place is aligned.
            2 => unsafe {
                self.0
                    .in_first_page::<u16>(offset)
                    .write_volatile(value as u16)
            },
            _ => self.store(offset, value),
        }
        dsb(SY);
    }
}
