// SPDX-License-Identifier: GPL-2.0-only
//! A vCPU slot.
//!
//! A protected vCPU's registers live here, where the host cannot reach them. It runs only from a
//! start that its guest chose, on the one CPU that holds its context's lock. That lock is held for
//! the whole run, so the power state, which other vCPUs need meanwhile, has a lock of its own.

use super::clock::VcpuClock;
use super::handler::Handler;
use crate::arch::address::GuestPages;
use crate::arch::debug::DebugRegisters;
use crate::arch::registers::{Registers, Start};
use crate::arch::state::{Extensions, GuestState, SCTLR_EL1_RESET};
use crate::arch::syndrome::Syndrome;
use crate::arch::world::{HandlerWorld, Stage2};
use crate::ids::{VcpuId, VcpuSlot, VmHandle};
use crate::memory::{GuestMemory, RamRanges};
use crate::regions::{Area, erase, erase_state};
use crate::sync::{Lock, TryLock, level};
use crate::{Error, hardware};

/// Every vCPU slot.
pub struct VcpuSlots(&'static [Vcpu]);

impl VcpuSlots {
    /// Makes `count` free slots.
    pub fn new(area: &mut Area, count: u64) -> Result<Self, Error> {
        let slots = area.place_each(0..count, |_, _| {
            Ok(Vcpu {
                context: TryLock::new(VcpuContext::default()),
                power: Lock::new(Power::Off),
            })
        })?;
        Ok(Self(slots))
    }

    /// How many there are.
    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    /// One of them.
    pub fn get(&self, slot: VcpuSlot) -> Result<&'static Vcpu, Error> {
        self.0.get(slot.index()).ok_or(Error::NoSuchVcpu)
    }
}

/// One vCPU slot.
pub struct Vcpu {
    /// Whose it is, and its registers.
    pub context: TryLock<level::Vcpu, VcpuContext>,
    /// Whether it is on.
    pub power: Lock<level::Leaf, Power>,
}

/// A protected vCPU's power state. Only the launch and the guest's own calls change it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Power {
    /// It cannot run.
    Off,
    /// It will start here when the host next runs it.
    Starting(Start),
    /// It has started, and cannot be started again.
    On,
}

impl Power {
    /// Turns it off. That alone would leave the arguments of the guest's `CPU_ON` in DRAM.
    pub(super) fn wipe(&mut self) {
        *self = Self::Starting(Start { pc: 0, context: 0 });
        hardware::clean_to_dram(self);
        *self = Self::Off;
    }
}

/// Which kind of VM a vCPU is of. This alone decides what crosses the run page.
#[derive(Clone, Copy)]
pub enum VcpuKind {
    /// Its registers stay in its context.
    Protected,
    /// Its registers are the host's, and it runs on this table.
    Ordinary(Stage2),
}

/// A vCPU's place in its VM. It is set when the slot is taken, and never changes.
#[derive(Clone, Copy)]
pub struct Membership {
    /// The VM.
    pub vm: VmHandle,
    /// Its number there.
    pub id: VcpuId,
    /// The VM's kind.
    pub kind: VcpuKind,
}

/// An instruction that waits for the host's answer.
#[derive(Clone, Copy)]
pub enum Pending {
    /// A load or store outside RAM.
    Mmio(Syndrome),
    /// One that cannot be MMIO, in a window. The host can only map its page, or refuse it.
    Window(Syndrome),
    /// An access to a register that the host emulates.
    Register(Syndrome),
    /// A call that gives up pages, with those that the host has not looked at yet.
    Relinquish(Option<GuestPages>),
}

/// Maintenance of the whole cache that has begun.
#[derive(Clone, Copy)]
pub struct Sweep {
    /// The instruction that has asked for it.
    pub pc: u64,
    /// The addresses that are left.
    pub rest: GuestPages,
}

/// What a vCPU has if its VM can have links.
#[derive(Clone, Copy)]
pub struct Linked {
    /// Where the VM has its clients' pages, if it is a service.
    pub area: Option<GuestPages>,
    /// The list register of the interrupt that the VM has raised on this vCPU, or else 0.
    pub interrupt: u64,
    /// Whether that is in the CPU, for this run.
    pub has_list_register: bool,
}

/// What a protected vCPU has while it is on. The copies spare its exits the VM's lock.
pub struct Online {
    /// The VM's table.
    pub stage2: Stage2,
    /// The VM's RAM ranges.
    pub ram: RamRanges,
    /// Whether the VM can have devices of its own.
    pub may_own_devices: bool,
    /// Present if it can have links.
    pub linked: Option<Linked>,
    /// The VM's optional state.
    pub extensions: Extensions,
    /// What the last exit left open.
    pub pending: Option<Pending>,
    /// For how many more runs its FP registers are loaded before it asks.
    pub fp_loads: u8,
    /// Its debug registers, which it reaches only through Rcore.
    pub debug: DebugRegisters,
    /// How far it has come in cleaning the VM's RAM, and for the instruction at which address.
    pub sweep: Option<Sweep>,
    /// The VM's handler, unless it has none or that has retired from this vCPU.
    pub handler: Option<Handler>,
}

/// The contents of a vCPU slot.
#[derive(Default)]
pub struct VcpuContext {
    /// Unless the slot is free.
    pub(super) membership: Option<Membership>,
    /// Present while the vCPU may run.
    pub online: Option<Online>,
    /// What it knows of the VM's virtual counter.
    pub clock: VcpuClock,
    /// Its registers.
    pub state: GuestState,
}

impl VcpuContext {
    /// The vCPU's place, if it is one of that VM's.
    pub fn member_of(&self, vm: VmHandle) -> Result<&Membership, Error> {
        self.membership
            .as_ref()
            .filter(|member| member.vm == vm)
            .ok_or(Error::NoSuchVcpu)
    }

    /// Resets the vCPU, to run from `start` in a VM that has this memory, extensions and handler.
    pub fn power_on(
        &mut self,
        start: Start,
        memory: &GuestMemory,
        extensions: Extensions,
        handler: Option<HandlerWorld>,
    ) {
        erase_state(&mut self.state);
        self.state.registers = Registers::at(start);
        self.state.system.sctlr = SCTLR_EL1_RESET;
        self.online = Some(Online {
            stage2: memory.stage2(),
            ram: *memory.ram(),
            may_own_devices: memory.devices.are_possible(),
            linked: memory.links.are_possible().then(|| Linked {
                area: memory.links.area(),
                interrupt: 0,
                has_list_register: false,
            }),
            extensions,
            pending: None,
            fp_loads: 0,
            debug: DebugRegisters::default(),
            sweep: None,
            handler: handler.map(Handler::new),
        });
    }

    /// Frees the slot. The registers go from DRAM too, where they would outlive a reset.
    pub(super) fn wipe(&mut self) {
        self.membership = None;
        self.clock = VcpuClock::default();
        erase(&mut self.online);
        erase_state(&mut self.state);
        hardware::clean_to_dram(self);
    }
}
