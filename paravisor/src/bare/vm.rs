// SPDX-License-Identifier: GPL-2.0-only
//! The real VM.
//!
//! The paravisor runs with no stage 1, so a guest address is its own address too. Each access is an
//! instruction of its own and no reference is made, because the guest and the host change this memory
//! at any time. An access to the paravisor's image, stacks or heap would be a bug, and stops the VM.

use core::arch::asm;

use krustvm_paravisor::{Bar, Machine, Page, Rights, Span, abi};

use crate::calls;
use crate::vectors::Vectors;

unsafe extern "C" {
    fn paravisor_copy(to: u64, from: u64, size: u64);
    fn paravisor_copy_by_vectors(to: u64, from: u64, size: u64);
    fn paravisor_zero(address: u64, size: u64);
}

pub struct Vm {
    /// All memory that holds values of Rust's.
    private: Span,
    vectors: Vectors,
}

impl Vm {
    /// # Safety
    ///
    /// `private` has the paravisor's image, its stacks and its heap.
    pub unsafe fn new(private: Span) -> Self {
        Self {
            private,
            vectors: Vectors::probe(),
        }
    }

    #[inline(always)]
    pub fn check(&self, address: u64, size: u64) {
        assert!(address >= self.private.end || address + size <= self.private.start);
    }
}

/// Each is one instruction with a plain address, which is what Rcore can decode as MMIO.
macro_rules! accessors {
    ($($load:ident, $store:ident: $word:ty = $load_text:literal, $store_text:literal;)+) => {$(
        #[inline(always)]
        fn $load(&self, address: u64) -> $word {
            self.check(address, size_of::<$word>() as u64);
            let value: $word;
            // SAFETY: no value of Rust's lies there.
            unsafe {
                asm!($load_text, out(reg) value, in(reg) address,
                     options(nostack, preserves_flags, readonly));
            }
            value
        }

        #[inline(always)]
        fn $store(&self, address: u64, value: $word) {
            self.check(address, size_of::<$word>() as u64);
            // SAFETY: no value of Rust's lies there.
            unsafe {
                asm!($store_text, in(reg) value, in(reg) address, options(nostack, preserves_flags));
            }
        }
    )+};
}

impl Machine for Vm {
    accessors! {
        load8, store8: u8 = "ldrb {:w}, [{}]", "strb {:w}, [{}]";
        load16, store16: u16 = "ldrh {:w}, [{}]", "strh {:w}, [{}]";
        load32, store32: u32 = "ldr {:w}, [{}]", "str {:w}, [{}]";
        load64, store64: u64 = "ldr {}, [{}]", "str {}, [{}]";
    }

    #[inline]
    fn copy(&self, to: u64, from: u64, size: u64) {
        self.check(to, size);
        self.check(from, size);
        if self.vectors.suit(size) {
            // SAFETY: no value of Rust's lies in either range, and the registers end as they began.
            unsafe { paravisor_copy_by_vectors(to, from, size) }
        } else {
            // SAFETY: no value of Rust's lies in either range.
            unsafe { paravisor_copy(to, from, size) }
        }
    }

    #[inline]
    fn zero(&self, address: u64, size: u64) {
        self.check(address, size);
        // SAFETY: no value of Rust's lies there.
        unsafe { paravisor_zero(address, size) }
    }

    // The host serves these on this CPU, after Rcore's barrier, so they need none of their own.
    fn read_register(&self, address: u64, size: u64) -> u64 {
        match size {
            1 => self.load8(address).into(),
            2 => self.load16(address).into(),
            4 => self.load32(address).into(),
            _ => self.load64(address),
        }
    }

    fn write_register(&self, address: u64, size: u64, value: u64) {
        match size {
            1 => self.store8(address, value as u8),
            2 => self.store16(address, value as u16),
            4 => self.store32(address, value as u32),
            _ => self.store64(address, value),
        }
    }

    fn grant(&self, pages: Span, rights: Rights) -> bool {
        self.check(pages.start, pages.end - pages.start);
        // SAFETY: no value of Rust's lies there.
        unsafe { calls::grant(pages, rights) }
    }

    fn revoke(&self, pages: Span, rights: Rights) {
        // This fails only if the guest has taken the paravisor's grant back itself.
        assert!(calls::revoke(pages, rights));
    }

    fn relinquish(&self, pages: Span) {
        self.check(pages.start, pages.end - pages.start);
        // SAFETY: no value of Rust's lies there.
        unsafe { calls::relinquish(pages) }
    }

    fn granted_pages(&self) -> u64 {
        calls::granted_pages()
    }

    fn guest_has_asked(&self) -> bool {
        calls::guest_has_asked()
    }

    fn set_window(&self, index: usize, pages: Span) -> bool {
        calls::set_window(index, pages)
    }

    fn device_config(&self, tag: u32, offset: usize) -> Option<(u32, u32)> {
        calls::device_config(tag, offset)
    }

    fn set_dma(&self, tag: u32, is_on: bool) {
        calls::set_dma(tag, is_on);
    }

    fn map_bar(&self, bar: &Bar) -> bool {
        calls::map_bar(bar)
    }

    fn unmap_bar(&self, address: u64) {
        calls::unmap_bar(address);
    }

    fn report(&self, data: &[u8; 64], page: &mut Page) -> Result<usize, u32> {
        calls::report(data, page)
    }

    fn sealing_key(&self, version: u32, flags: u32, reply: &mut [u8; 40]) -> Result<(), u32> {
        calls::sealing_key(version, flags, reply)
    }

    fn note(&self, note: abi::Note, detail: u64) {
        calls::note(note, detail);
    }
}
