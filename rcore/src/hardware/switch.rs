// SPDX-License-Identifier: GPL-2.0-only
//! The world switch. When the host has the CPU again, no register holds anything of the guest's.

use core::arch::asm;

use super::registers::*;
use super::traps::cptr;
use super::{Cpu, el1, fp};
use crate::arch::flag;
use crate::arch::state::{FpRegisters, GuestState, Interrupts, Registers, World};
use crate::arch::syndrome::{Syndrome, Trap};

const PMCR_E: u64 = 1 << 0;
const ISR_A: u64 = 1 << 8;

/// What `rcore_enter_guest` returns.
pub const GUEST_SYNCHRONOUS: u64 = 0;
#[allow(missing_docs)]
pub const GUEST_INTERRUPT: u64 = 1;
#[allow(missing_docs)]
pub const GUEST_SERROR: u64 = 2;

unsafe extern "C" {
    fn rcore_enter_guest(registers: &mut Registers) -> u64;
    fn rcore_consume_serror();
}

/// The syndrome of the exception that this CPU last took to EL2.
pub fn syndrome() -> Syndrome {
    Syndrome { esr: ESR_EL2.get(), far: FAR_EL2.get(), hpfar: HPFAR_EL2.get() }
}

impl Cpu {
    /// Whether a physical SError waits to be taken.
    pub fn serror_pending(&self) -> bool {
        // The barrier also ends the host's table walks, before its registers change.
        dsb(NSH);
        isb(SY);
        ISR_EL1.get() & ISR_A != 0
    }

    /// Gives EL1 to a guest. Its FP registers follow when it first uses them.
    pub fn load_guest(&mut self, guest: &GuestState, world: &World, interrupts: &Interrupts) {
        if self.features.pmu {
            self.host.pmcr = PMCR_EL0.get();
            if self.host.pmcr & PMCR_E != 0 {
                PMCR_EL0.set(self.host.pmcr & !PMCR_E);
            }
        }
        if self.smcr.is_some() {
            // Streaming mode would change what the guest's FP instructions do.
            SVCR.set(0);
        }
        self.host.system = el1::save();
        if world.extensions.keys {
            self.host.keys = el1::save_keys();
        }
        (self.guest_loaded, self.extensions) = (true, world.extensions);
        self.keep_for_panic();

        if world.extensions.keys {
            el1::load_keys(&guest.keys);
        }
        el1::load(&guest.system, world.stage2);
        self.host_traps.guest(world).apply(&self.features);
        if self.features.ras {
            VDISR_EL2.set(guest.vdisr);
        }
        if let Some(gic) = self.gic {
            gic.load(&guest.gic, interrupts);
        }
    }

    /// Drops what this CPU has cached for the loaded VM's stage 1, and its instructions.
    pub fn invalidate_local_guest_caches(&mut self) {
        isb(SY);
        instruction!("tlbi vmalle1");
        instruction!("ic iallu");
        dsb(NSH);
    }

    /// Runs the loaded guest until it next comes to EL2.
    pub fn enter_guest(&mut self, registers: &mut Registers) -> Trap {
        // SAFETY: the routine keeps to the C ABI and writes only `registers`. Their PSTATE names
        // EL1 or EL0, where stage 2 keeps the guest out of Rcore's memory.
        match unsafe { rcore_enter_guest(registers) } {
            GUEST_SYNCHRONOUS => Trap::Synchronous(syndrome()),
            GUEST_INTERRUPT => Trap::Interrupt,
            _ => Trap::SError(syndrome()),
        }
    }

    /// Loads the guest's FP registers over the host's, which the host has saved if it cares.
    pub fn load_guest_fp(&mut self, registers: &FpRegisters) {
        CPTR_EL2.set(cptr::GUEST & !flag(self.guest_has_sve(), cptr::TZ));
        isb(SY);
        if self.guest_has_sve() {
            self.host.zcr = (ZCR_EL1.get(), ZCR_EL2.get());
            // A direct write to ZCR_EL2 takes effect without a barrier.
            ZCR_EL2.set((self.extensions.sve_bytes / 16).saturating_sub(1));
        }
        self.guest_fp_loaded = true;
        self.keep_for_panic();
        fp::load(registers, self.guest_has_sve());
    }

    fn guest_has_sve(&self) -> bool {
        self.extensions.sve_bytes != 0
    }

    /// Waits for the guest's accesses and maintenance, and consumes any SError that they raised.
    pub fn take_serror(&mut self) -> Option<Syndrome> {
        dsb(SY);
        isb(SY);
        (ISR_EL1.get() & ISR_A != 0).then(|| {
            // SAFETY: the routine keeps to the C ABI and touches no memory.
            unsafe { rcore_consume_serror() };
            syndrome()
        })
    }

    /// Saves the guest, and gives EL1 back to the host.
    pub fn unload_guest(&mut self, guest: &mut GuestState, interrupts: &mut Interrupts) {
        guest.system = el1::save();
        if self.features.ras {
            guest.vdisr = VDISR_EL2.get();
        }
        if self.guest_fp_loaded {
            fp::save(&mut guest.fp, self.guest_has_sve());
        }
        if self.extensions.keys {
            guest.keys = el1::save_keys();
        }
        if let Some(gic) = self.gic {
            gic.save(&mut guest.gic, interrupts);
        }
        self.load_host();
    }

    /// Gives EL1 back to the host after a panic, whatever was loaded.
    pub fn abandon_guest(&mut self) {
        if self.guest_loaded {
            self.gic.inspect(|gic| gic.reset());
            self.load_host();
        }
    }

    fn load_host(&mut self) {
        if self.guest_fp_loaded {
            fp::zero(self.guest_has_sve());
            if self.guest_has_sve() {
                ZCR_EL1.set(self.host.zcr.0);
                ZCR_EL2.set(self.host.zcr.1);
            }
        }
        if self.extensions.keys {
            el1::load_keys(&self.host.keys);
        }
        self.host_traps.apply(&self.features);
        el1::load(&self.host.system, self.host_stage2);
        if self.host.pmcr & PMCR_E != 0 {
            PMCR_EL0.set(self.host.pmcr);
        }
        (self.guest_loaded, self.guest_fp_loaded) = (false, false);
    }

    /// Makes the compiler store all of `self` now, where [`Self::abandon_guest`] will look.
    fn keep_for_panic(&self) {
        // SAFETY: there is no instruction.
        unsafe { asm!("/* {} */", in(reg) self, options(nostack, readonly, preserves_flags)) };
    }
}
