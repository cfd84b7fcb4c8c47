// SPDX-License-Identifier: GPL-2.0-only
//! What traps to EL2, for the host and for a guest.

use super::cpu::Features;
use super::registers::*;
use super::{common_cache_type, has_flag};
use crate::abi;
use crate::arch::state::World;
use crate::arch::{bits, flag};

pub mod hcr {
    pub const VM: u64 = 1 << 0;
    pub const SWIO: u64 = 1 << 1;
    pub const PTW: u64 = 1 << 2;
    pub const FMO: u64 = 1 << 3;
    pub const IMO: u64 = 1 << 4;
    pub const AMO: u64 = 1 << 5;
    pub const VF: u64 = 1 << 6;
    pub const VI: u64 = 1 << 7;
    pub const FB: u64 = 1 << 9;
    pub const BSU_INNER: u64 = 1 << 10;
    pub const TWI: u64 = 1 << 13;
    pub const TWE: u64 = 1 << 14;
    pub const TID2: u64 = 1 << 17;
    pub const TID3: u64 = 1 << 18;
    pub const TSC: u64 = 1 << 19;
    pub const TIDCP: u64 = 1 << 20;
    pub const TACR: u64 = 1 << 21;
    pub const TSW: u64 = 1 << 22;
    pub const RW: u64 = 1 << 31;
    pub const TLOR: u64 = 1 << 35;
    pub const TERR: u64 = 1 << 36;
    pub const APK: u64 = 1 << 40;
    pub const API: u64 = 1 << 41;
    pub const ATA: u64 = 1 << 56;
    pub const TID5: u64 = 1 << 58;

    /// Binds the host too. `SWIO` keeps it from discarding other parties' dirty lines, and `TIDCP`
    /// from reading them through a core's cache debug registers.
    pub const EVERYONE: u64 = RW | VM | SWIO | TSC | TIDCP;
    /// `FB` and `BSU` make a vCPU's local maintenance hold when it moves to another CPU.
    pub const GUEST: u64 =
        EVERYONE | FMO | IMO | AMO | PTW | FB | BSU_INNER | TID3 | TACR | TSW | TLOR | TERR | TID5;
}

pub mod cptr {
    pub const TZ: u64 = 1 << 8;
    pub const TFP: u64 = 1 << 10;
    pub const TSM: u64 = 1 << 12;
    pub const TTA: u64 = 1 << 20;
    pub const TAM: u64 = 1 << 30;
    const RES1: u64 = 0x22ff;

    /// For a guest whose FP registers are loaded.
    pub const GUEST: u64 = RES1 | TZ | TSM | TTA | TAM;
}

pub mod mdcr {
    use super::bits;

    pub const HPMN: u64 = bits(4, 0);
    const TPMCR: u64 = 1 << 5;
    const TPM: u64 = 1 << 6;
    pub const TDA: u64 = 1 << 9;
    const TDOSA: u64 = 1 << 10;
    const TDRA: u64 = 1 << 11;
    const TPMS: u64 = 1 << 14;
    const TTRF: u64 = 1 << 19;

    /// Profiling and trace would follow the CPU into a guest, so nobody gets them. `E2PB` and
    /// `E2TB` are zero, which keeps their buffers for EL2. Under the OS lock, a write to `MDSCR_EL1`
    /// could arm halting debug, which no switch undoes.
    pub const EVERYONE: u64 = TPMS | TTRF | TDOSA;
    pub const GUEST: u64 = EVERYONE | TPMCR | TPM | TDA | TDRA;
}

pub const CNTHCTL_EL1PCTEN: u64 = 1 << 0;

/// In `HDFGRTR2_EL2` and `HDFGWTR2_EL2`, these open the instruction counter, its filter and
/// `PMUACR_EL1` to the host. `MDCR_EL2.TPM` traps them for a guest.
const HDFG2_PMU: u64 = bits(4, 2);
const HDFGWTR2_NPMZR_EL0: u64 = 1 << 21;
const MPAM2_TRAPMPAM1EL1: u64 = 1 << 48;
const MPAM2_TRAPMPAM0EL1: u64 = 1 << 49;
const MPAMIDR_HAS_HCR: u64 = 1 << 17;

/// Sets the controls that are the same for the host and for guests. A reset leaves them unknown.
pub fn set_constant(features: &Features) {
    OSDLR_EL1.set(0);
    OSLAR_EL1.set(0);
    if features.fgt {
        // Zero keeps branch recording, which would follow the CPU into a guest, trapped.
        HDFGRTR_EL2.set(0);
        HDFGWTR_EL2.set(0);
        HFGITR_EL2.set(0);
        if features.amu {
            HAFGRTR_EL2.set(0);
        }
    }
    if features.fgt2 {
        HDFGRTR2_EL2.set(HDFG2_PMU);
        HDFGWTR2_EL2.set(HDFG2_PMU | HDFGWTR2_NPMZR_EL0);
        HFGITR2_EL2.set(0);
        HFGRTR2_EL2.set(0);
        HFGWTR2_EL2.set(0);
    }
    if features.mpam {
        // These are not switched, so everyone stays in the default partition.
        MPAM0_EL1.set(0);
        MPAM1_EL1.set(0);
        MPAM2_EL2.set(MPAM2_TRAPMPAM0EL1 | MPAM2_TRAPMPAM1EL1);
        if MPAMIDR_EL1.get() & MPAMIDR_HAS_HCR != 0 {
            MPAMHCR_EL2.set(0);
        }
    }
}

/// The EL2 controls that differ between the host and a guest.
#[derive(Clone, Copy)]
pub struct Traps {
    pub hcr: u64,
    pub cptr: u64,
    pub mdcr: u64,
    pub cnthctl: u64,
    vmpidr: u64,
    pub hcrx: u64,
    hfgrtr: u64,
    hfgwtr: u64,
}

impl Traps {
    /// For the host: what the kernel set up on this CPU, with what Rcore needs on top.
    pub fn host(features: &Features) -> Self {
        let optional = |present: bool, read: fn() -> u64| if present { read() } else { 0 };
        // Where MTE is off, the tags' storage may be in use as RAM, and tag accesses pass no table.
        let tags = flag(has_flag(abi::BOOT_MTE), hcr::ATA);
        Self {
            hcr: (HCR_EL2.get() & (hcr::APK | hcr::API | tags)) | hcr::EVERYONE,
            cptr: CPTR_EL2.get() | cptr::TTA,
            mdcr: (MDCR_EL2.get() & mdcr::HPMN) | mdcr::EVERYONE,
            cnthctl: CNTHCTL_EL2.get(),
            vmpidr: MPIDR_EL1.get(),
            hcrx: optional(features.hcx, || HCRX_EL2.get()),
            hfgrtr: optional(features.fgt, || HFGRTR_EL2.get()),
            hfgwtr: optional(features.fgt, || HFGWTR_EL2.get()),
        }
    }

    /// For a guest, on the CPU whose host has these.
    #[inline(always)]
    pub fn guest(&self, world: &World) -> Self {
        let wanted = |entry_flag: u64, hcr_bit: u64| flag(world.flags & entry_flag != 0, hcr_bit);
        let traps = Self {
            hcr: hcr::GUEST
                | flag(common_cache_type().is_some(), hcr::TID2)
                | flag(world.extensions.keys, hcr::APK | hcr::API)
                | wanted(abi::ENTRY_TRAP_WFI, hcr::TWI)
                | wanted(abi::ENTRY_TRAP_WFE, hcr::TWE)
                | wanted(abi::ENTRY_IRQ, hcr::VI)
                | wanted(abi::ENTRY_FIQ, hcr::VF),
            cptr: cptr::GUEST | cptr::TFP,
            mdcr: self.mdcr | mdcr::GUEST,
            cnthctl: CNTHCTL_EL1PCTEN,
            vmpidr: world.mpidr,
            // In these three, zero disables or traps each feature that came after them.
            hcrx: 0,
            hfgrtr: 0,
            hfgwtr: 0,
        };
        #[cfg(feature = "ordinary")]
        if let Some(asked) = &world.controls {
            return traps.with(asked, world.flags);
        }
        traps
    }

    pub fn apply(&self, features: &Features) {
        HCR_EL2.set(self.hcr);
        CPTR_EL2.set(self.cptr);
        MDCR_EL2.set(self.mdcr);
        CNTHCTL_EL2.set(self.cnthctl);
        VMPIDR_EL2.set(self.vmpidr);
        if features.hcx {
            HCRX_EL2.set(self.hcrx);
        }
        if features.fgt {
            HFGRTR_EL2.set(self.hfgrtr);
            HFGWTR_EL2.set(self.hfgwtr);
        }
    }
}
