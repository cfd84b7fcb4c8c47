// SPDX-License-Identifier: GPL-2.0-only
//! Boots Rcore on the model, and plays the host. It enters Rcore only where the vectors do.
//!
//! ```ignore
//! let rig = Rig::new();
//! let vm = rig.launch(0);
//! rig.donate(vm, DATA, FRAME, PAGE).unwrap();
//! rig.guest_write(vm.vcpu(0), DATA, SECRET).unwrap();
//! assert_eq!(rig.on(1).read(FRAME), Err(Aborted));
//! ```

mod board;
mod checks;
mod host;
mod its;
mod links;
mod movable;
mod ordinary;
mod pci;
mod run;
mod sharing;
mod signed;
mod smmu;
mod vm;

use std::sync::{Arc, Mutex};

pub use board::*;
pub use checks::*;
pub use host::*;
pub use its::*;
pub use krustvm::hardware::{Access, Defect, Dma, Event, Fault, Op, Violation, interleave};
pub use krustvm::{Error, abi};
pub use links::*;
pub use movable::*;
pub use ordinary::*;
pub use pci::*;
pub use run::*;
pub use sharing::*;
pub use signed::*;
pub use smmu::*;
pub use vm::*;

use krustvm::arch::address::Frames;
use krustvm::arch::registers::Registers;
use krustvm::hardware::Machine;
use krustvm::regions::Area;
use krustvm::state::Local;
use krustvm::sync::{Held, level};

pub const PAGE: u64 = 1 << 12;
pub const MIB: u64 = 1 << 20;
pub const BLOCK: u64 = 2 * MIB;
pub const GIB: u64 = 1 << 30;

/// What a guest hides.
pub const SECRET: u64 = 0x5ec2_e75e_c2e7_5ec2;
/// What the host tries to slip into a guest.
pub const PLANTED: u64 = 0x0bad_c0de_0bad_c0de;

/// What the image and the stacks would take of the area.
const IMAGE_SIZE: u64 = 16 * PAGE;

/// A machine under Rcore, as the host on one of its CPUs sees it.
#[derive(Clone)]
pub struct Rig {
    pub board: Arc<Board>,
    pub cpu: usize,
    locals: Arc<[Mutex<Local>]>,
    /// The host's registers after each trap, while those are recorded.
    traps: Arc<Mutex<Option<Vec<Registers>>>>,
    /// It owns the memory that `locals` point into, so it is dropped last.
    pub machine: Arc<Machine>,
}

impl Rig {
    /// CPU 0 of [`Board::small`].
    pub fn new() -> Self {
        Board::small().boot()
    }

    /// Hands `board` over to Rcore, described by `info`.
    pub fn boot(board: &Board, info: &abi::BootInfo) -> Result<Self, Error> {
        let rig = Self::join(board, info)?;
        rig.call(abi::CALL_CONFINE, &[])?;
        Ok(rig)
    }

    /// The same, but for the last step.
    pub fn join(board: &Board, info: &abi::BootInfo) -> Result<Self, Error> {
        let machine = Machine::new(board.config.clone());
        board.start_gic(&machine);
        let place = &board.config.area;
        let whole = Frames::new(place.start, place.end - place.start).unwrap();
        let free = whole.starting_at(place.start + IMAGE_SIZE).unwrap();
        // SAFETY: the machine has just allocated these frames, and outlives every use of them.
        let area = unsafe { Area::new(whole, free) };
        let core = machine
            .at_el2(0, || krustvm::boot::build(info, area))
            .unwrap()?;
        let join = |cpu| {
            machine.processor(cpu, |processor| processor.live.system.vbar = HOST_VECTORS);
            // SAFETY: each CPU joins once, with its own index.
            let join = || unsafe { Local::join(core, cpu) };
            Mutex::new(machine.at_el2(cpu, join).unwrap())
        };
        let locals = (0..board.config.mpidrs.len().min(Machine::RUNNING_CPUS))
            .map(join)
            .collect();
        Ok(Self {
            board: Arc::new(board.clone()),
            cpu: 0,
            locals,
            traps: Arc::default(),
            machine,
        })
    }

    /// The same machine, from another CPU.
    pub fn on(&self, cpu: usize) -> Self {
        Self {
            cpu,
            ..self.clone()
        }
    }

    /// Returns `None` if the CPU lost power.
    fn at_el2<T>(&self, code: impl FnOnce(&mut Local, Held<level::Nothing>) -> T) -> Option<T> {
        let mut local = self.locals[self.cpu]
            .try_lock()
            .expect("this CPU is at EL2 already");
        // SAFETY: this CPU was not at EL2, so it holds no lock.
        let held = unsafe { Held::at_entry() };
        self.machine.at_el2(self.cpu, || code(&mut local, held))
    }
}
