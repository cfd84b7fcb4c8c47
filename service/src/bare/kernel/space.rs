// SPDX-License-Identifier: GPL-2.0-only
//! A sandbox's address space and registers.
//!
//! The sandbox has the upper half of the addresses, under an ASID of its own, and can reach nothing in
//! the kernel's half. It has the program, a stack, its staging and its client's pages, and no more.

use core::arch::asm;
use core::mem::offset_of;

use aarch64_cpu::registers::{ESR_EL1, Readable, TTBR1_EL1, Writeable};
use krustvm_format::PAGE;

use super::memory::{Buffer, Memory, Staging};
use crate::abi::{CODE, STACK, STACK_BYTES, STAGING, STAGING_BYTES, Terms};

const TABLE_OR_PAGE: u64 = 0b11;
const BLOCK: u64 = 0b01;
/// Write-back memory for EL0: inner shareable, accessed, and not global.
const FOR_SANDBOX: u64 = 1 << 6 | 0b11 << 8 | 1 << 10 | 1 << 11;
const TEXT: u64 = FOR_SANDBOX | 1 << 7;
const DATA: u64 = FOR_SANDBOX | 0b11 << 53;
const CLASS_SVC: u64 = 0x15;

#[repr(C)]
struct Registers {
    x: [u64; 31],
    sp: u64,
    pc: u64,
    pstate: u64,
    vectors: [u128; 32],
}

/// Where start.S finds the stack pointer, and after it the PC and the flags.
pub const SP_AT: usize = offset_of!(Registers, sp);
/// Where it finds the FP registers.
pub const VECTORS_AT: usize = offset_of!(Registers, vectors);

impl Registers {
    const ZERO: Self = Self {
        x: [0; _],
        sp: 0,
        pc: 0,
        pstate: 0,
        vectors: [0; _],
    };
}

/// Why a sandbox has come to the kernel.
pub enum Trap {
    /// With x0 to x4.
    Call([u64; 5]),
    Interrupt,
    Fault,
}

pub struct Space {
    asid: u64,
    root: Buffer,
    stack: Buffer,
    registers: Registers,
}

impl Space {
    /// Maps all that every sandbox of the client with this `number` has.
    pub fn new(memory: &mut Memory, number: usize, staging: Staging, program: &[u8]) -> Self {
        let (root, pages, stack) = (
            memory.take(PAGE),
            memory.take(PAGE),
            memory.take(STACK_BYTES),
        );
        let map = |at: u64, address: u64, bytes: usize, attributes: u64| {
            for offset in (0..bytes).step_by(PAGE) {
                let index = ((at - CODE) as usize + offset) / PAGE;
                pages.set(
                    index,
                    (address + offset as u64) | attributes | TABLE_OR_PAGE,
                );
            }
        };
        map(CODE, program.as_ptr().addr() as u64, program.len(), TEXT);
        map(STACK, stack.address(), STACK_BYTES, DATA);
        map(STAGING, staging.address(), STAGING_BYTES, DATA);
        root.set(0, pages.address() | TABLE_OR_PAGE);
        Self {
            asid: (number as u64 + 1) << 48,
            root,
            stack,
            registers: Registers::ZERO,
        }
    }

    /// Makes a new sandbox, for the client's pages at `link`. Nothing is left of the last one's state.
    #[inline(never)]
    pub fn fork(&mut self, link: u64, terms: Terms) {
        // Each grant of one client has the same address, so no TLB has another.
        self.root.set(1, link | DATA | BLOCK);
        // SAFETY: a barrier changes no value.
        unsafe { asm!("dsb ishst", "isb", options(nostack, preserves_flags)) };

        self.stack.zero();
        let top = STACK_BYTES - size_of::<Terms>().next_multiple_of(16);
        self.stack.part(top, size_of::<Terms>()).set(0, terms);
        self.registers = Registers::ZERO;
        self.registers.x[0] = STACK + top as u64;
        self.registers.sp = STACK + top as u64;
        self.registers.pc = CODE;
    }

    /// Makes it the upper half of the address space.
    pub fn select(&self) {
        // The return to EL0 synchronises this.
        TTBR1_EL1.set(self.asid | self.root.address());
    }

    /// Runs the sandbox, which is selected, until its next exception.
    #[inline]
    pub fn enter(&mut self) -> Trap {
        let is_interrupt: u64;
        // SAFETY: the routine keeps x19 and x29, which cannot be named here, and writes only the
        // registers. The sandbox reaches no memory that holds a value of the kernel's.
        unsafe {
            asm!("bl sandbox_enter", inout("x0") &raw mut self.registers => is_interrupt,
                 out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _, out("x25") _,
                 out("x26") _, out("x27") _, out("x28") _, clobber_abi("C"));
        }
        let [x0, x1, x2, x3, x4, ..] = self.registers.x;
        match is_interrupt {
            0 if ESR_EL1.read(ESR_EL1::EC) == CLASS_SVC => Trap::Call([x0, x1, x2, x3, x4]),
            0 => Trap::Fault,
            _ => Trap::Interrupt,
        }
    }

    /// Sets the result of its call.
    pub fn reply(&mut self, result: u64) {
        self.registers.x[0] = result;
    }
}
