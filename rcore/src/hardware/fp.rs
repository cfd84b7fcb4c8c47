// SPDX-License-Identifier: GPL-2.0-only
//! Moves the FP and SIMD registers. Rcore is built without them, so they are free to change.
//!
//! `CPTR_EL2.TFP` must be clear for each of these.

use core::arch::asm;

use crate::arch::state::FpRegisters;

macro_rules! with_fp {
    ($($line:literal),+; $($operands:tt)*) => {
        asm!(".arch_extension fp", ".arch_extension simd", $($line),+,
             ".arch_extension nosimd", ".arch_extension nofp", $($operands)*)
    };
}

pub fn load(registers: &FpRegisters) {
    // SAFETY: this reads the 32 vectors of `registers.v`, and writes registers that Rcore never uses.
    unsafe {
        with_fp!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            "ldr q\\n, [{v}, #16 * \\n]",
            ".endr",
            "msr fpsr, {fpsr}",
            "msr fpcr, {fpcr}";
            v = in(reg) &registers.v, fpsr = in(reg) registers.fpsr, fpcr = in(reg) registers.fpcr,
            options(nostack, readonly)
        );
    }
}

pub fn save(registers: &mut FpRegisters) {
    // SAFETY: this writes the 32 vectors of `registers.v`, which we have borrowed.
    unsafe {
        with_fp!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            "str q\\n, [{v}, #16 * \\n]",
            ".endr",
            "mrs {fpsr}, fpsr",
            "mrs {fpcr}, fpcr";
            v = in(reg) &mut registers.v, fpsr = out(reg) registers.fpsr,
            fpcr = out(reg) registers.fpcr, options(nostack)
        );
    }
}

/// Leaves nothing in the registers for the host to find.
pub fn zero() {
    static ZERO: FpRegisters = FpRegisters { v: [0; 32], fpsr: 0, fpcr: 0 };
    load(&ZERO);
}
