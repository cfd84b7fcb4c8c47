// SPDX-License-Identifier: GPL-2.0-only
//! The memory after the image. Rcore has zeroed it, and it is handed out once, at the start.
//!
//! The kernel maps all of it to its own address, which is also where the device finds it. The device
//! and the sandboxes write it, so it is named by its address and no reference points into it.

use core::arch::asm;

use krustvm_format::PAGE;

/// What is left to hand out.
pub struct Memory(core::ops::Range<u64>);

impl Memory {
    /// # Safety
    ///
    /// `free` is zeroed RAM that nothing else uses.
    pub unsafe fn new(free: core::ops::Range<u64>) -> Self {
        Self(free)
    }

    /// Takes whole pages.
    pub fn take(&mut self, bytes: usize) -> Buffer {
        self.take_aligned(bytes, PAGE)
    }

    pub fn take_aligned(&mut self, bytes: usize, alignment: usize) -> Buffer {
        let address = self.0.start.next_multiple_of(alignment as u64);
        self.0.start = address + bytes as u64;
        assert!(self.0.start <= self.0.end);
        Buffer { address, bytes }
    }
}

/// Some of that memory.
#[derive(Clone, Copy)]
pub struct Buffer {
    address: u64,
    bytes: usize,
}

impl Buffer {
    pub fn address(self) -> u64 {
        self.address
    }

    pub fn len(self) -> usize {
        self.bytes
    }

    /// So many `bytes` from `offset` on.
    #[inline]
    pub fn part(self, offset: usize, bytes: usize) -> Self {
        assert!(offset + bytes <= self.bytes);
        Self {
            address: self.address + offset as u64,
            bytes,
        }
    }

    /// Reads the `index`th value, once.
    #[inline]
    pub fn get<T: zerocopy::FromBytes>(self, index: usize) -> T {
        // SAFETY: the place is in the buffer and aligned, and any bytes are a `T`.
        unsafe { self.place::<T>(index).read_volatile() }
    }

    /// Writes the `index`th value.
    #[inline]
    pub fn set<T>(self, index: usize, value: T) {
        // SAFETY: the place is in the buffer and aligned, and no reference points to it.
        unsafe { self.place::<T>(index).write_volatile(value) }
    }

    /// Fills it from another buffer of the same size.
    #[inline]
    pub fn copy_from(self, other: Self) {
        let (bytes, distance) = (self.bytes, self.address.abs_diff(other.address));
        assert!(other.bytes == bytes && distance >= bytes as u64);
        // SAFETY: both are RAM and apart, and no reference points into either.
        unsafe { crate::bare::copy::copy(self.address, other.address, bytes) }
    }

    pub fn is_zero(self) -> bool {
        let words = (0..self.bytes / size_of::<u128>()).map(|index| self.get::<u128>(index));
        words.fold(0, |all, word| all | word) == 0
    }

    pub fn zero(self) {
        for index in 0..self.bytes / size_of::<u128>() {
            self.set(index, 0_u128);
        }
    }

    #[inline]
    fn place<T>(self, index: usize) -> *mut T {
        let place = self.part(index * size_of::<T>(), size_of::<T>()).address as *mut T;
        assert!(place.is_aligned());
        place
    }
}

/// What a sandbox shares with the kernel and the device. It only ever holds its own client's data.
pub type Staging = Buffer;

/// Comes between the load that finds a device's work done, and the loads of that work.
#[inline]
pub fn order_device_reads() {
    // SAFETY: a barrier changes no value.
    unsafe { asm!("dmb oshld", options(nostack, preserves_flags)) }
}
