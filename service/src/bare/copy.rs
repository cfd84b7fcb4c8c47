// SPDX-License-Identifier: GPL-2.0-only
//! Copies requests' data. The compiler's own routine moves a word at a time.

use core::arch::asm;

/// # Safety
///
/// Both ranges are mapped as normal memory and are apart, and no reference points into the first.
#[inline]
pub unsafe fn copy(to: u64, from: u64, bytes: usize) {
    // SAFETY: by the caller. The loops touch only those ranges.
    unsafe {
        asm!(
            "b 3f",
            "2: ldp q0, q1, [{from}], #128",
            "ldp q2, q3, [{from}, #-96]",
            "ldp q4, q5, [{from}, #-64]",
            "ldp q6, q7, [{from}, #-32]",
            "stp q0, q1, [{to}], #128",
            "stp q2, q3, [{to}, #-96]",
            "stp q4, q5, [{to}, #-64]",
            "stp q6, q7, [{to}, #-32]",
            "3: subs {left}, {left}, #128",
            "b.hs 2b",
            "add {left}, {left}, #128",
            "b 5f",
            "4: ldr q0, [{from}], #16",
            "str q0, [{to}], #16",
            "5: subs {left}, {left}, #16",
            "b.hs 4b",
            "adds {left}, {left}, #16",
            "b.eq 7f",
            "6: ldr b0, [{from}], #1",
            "str b0, [{to}], #1",
            "subs {left}, {left}, #1",
            "b.ne 6b",
            "7:",
            to = inout(reg) to => _, from = inout(reg) from => _, left = inout(reg) bytes => _,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
            out("v4") _, out("v5") _, out("v6") _, out("v7") _,
            options(nostack),
        );
    }
}
