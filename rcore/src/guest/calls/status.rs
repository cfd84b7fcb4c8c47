// SPDX-License-Identifier: GPL-2.0-only
//! Tells a guest how one of KrustVM's own calls has ended.
//!
//! Each call gives a `Result`, so that it can check its arguments with `?`. These turn that into
//! registers in one place. They are not inlined, so that the quick calls do not pay for the stack
//! frames of the slow ones.

use crate::Error;
use crate::arch::smccc::{INVALID_PARAMETER, SUCCESS};
use crate::guest::exit::Exit;
use crate::guest::running::Guest;

/// How a valid call ends.
pub enum Ending {
    /// It has succeeded. Its function has set any results, from x2 on.
    Done,
    /// It has taken a step. Its function has left the registers so that it takes the next.
    Again,
    /// It needs the host first. Its function has left the registers as they must then be.
    Exit(Exit),
}

/// Runs a call that gives its status in x0, and changes no other register.
#[inline(never)]
pub fn alone(
    guest: &mut Guest,
    call: impl FnOnce(&mut Guest) -> Result<Ending, Error>,
) -> Option<Exit> {
    match call(guest) {
        Ok(Ending::Done) => guest.reply([SUCCESS]),
        Ok(Ending::Again) => {}
        Ok(Ending::Exit(exit)) => return Some(exit),
        Err(_) => guest.reply([INVALID_PARAMETER]),
    }
    None
}

/// Runs a call that also gives 0, or the reason for a refusal, in x1.
#[inline(never)]
pub fn with_reason(
    guest: &mut Guest,
    call: impl FnOnce(&mut Guest) -> Result<Ending, Error>,
) -> Option<Exit> {
    match call(guest) {
        Ok(Ending::Done) => guest.reply([SUCCESS, 0]),
        Ok(Ending::Again) => {}
        Ok(Ending::Exit(exit)) => return Some(exit),
        Err(error) => guest.reply([INVALID_PARAMETER, error as u64]),
    }
    None
}
