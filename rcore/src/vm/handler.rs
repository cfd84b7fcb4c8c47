// SPDX-License-Identifier: GPL-2.0-only
//! A vCPU's second context, in which its VM's handler runs.
//!
//! A handler serves one event to its end and keeps no register until the next, so there is something
//! to store only while it runs. It then has the vCPU's general registers, and the guest's wait here.

use crate::arch::registers::Registers;
use crate::arch::syndrome::Syndrome;
use crate::arch::world::HandlerWorld;

/// A reason to run the handler that is no access of the guest's.
#[derive(Clone, Copy)]
pub enum Summons {
    /// The guest has just named it.
    Start,
    /// The host says that a device may have finished something.
    Poll,
}

/// What a vCPU knows of its VM's handler.
pub struct Handler {
    /// How it is entered.
    pub world: HandlerWorld,
    /// What it must serve before the guest runs again.
    pub summons: Option<Summons>,
    /// Present while it runs.
    pub interrupted: Option<Interrupted>,
    /// The guest's registers meanwhile.
    pub guests_registers: Registers,
    /// Its stack pointer, from one trap to the next.
    pub stack: u64,
}

/// The guest, while the handler has its vCPU.
pub struct Interrupted {
    /// The load or store that waits for the handler, if the event is one.
    pub access: Option<Access>,
}

/// A plain load or store outside RAM.
#[derive(Clone, Copy)]
pub struct Access {
    /// Its guest address.
    pub address: u64,
    /// What else the CPU has told of it.
    pub syndrome: Syndrome,
}

impl Handler {
    /// A handler that has nothing to do yet.
    pub fn new(world: HandlerWorld) -> Self {
        Self {
            world,
            summons: None,
            interrupted: None,
            guests_registers: Registers::default(),
            stack: 0,
        }
    }
}
