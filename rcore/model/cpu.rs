// SPDX-License-Identifier: GPL-2.0-only
//! One CPU's registers, and the world switch as Rcore sees it.

use std::collections::{BTreeMap, VecDeque};

use super::access::LINEAR_MAP;
use super::bank::{Bank, GENERAL, KEYS, SYSTEM};
use super::interleave::notify;
use super::machine::{State, current};
use super::{Controls, Defect, Event, Facility, Op, PAGE};
use crate::abi;
use crate::arch::controls::Traps;
use crate::arch::debug::Points;
use crate::arch::pstate::Pstate;
use crate::arch::registers::Registers;
use crate::arch::state::{Exception, FpRegisters, GuestState, PointerKeys, SystemRegisters};
use crate::arch::syndrome::{Syndrome, Trap};
use crate::arch::world::{GuestKind, GuestWorld, HandlerWorld, HostWorld, Interrupts};

const LIST_REGISTERS: usize = 4;
/// Five bits of priority and of preemption.
const ICH_VTR: u64 = 4 << 29 | 4 << 26 | (LIST_REGISTERS as u64 - 1);
/// SRE, DFB and DIB.
const ICC_SRE: u64 = 0b111;
const SCTLR_MMU_OFF: u64 = 0x30d0_0800;
/// I and C.
const SCTLR_CACHES: u64 = 1 << 12 | 1 << 2;

/// The state of one CPU.
#[derive(Clone, Default)]
pub struct Processor {
    /// The registers of whoever has EL1.
    pub live: GuestState,
    /// The registers as a guest last had them here, when it came to EL2.
    pub seen: GuestState,
    /// The last world and interrupts that a guest was given here.
    pub offered: Option<(GuestWorld, Interrupts)>,
    /// What traps for whoever has EL1.
    pub controls: Controls,
    /// The same as a guest last had it here, when it came to EL2.
    pub seen_controls: Controls,
    /// The breakpoints and watchpoints in the CPU.
    pub points: Points,
    /// The same as they were when a guest last came to EL2 here.
    pub seen_points: Points,
    /// What Rcore last took back out of the last list register.
    pub last_list_register: u64,
    /// What a guest does next.
    pub script: VecDeque<Op>,
    /// The physical SError that is pending.
    pub serror: Option<Syndrome>,
    /// `CNTVOFF_EL2`.
    pub counter_offset: u64,
    /// How often a guest has been entered.
    pub entries: u64,
    /// Whether another vCPU empties a guest's stage 1 table whenever this one has come to EL2.
    pub loses_stage1: bool,
    pub(super) world: Option<GuestWorld>,
    pub(super) interrupts: Interrupts,
    pub(super) guest_fp_loaded: bool,
    pub(super) hosts_points: Option<Points>,
    pub(super) instructions: BTreeMap<u64, u8>,
    pub(super) window_open: bool,
}

/// Rcore's handle on one CPU.
pub struct Cpu {
    index: usize,
    gicv3: bool,
    host_world: HostWorld,
    host: SystemRegisters,
    host_keys: PointerKeys,
    host_counter_offset: u64,
}

impl Cpu {
    /// The controls as the kernel has set them on this CPU.
    pub fn kernels_traps(_flags: u64) -> Traps {
        current(|machine, cpu| machine.state().cpus[cpu].controls.traps)
    }

    /// Puts the calling CPU under `host_world`.
    pub fn take_over(host_world: HostWorld, flags: u64) -> Self {
        assert!(host_world.traps.confine_el1());
        let cpu = Self {
            index: current(|_, cpu| cpu),
            gicv3: flags & abi::BOOT_GICV3 != 0,
            host_world,
            host: SystemRegisters::default(),
            host_keys: [0; _],
            host_counter_offset: 0,
        };
        cpu.set_up();
        cpu
    }

    fn machine<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        current(|machine, cpu| {
            assert_eq!(cpu, self.index, "one CPU used another's data");
            change(&mut machine.state())
        })
    }

    fn processor<T>(&self, change: impl FnOnce(&mut Processor) -> T) -> T {
        self.machine(|state| change(&mut state.cpus[self.index]))
    }

    fn set_up(&self) {
        self.machine(|state| {
            let HostWorld {
                stage2,
                traps,
                fixed_traps,
            } = self.host_world;
            state.cpus[self.index].controls = Controls {
                traps,
                fixed: fixed_traps,
            };
            state.mmu.select(self.index, Some(stage2));
            state.mmu.invalidate_all(self.index);
            state.cpus[self.index].instructions.clear();
        });
    }

    /// Sets the CPU up after a reset, to enter the host with its MMU off.
    pub fn set_up_again(&mut self) {
        self.processor(|cpu| cpu.live.system.sctlr = SCTLR_MMU_OFF);
        self.set_up();
    }

    pub fn wait_for_interrupt(&self) {}

    pub fn set_counter_offset(&mut self, offset: u64) {
        self.host_counter_offset = offset;
        self.processor(|cpu| cpu.counter_offset = offset);
    }

    pub fn host_traps(&self) -> &Traps {
        &self.host_world.traps
    }

    pub fn ich_vtr(&self) -> Option<u64> {
        self.gicv3.then_some(ICH_VTR)
    }

    pub fn list_registers(&self) -> usize {
        if self.gicv3 { LIST_REGISTERS } else { 0 }
    }

    pub fn icc_sre(&self) -> u64 {
        if self.gicv3 { ICC_SRE } else { 0 }
    }

    pub fn vbar(&self) -> u64 {
        self.processor(|cpu| cpu.live.system.vbar)
    }

    pub fn sctlr(&self) -> u64 {
        self.processor(|cpu| cpu.live.system.sctlr)
    }

    /// Records an exception in the registers of whoever has EL1.
    pub fn record_exception(&self, exception: Exception) {
        self.processor(|cpu| {
            let system = &mut cpu.live.system;
            system.esr = exception.esr;
            system.elr = exception.elr;
            system.spsr = exception.spsr;
            system.far = exception.far.unwrap_or(system.far);
        });
    }

    pub fn serror_pending(&self) -> bool {
        self.processor(|cpu| cpu.serror.is_some())
    }
}

/// A CPU whose EL1 belongs to a guest.
pub struct Loaded<'cpu>(&'cpu mut Cpu);

impl<'cpu> Loaded<'cpu> {
    /// Gives EL1 to a guest. Its FP registers follow when it first uses them.
    pub fn new(
        own: &'cpu mut Cpu,
        mut bank: Bank,
        world: &GuestWorld,
        interrupts: &Interrupts,
    ) -> Self {
        assert!(world.traps.confine_el1());
        let guest = bank.read(SYSTEM);
        assert!(
            interrupts.count <= own.list_registers(),
            "no such list register"
        );
        own.machine(|state| state.mmu.select(own.index, Some(world.stage2)));
        if world.extensions.keys {
            let keys = bank.read(KEYS).keys;
            own.host_keys = own.processor(|cpu| std::mem::replace(&mut cpu.live.keys, keys));
        }
        own.host = own.processor(|cpu| {
            assert!(
                cpu.world.replace(*world).is_none(),
                "a guest is already loaded"
            );
            if let GuestKind::Protected { counter_offset } = world.kind {
                cpu.counter_offset = counter_offset;
            }
            cpu.controls.traps = world.traps;
            cpu.offered = Some((*world, interrupts.clone()));
            cpu.interrupts = interrupts.clone();
            cpu.live.gic = guest.gic;
            cpu.live.vdisr = guest.vdisr;
            std::mem::replace(&mut cpu.live.system, guest.system)
        });
        Self(own)
    }

    pub fn cpu(&self) -> &Cpu {
        self.0
    }

    pub fn hcr(&self) -> u64 {
        self.0.processor(|cpu| cpu.controls.traps.hcr)
    }

    pub fn gic_hcr(&self) -> u64 {
        self.0.processor(|cpu| cpu.interrupts.hcr)
    }

    /// The page that the guest's stage 1 gives for `address`.
    pub fn translate(&mut self, address: u64) -> Option<u64> {
        let index = self.0.index;
        self.0.machine(|state| {
            let linear = address & !LINEAR_MAP & !(PAGE - 1);
            let page = state.mmu.cached_stage1(index, address).unwrap_or(linear);
            (!state.cpus[index].loses_stage1).then_some(page)
        })
    }

    /// Loads the guest's breakpoints and watchpoints, until it is unloaded.
    pub fn load_points(&mut self, points: &Points) {
        self.0.processor(|cpu| {
            let replaced = std::mem::replace(&mut cpu.points, points.clone());
            cpu.hosts_points.get_or_insert(replaced);
        });
    }

    /// Takes the last list register if the host has left it empty, and gives its `ICH_HCR_EL2`.
    pub fn borrow_last_list_register(&mut self) -> Option<u64> {
        let gicv3 = self.0.gicv3;
        self.0.processor(|cpu| {
            let interrupts = &cpu.interrupts;
            let hosts = interrupts.used().get(LIST_REGISTERS - 1);
            (gicv3 && hosts.is_none_or(|&value| value == 0)).then_some(interrupts.hcr)
        })
    }

    pub fn set_last_list_register(&mut self, value: u64) {
        self.0
            .processor(|cpu| cpu.interrupts.lrs[LIST_REGISTERS - 1] = value);
    }

    /// Empties it again, and gives what it had become.
    pub fn return_last_list_register(&mut self, _hosts_controls: u64) -> u64 {
        self.0.processor(|cpu| {
            cpu.last_list_register = std::mem::take(&mut cpu.interrupts.lrs[LIST_REGISTERS - 1]);
            cpu.last_list_register
        })
    }

    pub fn mdscr(&self) -> u64 {
        self.0.processor(|cpu| cpu.live.system.mdscr)
    }

    pub fn set_mdscr(&mut self, value: u64) {
        self.0.processor(|cpu| cpu.live.system.mdscr = value);
    }

    pub fn take_serror(&mut self) -> Option<Syndrome> {
        self.0.processor(|cpu| cpu.serror.take())
    }

    /// Drops what this CPU has cached for the loaded VM's stage 1, and its instructions.
    pub fn invalidate_local_caches(&mut self) {
        let index = self.0.index;
        self.0.machine(|state| {
            if !state.rules.has(Defect::NoSiblingInvalidation) {
                let vmid = state.mmu.loaded(index).expect("stage 2 is off");
                state.mmu.invalidate_stage1(1 << index, vmid);
                state.cpus[index].instructions.clear();
            }
        });
    }

    /// Runs the script until it next comes to EL2.
    pub fn enter(&mut self, mut bank: Bank, pstate: Pstate) -> Trap {
        let index = self.0.index;
        let registers = Registers {
            pstate,
            ..bank.read(0..GENERAL.end - 1).registers
        };
        let below_el2 = matches!(
            pstate.bits() & 0x1f,
            0b0_0000 | 0b0_0100 | 0b0_0101 | 0b1_0000
        );
        assert!(below_el2, "a guest was entered with {pstate:#x?}");
        self.0.machine(|state| {
            let published = state.mmu.check_published(index);
            state.rules.check(published);
            let hcr = state.cpus[index].controls.traps.hcr;
            let cacheability = state.mmu.check_default_cacheability(index, hcr);
            state.rules.check(cacheability);
            let cpu = &mut state.cpus[index];
            cpu.live.registers = registers.clone();
            cpu.entries += 1;
        });
        // With HCR_EL2.AMO set, a pending SError arrives before the first instruction.
        let mut trap = self.take_serror().map(Trap::SError);
        while trap.is_none() {
            match self.0.processor(|cpu| cpu.script.pop_front()) {
                None => trap = Some(Trap::Interrupt),
                Some(Op::Pause) => notify(Event::InGuest),
                Some(op) => trap = self.0.machine(|state| state.execute(index, op)),
            }
        }
        let seen = self.0.processor(|cpu| {
            cpu.seen = cpu.live.clone();
            cpu.seen_controls = cpu.controls;
            cpu.seen_points = cpu.points.clone();
            cpu.live.registers = Registers::default();
            cpu.seen.clone()
        });
        bank.write(GENERAL, seen);
        trap.unwrap()
    }

    /// The same for the VM's handler. Before and after, the CPU is set up for the guest.
    pub fn enter_handler(
        &mut self,
        bank: Bank,
        pstate: Pstate,
        world: &HandlerWorld,
        more_hcr: u64,
        stack: &mut u64,
    ) -> Trap {
        let index = self.0.index;
        let guests_vmid = self.0.machine(|state| state.mmu.loaded(index));
        self.0
            .machine(|state| state.mmu.select(index, Some(world.stage2)));
        let (guests_traps, guests) = self.0.processor(|cpu| {
            let guests = (cpu.controls.traps, cpu.live.system);
            cpu.controls.traps.hcr |= more_hcr;
            assert!(cpu.controls.traps.confine_el1());
            let system = &mut cpu.live.system;
            system.sctlr = SCTLR_MMU_OFF | SCTLR_CACHES;
            system.vbar = world.vectors;
            system.sp_el1 = *stack;
            guests
        });

        let trap = self.enter(bank, pstate);

        self.0.processor(|cpu| {
            cpu.controls.traps.hcr = guests_traps.hcr;
            let system = &mut cpu.live.system;
            *stack = system.sp_el1;
            system.sctlr = guests.sctlr;
            system.tcr = guests.tcr;
            system.vbar = guests.vbar;
            system.sp_el1 = guests.sp_el1;
        });
        self.0
            .machine(|state| state.mmu.select_vmid(index, guests_vmid));
        trap
    }

    /// Opens the FP registers with `cptr`, and loads the guest's over the host's.
    pub fn load_fp(&mut self, registers: &FpRegisters, cptr: u64) {
        self.0.processor(|cpu| {
            cpu.controls.traps.cptr = cptr;
            assert!(
                cpu.controls.opens(Facility::Fp),
                "EL2 used the FP registers while they trap"
            );
            cpu.live.fp = registers.clone();
            cpu.guest_fp_loaded = true;
        });
    }

    /// Saves the guest's FP registers, if it has used them.
    pub fn save_fp(&mut self, registers: &mut FpRegisters) {
        self.0.processor(|cpu| {
            if cpu.guest_fp_loaded {
                *registers = cpu.live.fp.clone();
            }
        });
    }

    /// Saves the rest of the guest, and gives EL1 back to the host.
    pub fn unload(self, mut bank: Bank, interrupts: &mut Interrupts) {
        let own = &*self.0;
        let (guest, keys) = own.processor(|cpu| {
            let guest = cpu.live.clone();
            let keys = cpu
                .world
                .take()
                .expect("no guest is loaded")
                .extensions
                .keys;
            if keys {
                cpu.live.keys = own.host_keys;
            }
            cpu.live.system = own.host;
            cpu.controls.traps = own.host_world.traps;
            cpu.counter_offset = own.host_counter_offset;
            cpu.live.gic = Default::default();
            cpu.live.vdisr = 0;
            if std::mem::take(&mut cpu.guest_fp_loaded) {
                cpu.live.fp = FpRegisters::ZERO;
            }
            if let Some(points) = cpu.hosts_points.take() {
                cpu.points = points;
            }
            interrupts.used_mut().copy_from_slice(cpu.interrupts.used());
            (guest, keys)
        });
        bank.write(
            SYSTEM.start..if keys { KEYS.end } else { SYSTEM.end },
            guest,
        );
        own.machine(|state| state.mmu.select(own.index, Some(own.host_world.stage2)));
        std::mem::forget(self);
    }
}

impl Drop for Loaded<'_> {
    fn drop(&mut self) {
        assert!(std::thread::panicking(), "a guest was left loaded");
    }
}
