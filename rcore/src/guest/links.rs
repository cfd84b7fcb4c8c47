// SPDX-License-Identifier: GPL-2.0-only
//! The run of a vCPU whose VM can have links.
//!
//! A ring reaches a running vCPU without the host. If the VM has a handler, the ringing CPU makes a
//! PPI pending on the listener's, and Rcore takes that back there and has the handler poll. The
//! handler can then raise an interrupt in its guest, in a list register that the host has left empty.
//! A VM without a handler asks for its news when it likes.

use super::alerts::{LR_PENDING, set_kick};
use super::exit::Exit;
use super::handler;
use super::running::Guest;
use crate::invariant;
use crate::vm::Linked;

/// Calls `run` until the host has something to do. `cpu` is this CPU's number.
#[inline(never)]
pub fn attend(guest: &mut Guest, cpu: usize, run: fn(&mut Guest) -> Exit) -> Exit {
    let core = guest.core;
    let bell = core.bells.of(guest.handle.id());
    let hosts_controls = load_interrupt(guest);
    if bell.arrive(guest.id, cpu, guest.online.handler.is_some()) {
        handler::summon_to_poll(guest);
    }
    let exit = loop {
        let exit = run(guest);
        if !matches!(exit, Exit::Interrupt) || !bell.take_kick(cpu) {
            break exit;
        }
        // If the host has an interrupt too, that comes again at once.
        set_kick(guest, cpu, false);
        handler::summon_to_poll(guest);
    };
    let has_news = bell.leave(guest.id, cpu);
    let has_interrupt = unload_interrupt(guest, hosts_controls);
    match exit {
        // The host knows of neither, and would let the vCPU sleep.
        Exit::Wfi if has_news || has_interrupt => Exit::Interrupt,
        _ => exit,
    }
}

fn linked<'a>(guest: &'a mut Guest) -> &'a mut Linked {
    invariant(guest.online.linked.as_mut())
}

/// If the host has filled every list register, the interrupt waits for a later run.
fn load_interrupt(guest: &mut Guest) -> Option<u64> {
    let hosts_controls = guest.loaded.borrow_last_list_register();
    linked(guest).has_list_register = hosts_controls.is_some();
    if hosts_controls.is_some() {
        let interrupt = linked(guest).interrupt;
        guest.loaded.set_last_list_register(interrupt);
    }
    hosts_controls
}

/// Says whether the guest has yet to take it. Once it has, its own priorities hold all that is left.
fn unload_interrupt(guest: &mut Guest, hosts_controls: Option<u64>) -> bool {
    if let Some(hosts_controls) = hosts_controls {
        let register = guest.loaded.return_last_list_register(hosts_controls);
        if register & LR_PENDING == 0 {
            linked(guest).interrupt = 0;
        }
    }
    linked(guest).interrupt != 0
}
