// SPDX-License-Identifier: GPL-2.0-only
//! Runs an ordinary vCPU.
//!
//! All of its registers come from the run page and go back there, and every trap but a Spectre
//! work-around is the host's to serve. So it reaches none of the calls that a protected guest has.

use super::controls;
use crate::abi::{self, ExitReason};
use crate::arch::pstate::Pstate;
use crate::arch::smccc;
use crate::arch::state::Extensions;
use crate::arch::syndrome::{Syndrome, Trap};
use crate::arch::world::{GuestWorld, Interrupts, Stage2};
use crate::hardware::Loaded;
use crate::ids::{VcpuSlot, VmId};
use crate::platform::Platform;
use crate::regions::RunPage;
use crate::run::Run;
use crate::run::entry::{Allowed, Entry};
use crate::state::Local;
use crate::{Error, require, traps};

const ALLOWED: Allowed = Allowed {
    flags: abi::ENTRY_FP | abi::ENTRY_SVE | abi::ENTRY_KEYS | abi::ENTRY_TRAP_COUNTER,
    gic_traps: Interrupts::TRAPS,
};

/// Why the host gets the CPU back.
#[derive(Clone, Copy)]
struct Exit {
    reason: ExitReason,
    trap: abi::Trap,
}

impl Exit {
    const INTERRUPT: Self = Self {
        reason: ExitReason::Interrupt,
        trap: abi::Trap {
            esr: 0,
            far: 0,
            hpfar: 0,
            serror: 0,
        },
    };

    fn trap(syndrome: Syndrome) -> Self {
        let Syndrome { esr, far, hpfar } = syndrome;
        Self {
            reason: ExitReason::Trap,
            trap: abi::Trap {
                esr,
                far,
                hpfar,
                serror: 0,
            },
        }
    }

    /// The host needs the trap too, to have its instruction run again.
    fn overtaken_by(self, error: Syndrome) -> Self {
        Self {
            reason: ExitReason::Serror,
            trap: abi::Trap {
                serror: error.esr,
                ..self.trap
            },
        }
    }
}

/// Runs the vCPU in `slot`, on `stage2`, until the host has something to do.
#[inline(never)]
pub fn run(local: &mut Local, vm: VmId, slot: VcpuSlot, stage2: Stage2) -> Result<(), Error> {
    let platform = &local.core.platform;
    let page = local.run_page;
    let flags = Entry::read(local, ALLOWED)?.flags;
    let pstate = checked_pstate(page, platform).ok_or(Error::BadRunPage)?;
    let extensions = Extensions {
        keys: flags & abi::ENTRY_KEYS != 0,
        sve_bytes: 0,
    };
    require(
        platform.extensions.keys || !extensions.keys,
        Error::BadRunPage,
    )?;

    let asked = page.controls();
    let strictest = traps::for_guest(local.cpu.host_traps(), platform, extensions, asked.vmpidr);
    let world = GuestWorld {
        stage2,
        traps: controls::traps(strictest, &asked, flags),
        extensions,
        kind: controls::settings(&asked, flags),
    };
    let uses_gic = local.interrupts.needs_interface();
    let mut run = Run::load(local, vm, slot, &world, page.bank());
    let mut exit = Exit::INTERRUPT;
    if run.may_enter {
        exit = run_to_exit(&mut run.loaded, page, platform, pstate);
        if let Some(error) = run.loaded.take_serror() {
            exit = exit.overtaken_by(error);
        }
    }
    page.set_trap(exit.reason, &exit.trap);
    page.set_hcr(run.loaded.hcr());
    // Otherwise this run has not set the register, and its count may be a protected guest's.
    if uses_gic {
        page.set_gic_hcr(run.loaded.gic_hcr());
    }
    run.unload(page.bank());
    Ok(())
}

#[inline(always)]
fn checked_pstate(page: RunPage, platform: &Platform) -> Option<Pstate> {
    Pstate::new(page.pstate(), platform.has_aarch32())
}

#[inline(always)]
fn run_to_exit(
    loaded: &mut Loaded,
    page: RunPage,
    platform: &Platform,
    mut pstate: Pstate,
) -> Exit {
    loop {
        let syndrome = match loaded.enter(page.bank(), pstate) {
            Trap::Synchronous(syndrome) => syndrome,
            Trap::Interrupt => return Exit::INTERRUPT,
            Trap::SError(error) => return Exit::INTERRUPT.overtaken_by(error),
        };
        if syndrome.lacks_address() {
            return match loaded.translate(syndrome.far) {
                Some(address) => Exit::trap(syndrome.at_page(address)),
                // The guest's own table has changed meanwhile, so the instruction will fault anew.
                None => Exit::INTERRUPT,
            };
        }
        if !syndrome.is_standard_call() || !is_work_around(page.x0()) {
            return Exit::trap(syndrome);
        }
        // Coming here has done what the call asks for, and a guest makes it very often.
        page.set_x0(smccc::SUCCESS);
        match checked_pstate(page, platform) {
            Some(checked) => pstate = checked,
            None => return Exit::INTERRUPT,
        }
    }
}

/// The vector has answered the other two.
fn is_work_around(x0: u64) -> bool {
    x0 as u32 == smccc::ARCH_WORKAROUND_2
}
