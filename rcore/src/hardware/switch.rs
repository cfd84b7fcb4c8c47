// SPDX-License-Identifier: GPL-2.0-only
//! The world switch.
//!
//! When the host has the CPU again, no register holds anything of a protected guest's. That holds
//! after a panic too, so what has been loaded is noted in the [`Cpu`] before it is loaded. An
//! ordinary guest's FP and debug registers are the host's to switch.
//!
//! Each exit runs through here, so the large steps are inlined into their callers.

use core::arch::asm;

use super::bank::{Bank, Virtual};
use super::cpu::Cpu;
use super::registers::*;
use super::{debug, el1, fp, tlb};
use crate::arch::bits;
use crate::arch::controls::hcr;
use crate::arch::debug::Points;
use crate::arch::pstate::Pstate;
use crate::arch::state::{FpRegisters, SCTLR_EL1_HANDLER};
use crate::arch::syndrome::{Syndrome, Trap};
use crate::arch::world::{GuestKind, GuestWorld, HandlerWorld, Interrupts};
use crate::{assert_invariant, broken_invariant, invariant};

const PMCR_E: u64 = 1 << 0;
const PAR_F: u64 = 1 << 0;
const PAR_PA: u64 = bits(51, 12);
/// `ZCR_ELx.LEN` counts in this many bytes.
const SVE_GRANULE: u64 = 16;

/// What `rcore_enter_guest` returns for an instruction of the guest's.
pub const GUEST_SYNCHRONOUS: u64 = 0;
/// What it returns for an IRQ or an FIQ.
pub const GUEST_INTERRUPT: u64 = 1;
/// What it returns for an SError.
pub const GUEST_SERROR: u64 = 2;

unsafe extern "C" {
    fn rcore_consume_serror();
    fn rcore_translate(address: u64) -> u64;
}

/// The syndrome of the exception that this CPU last took to EL2.
pub fn syndrome() -> Syndrome {
    Syndrome {
        esr: ESR_EL2.get(),
        far: FAR_EL2.get(),
        hpfar: HPFAR_EL2.get(),
    }
}

/// A CPU whose EL1 belongs to a guest, until [`Self::unload`].
#[must_use]
pub struct Loaded<'cpu> {
    cpu: &'cpu mut Cpu,
}

impl<'cpu> Loaded<'cpu> {
    /// Gives EL1 to a guest. A protected one's FP registers follow when it first uses them.
    #[inline(always)]
    pub fn new(
        cpu: &'cpu mut Cpu,
        guest: Bank,
        world: &GuestWorld,
        interrupts: &Interrupts,
    ) -> Self {
        assert_invariant(world.traps.confine_el1());
        match world.kind {
            GuestKind::Protected { counter_offset } => prepare_protected(cpu, counter_offset),
            GuestKind::Ordinary { vsesr, zcr } => prepare_ordinary(cpu, vsesr, zcr),
        }
        if cpu.smcr.is_some() {
            // Streaming mode would change what the guest's FP instructions do.
            SVCR.set(0);
        }
        cpu.host.system = el1::save();
        if world.extensions.keys {
            cpu.host.keys = el1::save_keys();
        }
        cpu.guest.loaded = true;
        cpu.guest.extensions = world.extensions;
        keep_for_panic(cpu);

        if world.extensions.keys {
            el1::load_keys(&guest.keys());
        }
        el1::load(|| guest.system(), world.stage2, &world.traps, &cpu.features);
        let virtuals = guest.virtuals();
        if cpu.features.ras {
            VDISR_EL2.set(virtuals.vdisr);
        }
        if let Some(gic) = &cpu.gic {
            gic.load(&virtuals.gic, interrupts);
        }
        Self { cpu }
    }

    /// The CPU.
    pub fn cpu(&self) -> &Cpu {
        self.cpu
    }

    /// Drops what this CPU has cached for the guest's stage 1, and its instructions.
    pub fn invalidate_local_caches(&mut self) {
        isb(SY);
        instruction!("tlbi vmalle1");
        instruction!("ic iallu");
        dsb(NSH);
    }

    /// Runs the guest until it next comes to EL2.
    #[inline(always)]
    pub fn enter(&mut self, guest: Bank, pstate: Pstate) -> Trap {
        let kind: u64;
        // SAFETY: the routine keeps x19 and x29, which cannot be named here, and writes only the
        // bank, which we own. A `Pstate` names no mode of EL2. Below EL2 the guest is under a
        // `Stage2`, as `new` has checked, and none of those maps Rcore's memory.
        unsafe {
            asm!("bl rcore_enter_guest", in("x0") guest.address(), in("x1") pstate.bits(),
                 lateout("x0") kind,
                 out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _, out("x25") _,
                 out("x26") _, out("x27") _, out("x28") _, clobber_abi("C"));
        }
        match kind {
            GUEST_SYNCHRONOUS => Trap::Synchronous(syndrome()),
            GUEST_INTERRUPT => Trap::Interrupt,
            _ => Trap::SError(syndrome()),
        }
    }

    /// Runs the VM's handler until it next comes to EL2, with `more_hcr` and the stack pointer
    /// `stack`. Before and after, the CPU is set up for the guest, so no other code meets the
    /// handler's settings.
    #[inline(always)]
    pub fn enter_handler(
        &mut self,
        registers: Bank,
        pstate: Pstate,
        world: &HandlerWorld,
        more_hcr: u64,
        stack: &mut u64,
    ) -> Trap {
        assert_invariant(more_hcr & (hcr::TGE | hcr::E2H) == 0);
        let guests_table = tlb::selected();
        let guests_hcr = HCR_EL2.get();
        let guests_sctlr = SCTLR_EL1.get();
        let guests_vbar = VBAR_EL1.get();
        let guests_stack = SP_EL1.get();
        let tcr = TCR_EL1.get();

        // A TLB may cache `HCR_EL2.DC`, so that is in force only while the second VMID is.
        tlb::stop_walks();
        tlb::select(world.stage2);
        isb(SY);
        HCR_EL2.set(guests_hcr | more_hcr);
        VBAR_EL1.set(world.vectors);
        SP_EL1.set(*stack);
        tlb::resume_walks(SCTLR_EL1_HANDLER, tcr);

        let trap = self.enter(registers, pstate);

        *stack = SP_EL1.get();
        tlb::stop_walks();
        HCR_EL2.set(guests_hcr);
        isb(SY);
        tlb::select(guests_table);
        VBAR_EL1.set(guests_vbar);
        SP_EL1.set(guests_stack);
        tlb::resume_walks(guests_sctlr, tcr);
        // An invalidation acts on the VMID that is in force.
        isb(SY);
        trap
    }

    /// Opens the FP registers with `cptr`, and loads the guest's over the host's. The host has saved
    /// its own if it cares.
    pub fn load_fp(&mut self, registers: &FpRegisters, cptr: u64) {
        let cpu = &mut *self.cpu;
        let extensions = cpu.guest.extensions;
        CPTR_EL2.set(cptr);
        isb(SY);
        if extensions.has_sve() {
            cpu.host.zcr_el1 = ZCR_EL1.get();
            // A direct write to ZCR_EL2 takes effect without a barrier.
            ZCR_EL2.set((extensions.sve_bytes / SVE_GRANULE).saturating_sub(1));
        }
        cpu.guest.fp_loaded = true;
        keep_for_panic(cpu);
        fp::load(registers, extensions.has_sve());
    }

    /// Saves the guest's FP registers, if it has used them.
    pub fn save_fp(&mut self, registers: &mut FpRegisters) {
        if self.cpu.guest.fp_loaded {
            fp::save(registers, self.cpu.guest.extensions.has_sve());
        }
    }

    /// Loads the guest's breakpoints and watchpoints, until it is unloaded.
    pub fn load_points(&mut self, points: &Points) {
        let cpu = &mut *self.cpu;
        if !cpu.guest.points_loaded {
            debug::save(&mut cpu.host.points);
            cpu.guest.points_loaded = true;
            keep_for_panic(cpu);
        }
        debug::load(points);
    }

    /// Takes the last list register if the host has left it empty, and gives its `ICH_HCR_EL2`.
    pub fn borrow_last_list_register(&mut self) -> Option<u64> {
        self.cpu.gic.as_ref()?.borrow_last()
    }

    /// Sets that register, which has been borrowed.
    pub fn set_last_list_register(&mut self, value: u64) {
        invariant(self.cpu.gic.as_ref()).set_last(value);
    }

    /// Empties it again, and gives what it had become.
    pub fn return_last_list_register(&mut self, hosts_controls: u64) -> u64 {
        invariant(self.cpu.gic.as_ref()).return_last(hosts_controls)
    }

    /// The guest's `MDSCR_EL1`.
    pub fn mdscr(&self) -> u64 {
        MDSCR_EL1.get()
    }

    /// Sets it.
    pub fn set_mdscr(&mut self, value: u64) {
        MDSCR_EL1.set(value);
    }

    /// `HCR_EL2`, in which hardware clears `VSE` when the guest takes that.
    pub fn hcr(&self) -> u64 {
        HCR_EL2.get()
    }

    /// `ICH_HCR_EL2`, which counts the interrupts that the guest has ended outside the list registers.
    pub fn gic_hcr(&self) -> u64 {
        self.cpu.gic.as_ref().map_or(0, |gic| gic.controls())
    }

    /// The page that the guest's stage 1 gives for `address`.
    pub fn translate(&mut self, address: u64) -> Option<u64> {
        let guests_par = PAR_EL1.get();
        // SAFETY: the routine keeps to the C ABI and touches no memory of ours.
        let walked = unsafe { rcore_translate(address) } != 0;
        let result = PAR_EL1.get();
        PAR_EL1.set(guests_par);
        (walked && result & PAR_F == 0).then_some(result & PAR_PA)
    }

    /// Waits for the guest's accesses and maintenance, and consumes any SError that they raised.
    pub fn take_serror(&mut self) -> Option<Syndrome> {
        dsb(SY);
        isb(SY);
        if ISR_EL1.get() & ISR_A == 0 {
            return None;
        }
        // SAFETY: the routine keeps to the C ABI and touches no memory.
        unsafe { rcore_consume_serror() };
        Some(syndrome())
    }

    /// Saves the rest of the guest, and gives EL1 back to the host.
    #[inline(always)]
    pub fn unload(self, guest: Bank, interrupts: &mut Interrupts) {
        let cpu = &mut *self.cpu;
        guest.set_system(el1::save());
        if cpu.guest.extensions.keys {
            guest.set_keys(el1::save_keys());
        }
        let mut virtuals = Virtual::default();
        if let Some(gic) = &cpu.gic {
            virtuals.gic = gic.save(interrupts);
        }
        if cpu.features.ras {
            virtuals.vdisr = VDISR_EL2.get();
        }
        guest.set_virtuals(virtuals);
        load_host(cpu);
        core::mem::forget(self);
    }
}

impl Drop for Loaded<'_> {
    /// A way out that passes [`Loaded::unload`] by would hand the host a guest's registers.
    fn drop(&mut self) {
        broken_invariant();
    }
}

/// Gives EL1 back to the host after a panic, whatever was loaded.
pub fn abandon_guest(cpu: &mut Cpu) {
    if cpu.guest.loaded {
        if let Some(gic) = cpu.gic {
            gic.reset();
        }
        load_host(cpu);
    }
}

/// Takes the clock and the performance counters from the host.
#[inline(always)]
fn prepare_protected(cpu: &mut Cpu, counter_offset: u64) {
    set_counter_offset(counter_offset);
    if cpu.features.pmu {
        cpu.host.pmcr = PMCR_EL0.get();
        if cpu.host.pmcr & PMCR_E != 0 {
            PMCR_EL0.set(cpu.host.pmcr & !PMCR_E);
        }
    }
}

/// Sets those of an ordinary guest's controls that are no traps.
#[inline(always)]
fn prepare_ordinary(cpu: &mut Cpu, vsesr: u64, zcr: Option<u64>) {
    cpu.host.pmcr = 0;
    // The host will see these, and few exceptions overwrite what a protected guest has left.
    FAR_EL2.set(0);
    HPFAR_EL2.set(0);
    if cpu.features.ras {
        VSESR_EL2.set(vsesr);
    }
    if let Some(zcr) = zcr
        && cpu.zcr.is_some()
    {
        cpu.guest.sve_shortened = true;
        ZCR_EL2.set(zcr);
    }
}

#[inline(always)]
fn load_host(cpu: &mut Cpu) {
    let extensions = cpu.guest.extensions;
    if cpu.guest.fp_loaded {
        fp::zero(extensions.has_sve());
        if extensions.has_sve() {
            ZCR_EL1.set(cpu.host.zcr_el1);
            restore_vector_length(cpu);
        }
    }
    if extensions.keys {
        el1::load_keys(&cpu.host.keys);
    }
    if cpu.guest.points_loaded {
        debug::load(&cpu.host.points);
        cpu.guest.points_loaded = false;
    }
    let world = &cpu.host_world;
    el1::load(
        || cpu.host.system,
        world.stage2,
        &world.traps,
        &cpu.features,
    );
    if cpu.guest.sve_shortened {
        cpu.guest.sve_shortened = false;
        // The guest's `CPTR_EL2` may trap this register, so the host's must have taken effect.
        isb(SY);
        restore_vector_length(cpu);
    }
    set_counter_offset(cpu.host.counter_offset);
    if cpu.host.pmcr & PMCR_E != 0 {
        PMCR_EL0.set(cpu.host.pmcr);
    }
    cpu.guest.loaded = false;
    cpu.guest.fp_loaded = false;
}

/// The host and a guest mostly have the same offset, and each write has the timer evaluated anew.
#[inline(always)]
fn set_counter_offset(offset: u64) {
    if CNTVOFF_EL2.get() != offset {
        CNTVOFF_EL2.set(offset);
    }
}

#[inline(always)]
fn restore_vector_length(cpu: &Cpu) {
    if let Some(zcr) = cpu.zcr {
        ZCR_EL2.set(zcr);
    }
}

/// Makes the compiler store all of `cpu` now, where [`abandon_guest`] will look.
fn keep_for_panic(cpu: &Cpu) {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", in(reg) cpu, options(nostack, readonly, preserves_flags)) };
}
