// SPDX-License-Identifier: GPL-2.0-only
//! The VM's own clock, in ticks of its counter.

use core::arch::asm;

use aarch64_cpu::registers::{CNTFRQ_EL0, CNTVCT_EL0, Readable};

/// The count that it will have so long from now.
pub fn after_microseconds(microseconds: u64) -> u64 {
    // In two steps, so that a timer of weeks does not overflow.
    let frequency = CNTFRQ_EL0.get();
    let whole = microseconds / 1_000_000 * frequency;
    CNTVCT_EL0.get() + whole + microseconds % 1_000_000 * frequency / 1_000_000
}

pub fn has_come(count: u64) -> bool {
    CNTVCT_EL0.get() >= count
}

/// Stands in a loop that waits.
pub fn pause() {
    // SAFETY: a hint changes no value.
    unsafe { asm!("yield", options(nomem, nostack, preserves_flags)) }
}

/// Waits up to so many `seconds` until something `is_done`, and says whether it is.
pub fn wait_for(seconds: u64, mut is_done: impl FnMut() -> bool) -> bool {
    let deadline = after_microseconds(seconds * 1_000_000);
    loop {
        // The host may have kept the vCPU from running, so the last look comes after the deadline.
        let is_late = has_come(deadline);
        if is_done() {
            return true;
        }
        if is_late {
            return false;
        }
        pause();
    }
}
