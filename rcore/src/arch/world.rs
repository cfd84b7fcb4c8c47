// SPDX-License-Identifier: GPL-2.0-only
//! How EL2 is set up while EL1 belongs to the host, or to one vCPU.
//!
//! The code above `hardware` fills these in, and `hardware` does as they say.

use super::controls::{FixedTraps, Traps};
use super::state::Extensions;
use super::{bits, field};
use crate::abi;

/// The registers that select a stage 2 table of Rcore's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stage2 {
    vtcr: u64,
    vttbr: u64,
}

impl Stage2 {
    /// # Safety
    ///
    /// The values select a table that only `memory` writes, for ever, under a VMID that no
    /// other table has.
    #[allow(unsafe_code)]
    pub unsafe fn new(vtcr: u64, vttbr: u64) -> Self {
        Self { vtcr, vttbr }
    }

    /// `VTCR_EL2`.
    pub fn vtcr(self) -> u64 {
        self.vtcr
    }

    /// `VTTBR_EL2`.
    pub fn vttbr(self) -> u64 {
        self.vttbr
    }

    /// The VMID.
    pub fn vmid(self) -> u64 {
        field(self.vttbr, bits(63, 48))
    }

    /// The address of the table.
    pub fn root(self) -> u64 {
        self.vttbr & bits(47, 1)
    }
}

/// How EL2 is set up while the host runs.
#[derive(Clone, Copy, Debug)]
pub struct HostWorld {
    /// The host's table.
    pub stage2: Stage2,
    /// What traps for the host alone.
    pub traps: Traps,
    /// What traps for the host and for every guest.
    pub fixed_traps: FixedTraps,
}

/// How EL2 is set up while a vCPU runs.
#[derive(Clone, Copy, Debug)]
pub struct GuestWorld {
    /// The VM's table.
    pub stage2: Stage2,
    /// What traps.
    pub traps: Traps,
    /// The optional state that is switched.
    pub extensions: Extensions,
    /// What differs between the two kinds of VM.
    pub kind: GuestKind,
}

/// What differs from a [`GuestWorld`] while the VM's handler runs in place of its guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HandlerWorld {
    /// The VM's table, under its second VMID.
    pub stage2: Stage2,
    /// The handler's `VBAR_EL1`.
    pub vectors: u64,
}

/// The settings that only one kind of VM has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuestKind {
    /// The host's performance counters stand still while it runs.
    Protected {
        /// Its `CNTVOFF_EL2`.
        counter_offset: u64,
    },
    /// It runs with the host's counter offset, and the host switches its FP registers.
    Ordinary {
        /// The syndrome of any virtual SError.
        vsesr: u64,
        /// Its `ZCR_EL2`, if the host has loaded SVE registers for it.
        zcr: Option<u64>,
    },
}

/// The virtual interrupts that the host offers a vCPU for one run.
#[derive(Clone, Debug, Default)]
pub struct Interrupts {
    /// `ICH_HCR_EL2`.
    pub hcr: u64,
    /// How many of `lrs` are in use.
    pub count: usize,
    /// The list registers.
    pub lrs: [u64; abi::MAX_LRS],
}

impl Interrupts {
    /// `ICH_HCR_EL2.{TDIR, TALL1, TALL0, TC}`.
    pub const TRAPS: u64 = (1 << 14) | bits(12, 10);

    /// Whether `ICH_HCR_EL2` would have any effect.
    pub fn needs_interface(&self) -> bool {
        self.count != 0 || self.hcr & Self::TRAPS != 0
    }

    /// The list registers in use.
    pub fn used(&self) -> &[u64] {
        self.lrs.get(..self.count).unwrap_or_default()
    }

    /// The list registers in use.
    pub fn used_mut(&mut self) -> &mut [u64] {
        self.lrs.get_mut(..self.count).unwrap_or_default()
    }
}
