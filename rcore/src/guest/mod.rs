// SPDX-License-Identifier: GPL-2.0-only
//! Runs a protected vCPU, and answers its traps and its calls.
//!
//! Rcore handles in place all that it can. For the rest, the host gets an `Exit`, which is the least
//! that it needs, and may answer the one access that is open. So no register of the guest's ever
//! lies on the run page, and the host cannot steer the guest by what it answers.

mod abort;
#[cfg(feature = "links")]
mod alerts;
#[cfg_attr(not(feature = "assign"), path = "../absent/bars.rs")]
mod bars;
mod calls;
mod debug;
mod exit;
mod handler;
pub mod id_registers;
#[cfg_attr(not(feature = "links"), path = "../absent/linked_run.rs")]
mod links;
mod running;
mod set_way;
mod sysreg;
mod trap;

use crate::arch::world::{GuestKind, GuestWorld};
use crate::hardware::Bank;
use crate::ids::{VcpuId, VcpuSlot, VmHandle};
use crate::run::Run;
use crate::run::entry::{Allowed, Entry};
use crate::state::{Core, Local};
use crate::sync::{Held, level};
use crate::vm::{Phase, Power, Vcpu, VcpuContext};
use crate::{Error, abi, invariant, require, traps};
use exit::Exit;
use running::Guest;

const ALLOWED: Allowed = Allowed {
    flags: abi::ENTRY_TRAP_WFI
        | abi::ENTRY_TRAP_WFE
        | abi::ENTRY_IRQ
        | abi::ENTRY_FIQ
        | abi::ENTRY_POLL,
    gic_traps: 0,
};

/// Runs the vCPU in `slot`, whose `context` is locked, until the host has something to do.
#[inline(always)]
pub fn run(
    local: &mut Local,
    held: &mut Held<level::Vcpu>,
    slot: VcpuSlot,
    vm: VmHandle,
    id: VcpuId,
    context: &mut VcpuContext,
) -> Result<(), Error> {
    let core = local.core;
    let (page, cpu) = (local.run_page, local.index());
    let entry = Entry::read(local, ALLOWED)?;
    if context.online.is_none() {
        start_if_asked(core, held, slot, vm, context)?;
    }
    let VcpuContext {
        online: Some(online),
        state,
        clock,
        ..
    } = &mut *context
    else {
        Exit::CpuOff.write(page, 0);
        return Ok(());
    };
    let counter_offset = match clock.offset() {
        Some(offset) => offset,
        None => {
            let mut vm_slot = core.slots.vm(vm.id())?.lock(held);
            let vm = vm_slot.protected(vm)?;
            // Each vCPU's first run comes here.
            require(vm.phase() != Phase::Resuming, Error::WrongState)?;
            clock.follow(&vm.clock)
        }
    };

    let extensions = online.extensions;
    let mut traps = traps::for_guest(
        local.cpu.host_traps(),
        &core.platform,
        extensions,
        id.mpidr(),
    );
    traps.hcr |= traps::hcr_for_entry(&core.platform, entry.flags);
    let world = GuestWorld {
        stage2: online.stage2,
        traps,
        extensions,
        kind: GuestKind::Protected { counter_offset },
    };
    let mut run = Run::load(local, vm.id(), slot, &world, Bank::private(state));
    let mut guest = Guest {
        core,
        held,
        loaded: &mut run.loaded,
        handle: vm,
        id,
        online,
        state,
    };
    guest.finish_access(entry.answer);
    // The host cannot tell whether the vCPU was entered, so it would not ask again.
    if entry.flags & abi::ENTRY_POLL != 0 {
        handler::summon_to_poll(&mut guest);
    }
    let exit = if run.may_enter {
        run_to_exit(&mut guest, cpu)
    } else {
        Exit::Interrupt
    };
    clock.note_exit(counter_offset);
    run.loaded.save_fp(&mut state.fp);
    run.unload(Bank::private(state));

    exit.write(page, state.gic.vmcr);
    match exit {
        Exit::CpuOff => {
            context.online = None;
            *vcpu(core, slot).power.lock(held) = Power::Off;
        }
        // Its power state stays `On`, so that nothing can start it again.
        Exit::SystemOff | Exit::SystemReset | Exit::SError | Exit::Refusal(_) => {
            context.online = None
        }
        _ => {}
    }
    Ok(())
}

fn vcpu(core: &Core, slot: VcpuSlot) -> &Vcpu {
    invariant(core.slots.vcpus.get(slot).ok())
}

/// Resets a vCPU that is off, if the launch or another vCPU has asked for it to start.
#[cold]
fn start_if_asked(
    core: &Core,
    held: &mut Held<level::Vcpu>,
    slot: VcpuSlot,
    vm: VmHandle,
    context: &mut VcpuContext,
) -> Result<(), Error> {
    let (mut vm_slot, mut held) = core.slots.vm(vm.id())?.lock_outer(held);
    let running = vm_slot.protected(vm)?.in_phase(Phase::Running)?;
    let mut power = vcpu(core, slot).power.lock(&mut held);
    if let Power::Starting(start) = *power {
        *power = Power::On;
        context.power_on(start, &running.memory, running.extensions, running.handler);
    }
    Ok(())
}

fn run_to_exit(guest: &mut Guest, cpu: usize) -> Exit {
    guest.load_fp_if_recently_used();
    debug::load_if_enabled(guest);
    let exit = if guest.online.linked.is_some() {
        links::attend(guest, cpu, run_with_handler)
    } else if guest.online.handler.is_none() {
        run_guest(guest)
    } else {
        run_with_handler(guest)
    };
    // An SError that the guest left behind would otherwise hit the host.
    match guest.loaded.take_serror() {
        Some(error) if !error.is_harmless_serror() => Exit::SError,
        _ => exit,
    }
}

/// This is a function of its own, so that a VM without a handler or a link pays for none of it.
#[inline(never)]
fn run_with_handler(guest: &mut Guest) -> Exit {
    loop {
        if handler::has_work(guest)
            && let Some(exit) = handler::run(guest)
        {
            return exit;
        }
        let exit = run_guest(guest);
        if guest.online.handler.is_none() || !handler::intercept(guest, exit) {
            return exit;
        }
    }
}

#[inline(always)]
fn run_guest(guest: &mut Guest) -> Exit {
    loop {
        let trap = guest.enter();
        if let Some(exit) = trap::answer(guest, trap) {
            return exit;
        }
    }
}
