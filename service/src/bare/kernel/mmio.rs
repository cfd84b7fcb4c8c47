// SPDX-License-Identifier: GPL-2.0-only
//! A device's registers. Each access is one plain instruction, which Rcore can pass to the host.

use core::arch::asm;

#[derive(Clone, Copy)]
pub struct Registers(u64);

impl Registers {
    /// # Safety
    ///
    /// A device has its registers at `address`, and the caller uses no offset beyond them.
    pub unsafe fn at(address: u64) -> Self {
        Self(address)
    }

    pub fn address(self) -> u64 {
        self.0
    }

    /// Reads 32 bits, before any later access.
    pub fn read(self, offset: u64) -> u32 {
        let value;
        // SAFETY: no value of Rust's lies there.
        unsafe {
            asm!("ldr {:w}, [{}]", "dmb oshld", lateout(reg) value, in(reg) self.0 + offset,
                 options(nostack, preserves_flags));
        }
        value
    }

    /// Writes 32 bits, after every earlier access.
    pub fn write(self, offset: u64, value: u32) {
        // SAFETY: no value of Rust's lies there.
        unsafe {
            asm!("dmb osh", "str {:w}, [{}]", in(reg) value, in(reg) self.0 + offset,
                 options(nostack, preserves_flags));
        }
    }

    /// Writes a register of 64 bits, the low half first.
    pub fn write_wide(self, offset: u64, value: u64) {
        self.write(offset, value as u32);
        self.write(offset + 4, (value >> 32) as u32);
    }
}
