// SPDX-License-Identifier: GPL-2.0-only
//! Says when a copy may borrow the guest's vector registers, which move four times as much at a step.

use aarch64_cpu::registers::{CPACR_EL1, ID_AA64PFR0_EL1, Readable};

/// Rcore may have to load the registers first, which a shorter copy does not repay.
const LEAST_BYTES: u64 = 1024;
/// The lower bit of `FPEN`.
const OPEN_TO_EL1: u64 = 1 << 20;

pub struct Vectors {
    /// A write to a vector register zeroes the rest of the SVE register that it is a part of.
    has_sve: bool,
}

impl Vectors {
    pub fn probe() -> Self {
        Self {
            has_sve: ID_AA64PFR0_EL1.read(ID_AA64PFR0_EL1::SVE) != 0,
        }
    }

    /// The guest's controls hold for the paravisor too, and may have the registers trap.
    #[inline(always)]
    pub fn suit(&self, size: u64) -> bool {
        size >= LEAST_BYTES && !self.has_sve && CPACR_EL1.get() & OPEN_TO_EL1 != 0
    }
}
