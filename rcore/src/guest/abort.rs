// SPDX-License-Identifier: GPL-2.0-only
//! A guest's stage 2 aborts.
//!
//! Inside RAM, the host learns the page and nothing else. Only a plain load or store outside RAM
//! becomes MMIO, so the host can never supply an instruction, a page table or a word of RAM. No
//! syndrome shows an unaligned access that began in RAM, so a guest maps all else as Device memory.
//!
//! In a window that the VM has opened, any other load or store asks the host for a frame instead.
//! No instruction comes from such a frame, but a page table that the guest has put there does.

use super::bars;
use super::exit::Exit;
use super::running::Guest;
use crate::arch::address::{GuestPages, PAGE_SIZE};
use crate::arch::syndrome::{Syndrome, class, esr};
use crate::lifecycle::windows;
use crate::vm::Pending;

#[inline(always)]
pub fn handle(guest: &mut Guest, abort: &Syndrome) -> Option<Exit> {
    match abort.unmapped_address() {
        Some(address) => handle_at(guest, abort, address),
        None => handle_forbidden(guest, abort),
    }
}

#[inline(always)]
fn handle_at(guest: &mut Guest, abort: &Syndrome, address: u64) -> Option<Exit> {
    let Ok(page) = GuestPages::containing(address) else {
        return refuse(guest, abort);
    };
    if guest.online.ram.contain(page) {
        return Some(Exit::Fault(page));
    }
    // The host never hears of an access where a service's clients' pages go.
    let clients_area = guest.online.linked.and_then(|linked| linked.area);
    if clients_area.is_some_and(|area| area.contains(page)) {
        return refuse(guest, abort);
    }
    if bars::absorb(guest, abort, page) {
        return None;
    }

    let is_data_access = abort.class() == class::DATA_ABORT && !abort.has(esr::S1PTW);
    // Rcore completes no instruction of a 32-bit process. In a window, the CPU runs it again.
    let can_complete = is_data_access && !guest.registers().pstate.in_aarch32();
    if can_complete && abort.has(esr::CM) {
        // Whatever is cached for an address outside RAM is the host's to maintain.
        guest.registers().skip_instruction();
        None
    } else if can_complete && is_plain(abort, address) {
        Some(mmio(guest, abort, address))
    } else if is_data_access {
        ask_for_window(guest, abort, page)
    } else {
        refuse(guest, abort)
    }
}

/// An access that the table has a page for, and forbids. Only a window has such pages, and a store
/// to one is how flash takes its commands.
#[cold]
fn handle_forbidden(guest: &mut Guest, abort: &Syndrome) -> Option<Exit> {
    // The CPU does not give the address. It follows from the guest's stage 1, which a handler lacks.
    if !abort.lacks_address() || abort.class() != class::DATA_ABORT || guest.is_in_handler() {
        return refuse(guest, abort);
    }
    // If the guest's own table has changed meanwhile, the instruction will fault anew.
    let start = guest.loaded.translate(abort.far)?;
    let page = GuestPages::containing(start).ok();
    if page.is_some_and(|page| is_in_window(guest, page)) {
        handle_at(guest, abort, start | (abort.far % PAGE_SIZE))
    } else if guest.online.ram.hold(start) {
        refuse(guest, abort)
    } else {
        // Another vCPU has closed the window since the fault, so the store will now be MMIO.
        None
    }
}

#[cold]
fn ask_for_window(guest: &mut Guest, abort: &Syndrome, page: GuestPages) -> Option<Exit> {
    if !is_in_window(guest, page) {
        return refuse(guest, abort);
    }
    guest.online.pending = Some(Pending::Window(*abort));
    Some(Exit::Window {
        page,
        is_write: abort.has(esr::WNR),
    })
}

fn is_in_window(guest: &mut Guest, page: GuestPages) -> bool {
    windows::holds(guest.core, guest.held, guest.handle, page)
}

fn refuse(guest: &mut Guest, abort: &Syndrome) -> Option<Exit> {
    guest.inject_external_abort(abort);
    None
}

/// Asks the host to serve a plain access to `address`.
pub fn mmio(guest: &mut Guest, access: &Syndrome, address: u64) -> Exit {
    guest.online.pending = Some(Pending::Mmio(*access));
    let size = access.access_size();
    if access.has(esr::WNR) {
        Exit::MmioWrite {
            address,
            size,
            data: guest.registers().stored(access),
        }
    } else {
        Exit::MmioRead { address, size }
    }
}

/// Whether the syndrome describes the access, and it ends in the page that it starts in. The next
/// page may be RAM.
fn is_plain(access: &Syndrome, address: u64) -> bool {
    let last = address.wrapping_add(access.access_size()).wrapping_sub(1);
    access.has(esr::ISV) && last / PAGE_SIZE == address / PAGE_SIZE
}
