// SPDX-License-Identifier: GPL-2.0-only
//! Takes a CPU's EL2 over from the kernel, and sets it up the same way after each loss of power.
//!
//! The kernel has already set up EL2 for the features that it uses. Rcore notes that set-up once,
//! while the kernel is still trusted, so it needs no knowledge of those features to repeat it.

use super::features::Features;
use super::gic::Gic;
use super::registers::*;
use super::{controls, tlb};
use crate::arch::controls::{Traps, cptr, hcr};
use crate::arch::debug::Points;
use crate::arch::id::{pfr0, pfr1};
use crate::arch::state::{Exception, Extensions, PointerKeys, SCTLR_EL1_RESET, SystemRegisters};
use crate::arch::world::HostWorld;
use crate::{abi, assert_invariant};

const SMIDR_SMPS: u64 = 1 << 15;

/// The host's part of a CPU while a guest has it.
#[derive(Default)]
#[repr(C)]
pub(super) struct Parked {
    pub system: SystemRegisters,
    pub pmcr: u64,
    /// `CNTVOFF_EL2`, as the host asked for it.
    pub counter_offset: u64,
    pub keys: PointerKeys,
    pub zcr_el1: u64,
    pub points: Points,
}

/// What a guest has of a CPU, which a panic must take away again.
#[derive(Default)]
pub(super) struct GuestUse {
    pub loaded: bool,
    pub fp_loaded: bool,
    pub points_loaded: bool,
    /// Whether `ZCR_EL2` has an ordinary guest's vector length.
    pub sve_shortened: bool,
    pub extensions: Extensions,
}

#[derive(Clone, Copy)]
struct IccSre {
    el2: u64,
    el1: u64,
}

/// One CPU's hardware.
#[repr(C)]
pub struct Cpu {
    /// This comes first, where the offsets are short enough to move its registers in pairs.
    pub(super) host: Parked,
    pub(super) features: Features,
    pub(super) host_world: HostWorld,
    pub(super) gic: Option<Gic>,
    /// `SMCR_EL2`, if the host has SME.
    pub(super) smcr: Option<u64>,
    /// `ZCR_EL2`, if the host has SVE.
    pub(super) zcr: Option<u64>,
    icc_sre: Option<IccSre>,
    pub(super) guest: GuestUse,
}

impl Cpu {
    /// The controls as the kernel has set them on this CPU, on a machine with these `BOOT_*` flags.
    pub fn kernels_traps(flags: u64) -> Traps {
        controls::read(&Features::probe(flags))
    }

    /// Notes how the kernel set this CPU up, and puts it under `host_world`.
    pub fn take_over(host_world: HostWorld, flags: u64) -> Self {
        assert_invariant(host_world.traps.confine_el1());
        let pfr0 = ID_AA64PFR0_EL1.get();
        let is_open = |trap: u64| host_world.traps.cptr & trap == 0;
        let has_sme = ID_AA64PFR1_EL1.get() & pfr1::SME != 0 && is_open(cptr::TSM);
        let has_sve = pfr0 & pfr0::SVE != 0 && is_open(cptr::TZ);
        let has_gicv3 = flags & abi::BOOT_GICV3 != 0;
        let has_icc_sre = has_gicv3 || pfr0 & pfr0::GIC != 0;
        let cpu = Self {
            features: Features::probe(flags),
            host_world,
            gic: has_gicv3.then(Gic::probe),
            smcr: has_sme.then(|| SMCR_EL2.get()),
            zcr: has_sve.then(|| ZCR_EL2.get()),
            icc_sre: has_icc_sre.then(|| IccSre {
                el2: ICC_SRE_EL2.get(),
                el1: ICC_SRE_EL1.get(),
            }),
            host: Parked::default(),
            guest: GuestUse::default(),
        };
        cpu.set_up();
        cpu
    }

    /// Sets the CPU up after a reset, to enter the host with its MMU off.
    pub fn set_up_again(&mut self) {
        SCTLR_EL1.set(SCTLR_EL1_RESET);
        if self.features.lor {
            LORC_EL1.set(0);
        }
        self.set_up();
    }

    fn set_up(&self) {
        let world = &self.host_world;
        VPIDR_EL2.set(MIDR_EL1.get());
        CNTVOFF_EL2.set(self.host.counter_offset);
        controls::apply_fixed(&world.fixed_traps, &self.features);
        tlb::select(world.stage2);
        controls::apply(&world.traps, &self.features);
        isb(SY);
        if let Some(zcr) = self.zcr {
            ZCR_EL2.set(zcr);
        }
        if let Some(smcr) = self.smcr {
            SMCR_EL2.set(smcr);
            if SMIDR_EL1.get() & SMIDR_SMPS != 0 {
                SMPRIMAP_EL2.set(0);
            }
        }
        if let Some(sre) = self.icc_sre {
            ICC_SRE_EL2.set(sre.el2);
            isb(SY);
            ICC_SRE_EL1.set(sre.el1);
            ICC_SRE_EL2.set(sre.el2 & !world.fixed_traps.icc_sre_cleared);
            isb(SY);
        }
        if let Some(gic) = self.gic {
            gic.reset();
        }
        // This CPU may hold entries from before stage 2, and missed any broadcast while it was off.
        instruction!("tlbi alle1");
        instruction!("ic iallu");
        dsb(NSH);
        isb(SY);
    }

    /// What traps for the host on this CPU.
    pub fn host_traps(&self) -> &Traps {
        &self.host_world.traps
    }

    /// Sets the virtual counter's offset, for the host and for ordinary guests.
    pub fn set_counter_offset(&mut self, offset: u64) {
        self.host.counter_offset = offset;
        CNTVOFF_EL2.set(offset);
    }

    /// Whether a physical SError waits to be taken.
    pub fn serror_pending(&self) -> bool {
        // The barrier also ends the host's table walks, before its registers change.
        dsb(NSH);
        isb(SY);
        ISR_EL1.get() & ISR_A != 0
    }

    /// Sleeps until the host has an interrupt, if it has left itself a way to get one.
    pub fn wait_for_interrupt(&self) {
        if self.gic.is_some() && ICC_IGRPEN1_EL1.get() == 0 {
            return;
        }
        // One that is routed to EL1 need not end a wait at EL2.
        let hosts = HCR_EL2.get();
        HCR_EL2.set(hosts | hcr::IMO | hcr::FMO);
        isb(SY);
        dsb(SY);
        aarch64_cpu::asm::wfi();
        HCR_EL2.set(hosts);
        isb(SY);
    }

    /// `ICH_VTR_EL2`, with a GICv3.
    pub fn ich_vtr(&self) -> Option<u64> {
        self.gic.map(|gic| gic.vtr)
    }

    /// How many list registers Rcore switches.
    pub fn list_registers(&self) -> usize {
        self.gic.map_or(0, |gic| gic.list_registers)
    }

    /// The value of `ICC_SRE_EL1`.
    pub fn icc_sre(&self) -> u64 {
        self.icc_sre.map_or(0, |sre| sre.el1)
    }

    /// The `VBAR_EL1` of whoever has EL1.
    pub fn vbar(&self) -> u64 {
        VBAR_EL1.get()
    }

    /// Their `SCTLR_EL1`.
    pub fn sctlr(&self) -> u64 {
        SCTLR_EL1.get()
    }

    /// Records an exception in their registers.
    pub fn record_exception(&self, exception: Exception) {
        ESR_EL1.set(exception.esr);
        if let Some(far) = exception.far {
            FAR_EL1.set(far);
        }
        ELR_EL1.set(exception.elr);
        SPSR_EL1.set(exception.spsr);
    }
}
