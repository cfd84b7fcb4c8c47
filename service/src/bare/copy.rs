// SPDX-License-Identifier: GPL-2.0-only
//! Copies requests' data. The compiler's own routine moves a word at a time.

use core::arch::asm;

/// Moves the bytes that this `bit` of the count stands for, if it is set.
macro_rules! part {
    ($bit:literal, $load:literal, $store:literal) => {
        concat!(
            concat!("tbz {left}, #", $bit, ", 6f\n"),
            concat!($load, ", [{from}], #1 << ", $bit, "\n"),
            concat!($store, ", [{to}], #1 << ", $bit, "\n"),
            "6:"
        )
    };
}

/// # Safety
///
/// Both ranges are mapped as normal memory and are apart, and no reference points into the first.
#[inline]
pub unsafe fn copy(to: u64, from: u64, bytes: usize) {
    // SAFETY: by the caller. The loops touch only those ranges.
    unsafe {
        asm!(
            "b 3f",
            "2: .rept 16",
            "ld1 {{v0.16b-v3.16b}}, [{from}], #64",
            "st1 {{v0.16b-v3.16b}}, [{to}], #64",
            ".endr",
            "3: subs {left}, {left}, #1024",
            "b.hs 2b",
            "add {left}, {left}, #1024",
            "b 5f",
            "4: ld1 {{v0.16b-v3.16b}}, [{from}], #64",
            "st1 {{v0.16b-v3.16b}}, [{to}], #64",
            "5: subs {left}, {left}, #64",
            "b.hs 4b",
            // The low six bits count what is left.
            part!("5", "ldp q0, q1", "stp q0, q1"),
            part!("4", "ldr q0", "str q0"),
            part!("3", "ldr d0", "str d0"),
            part!("2", "ldr s0", "str s0"),
            part!("1", "ldr h0", "str h0"),
            part!("0", "ldr b0", "str b0"),
            to = inout(reg) to => _, from = inout(reg) from => _, left = inout(reg) bytes => _,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
            options(nostack),
        );
    }
}
