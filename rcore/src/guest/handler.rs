// SPDX-License-Identifier: GPL-2.0-only
//! Runs a VM's handler, which stands between the guest and its devices.
//!
//! A handler is code of the VM's own, such as the paravisor. Rcore gives it no right that the guest
//! lacks: it runs at EL1 on the VM's table, and its traps are answered as the guest's are. What it
//! gains is the first look at each of the guest's accesses outside RAM, before the host hears of it.
//!
//! The host can have the handler poll, and can delay it. It cannot skip it, end it early, or see
//! that it runs, except by the exits that it causes.

use super::exit::Exit;
use super::running::Guest;
use super::{abort, trap};
use crate::arch::pstate::{self, Pstate};
use crate::arch::smccc::{self, SUCCESS};
use crate::arch::syndrome::{Trap, esr};
use crate::hardware::{Bank, copy_in_pairs};
use crate::vm::{Access, Interrupted, Pending, Summons};
use crate::{abi, invariant, traps};

const RETURN: u32 = abi::HANDLER_RETURN as u32;
const NOTE: u32 = abi::HANDLER_NOTE as u32;
const GRANTED: u32 = abi::HANDLER_GRANTED as u32;

/// Has the handler poll before the guest next runs. If it is serving an event now, it may be past
/// the point at which it would have noticed, so it polls after that.
pub fn summon_to_poll(guest: &mut Guest) {
    if let Some(handler) = &mut guest.online.handler {
        handler.summons.get_or_insert(Summons::Poll);
    }
}

/// Turns the guest's `exit` into an event, if it is for an access. Says whether it was.
#[inline(always)]
pub fn intercept(guest: &mut Guest, exit: Exit) -> bool {
    let (Exit::MmioRead { address, .. } | Exit::MmioWrite { address, .. }) = exit else {
        return false;
    };
    begin_access(guest, address);
    true
}

#[inline(never)]
fn begin_access(guest: &mut Guest, address: u64) {
    let Some(Pending::Mmio(syndrome)) = guest.online.pending.take() else {
        crate::broken_invariant();
    };
    let size = syndrome.access_size();
    let event = if syndrome.has(esr::WNR) {
        let data = guest.registers().stored(&syndrome);
        [abi::EVENT_WRITE, address, size, data]
    } else {
        [abi::EVENT_READ, address, size, 0]
    };
    begin(guest, event, Some(Access { address, syndrome }));
}

/// Whether the handler is serving an event, or has been summoned to one.
#[inline(always)]
pub fn has_work(guest: &Guest) -> bool {
    let handler = guest.online.handler.as_ref();
    handler.is_some_and(|handler| handler.interrupted.is_some() || handler.summons.is_some())
}

/// Runs the handler for as long as it has work. Gives `None` when it is the guest's turn.
#[inline(never)]
pub fn run(guest: &mut Guest) -> Option<Exit> {
    loop {
        let handler = guest.online.handler.as_mut()?;
        if handler.interrupted.is_none() {
            let event = match handler.summons.take()? {
                Summons::Start => abi::EVENT_START,
                Summons::Poll => abi::EVENT_POLL,
            };
            begin(guest, [event, 0, 0, 0], None);
        }
        let trap = enter(guest);
        if let Some(exit) = answer(guest, trap) {
            return Some(exit);
        }
    }
}

/// Sets the guest aside, and points the vCPU at the handler's first vector.
#[inline(always)]
fn begin(guest: &mut Guest, [event, address, size, data]: [u64; 4], access: Option<Access>) {
    let handler = invariant(guest.online.handler.as_mut());
    let registers = &mut guest.state.registers;
    copy_in_pairs(&mut handler.guests_registers, registers);
    handler.interrupted = Some(Interrupted { access });
    registers.reply([event, address, size, data, guest.id.index() as u64]);
    registers.pc = handler.world.vectors;
    registers.pstate = Pstate::at_el1(pstate::DAIF);
}

#[inline(always)]
fn enter(guest: &mut Guest) -> Trap {
    let handler = invariant(guest.online.handler.as_mut());
    let pstate = guest.state.registers.pstate;
    guest.loaded.enter_handler(
        Bank::private(guest.state),
        pstate,
        &handler.world,
        traps::HCR_HANDLER,
        &mut handler.stack,
    )
}

#[inline(always)]
fn answer(guest: &mut Guest, trap: Trap) -> Option<Exit> {
    let is_call = matches!(trap, Trap::Synchronous(syndrome) if syndrome.is_standard_call());
    let [x0, x1, x2, ..] = guest.registers().x;
    match smccc::function(x0) {
        RETURN if is_call => finish(guest, x1, x2),
        NOTE if is_call => {
            guest.reply([SUCCESS]);
            Some(Exit::Note {
                kind: x1,
                detail: x2,
            })
        }
        GRANTED if is_call => {
            count_granted(guest);
            None
        }
        _ => answer_as_for_guest(guest, trap),
    }
}

#[inline(never)]
fn answer_as_for_guest(guest: &mut Guest, trap: Trap) -> Option<Exit> {
    trap::answer(guest, trap)
}

/// `RETURN`: gives the vCPU back to the guest, whose access is done or else goes to the host.
#[inline(always)]
fn finish(guest: &mut Guest, flags: u64, data: u64) -> Option<Exit> {
    let handler = invariant(guest.online.handler.as_mut());
    let Interrupted { access } = invariant(handler.interrupted.take());
    copy_in_pairs(&mut guest.state.registers, &handler.guests_registers);
    if flags & abi::RETURN_RETIRE != 0 {
        guest.online.handler = None;
    }

    let Access { address, syndrome } = access?;
    if flags & abi::RETURN_PASS != 0 {
        return Some(abort::mmio(guest, &syndrome, address));
    }
    guest.registers().complete_memory_access(&syndrome, data);
    None
}

/// `GRANTED`: from this, a handler can tell whether its guest makes grants of its own.
#[inline(never)]
fn count_granted(guest: &mut Guest) {
    let slot = invariant(guest.core.slots.vm(guest.handle.id()).ok());
    let mut slot = slot.lock(guest.held);
    let vm = invariant(slot.protected(guest.handle).ok());
    let answer = [SUCCESS, vm.memory.granted(), vm.has_asked_for_info.into()];
    guest.state.registers.reply(answer);
}
