// SPDX-License-Identifier: GPL-2.0-only
//! A guest's calls about its memory: KrustVM's own, and those of mainline's protected guests.
//!
//! They differ only in how they name their pages. Each decodes its registers here into checked
//! ranges, and `lifecycle::sharing` does the rest for all of them.

use super::long_grant;
use super::status::Ending;
use crate::arch::address::{GuestPages, PAGE_SIZE};
use crate::arch::registers::Registers;
use crate::arch::smccc::INVALID_PARAMETER;
use crate::guest::exit::Exit;
use crate::guest::running::Guest;
use crate::lifecycle::sharing;
use crate::memory::{Grant, GrantError};
use crate::vm::Pending;
use crate::{Error, abi, require};

/// `GRANT_MEM`.
pub fn grant_bytes(guest: &mut Guest) -> Result<Ending, Error> {
    match covered_pages(guest.registers())? {
        Some(pages) => grant(guest, &[pages], Grant::ReadWrite),
        None => Ok(Ending::Done),
    }
}

/// `REVOKE_MEM`.
pub fn revoke_bytes(guest: &mut Guest) -> Result<Ending, Error> {
    match covered_pages(guest.registers())? {
        Some(pages) => revoke(guest, &[pages], Grant::ReadWrite),
        None => Ok(Ending::Done),
    }
}

/// `GRANT`.
pub fn grant_batch(guest: &mut Guest) -> Result<Ending, Error> {
    with_batch(guest, grant)
}

/// `REVOKE`.
pub fn revoke_batch(guest: &mut Guest) -> Result<Ending, Error> {
    with_batch(guest, revoke)
}

/// `RELINQUISH`.
pub fn relinquish_range(guest: &mut Guest) -> Result<Ending, Error> {
    let [_, address, size, ..] = guest.registers().x;
    relinquish(guest, GuestPages::new(address, size)?)
}

/// Mainline's `MEM_SHARE`.
pub fn share_page(guest: &mut Guest) -> Result<Ending, Error> {
    let page = one_page(guest.registers())?;
    grant(guest, &[page], Grant::Shared)
}

/// Mainline's `MEM_UNSHARE`.
pub fn unshare_page(guest: &mut Guest) -> Result<Ending, Error> {
    let page = one_page(guest.registers())?;
    revoke(guest, &[page], Grant::Shared)
}

/// Mainline's `MEM_RELINQUISH`.
pub fn relinquish_page(guest: &mut Guest) -> Result<Ending, Error> {
    let page = one_page(guest.registers())?;
    relinquish(guest, page)
}

fn grant(guest: &mut Guest, ranges: &[GuestPages], kind: Grant) -> Result<Ending, Error> {
    let outcome = if long_grant::is_long(ranges) {
        long_grant::grant(guest, ranges, kind)
    } else {
        let complete = sharing::grant(guest.core, guest.held, guest.handle, ranges, kind);
        complete.map(|_| Ending::Done)
    };
    end(guest, outcome)
}

fn revoke(guest: &mut Guest, ranges: &[GuestPages], kind: Grant) -> Result<Ending, Error> {
    let outcome = if long_grant::is_long(ranges) {
        long_grant::revoke(guest, ranges, kind)
    } else {
        let complete = sharing::revoke(guest.core, guest.held, guest.handle, ranges, kind);
        complete.map(|_| Ending::Done)
    };
    end(guest, outcome)
}

fn end(guest: &mut Guest, outcome: Result<Ending, GrantError>) -> Result<Ending, Error> {
    match outcome {
        Ok(ending) => Ok(ending),
        Err(GrantError::Refused(error)) => Err(error),
        Err(GrantError::NeedsFrames(pages)) => {
            guest.registers().repeat_call();
            Ok(Ending::Exit(Exit::Fault(pages)))
        }
    }
}

fn relinquish(guest: &mut Guest, pages: GuestPages) -> Result<Ending, Error> {
    sharing::check_relinquish(guest.core, guest.held, guest.handle, pages)?;
    // This result stands unless the host takes every page.
    guest.reply([INVALID_PARAMETER, Error::Busy as u64]);
    guest.online.pending = Some(Pending::Relinquish(Some(pages)));
    Ok(Ending::Exit(Exit::Relinquish(pages)))
}

/// The pages that hold the x2 bytes at x1, if there are any.
fn covered_pages(registers: &Registers) -> Result<Option<GuestPages>, Error> {
    let [_, address, size, ..] = registers.x;
    if size == 0 {
        return Ok(None);
    }
    // The limit is on bytes, so that it holds at any alignment.
    require(size <= abi::GRANT_BYTES, Error::TooLarge)?;
    GuestPages::covering(address, size).map(Some)
}

/// The page at x1. Mainline reserves x2 and x3.
fn one_page(registers: &Registers) -> Result<GuestPages, Error> {
    let [_, address, x2, x3, ..] = registers.x;
    require(x2 == 0 && x3 == 0, Error::BadArgument)?;
    GuestPages::new(address, PAGE_SIZE)
}

/// Decodes the arguments of `GRANT` or `REVOKE`, and has `step` do the rest.
#[inline(always)]
fn with_batch(
    guest: &mut Guest,
    step: impl FnOnce(&mut Guest, &[GuestPages], Grant) -> Result<Ending, Error>,
) -> Result<Ending, Error> {
    let [_, flags, count, words @ ..] = &guest.state.registers.x;
    let kind = match *flags {
        0 => Grant::ReadWrite,
        abi::GRANT_READ_ONLY => Grant::ReadOnly,
        _ => return Err(Error::BadArgument),
    };
    let mut room = [GuestPages::FIRST; abi::MAX_GRANT_RANGES];
    let ranges = room.get_mut(..*count as usize).ok_or(Error::TooLarge)?;
    let mut bytes = 0u64;
    for (range, word) in ranges.iter_mut().zip(words) {
        let pages = (word & abi::RANGE_MORE_PAGES).wrapping_add(1);
        let address = word & !abi::RANGE_MORE_PAGES;
        *range = GuestPages::new(address, pages.wrapping_mul(PAGE_SIZE))?;
        bytes = bytes.saturating_add(range.size());
    }
    require(bytes <= abi::GRANT_BYTES, Error::TooLarge)?;
    step(guest, ranges, kind)
}
