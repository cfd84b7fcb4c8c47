// SPDX-License-Identifier: GPL-2.0-only
//! A grant or a revocation of more pages than one stay at EL2 should take.
//!
//! Each stay takes one part, and returns to the guest's `HVC`, so the host's interrupts and the
//! guest's come in between. Every part is checked before the first one changes. So a call still
//! changes all of its pages or none, unless the guest's other calls change its verdict meanwhile.
//!
//! How far the call has come is in x0, and nowhere else. It thus follows the guest's thread to
//! another vCPU, or into a saved state. Rcore need not believe it, since a part changes only as a
//! short call for the same pages would.

use super::status::Ending;
use crate::arch::address::{GuestPages, PAGE_SIZE};
use crate::arch::{bits, field, to_field};
use crate::guest::running::Guest;
use crate::lifecycle::sharing;
use crate::memory::{Grant, GrantError, Part};
use crate::{Error, abi, invariant};

// The fields of x0. Saved states hold them, so they cannot change.
const FUNCTION: u64 = bits(31, 0);
const STAGE: u64 = bits(35, 32);
const PART: u64 = bits(39, 36);
const OPENED: u64 = bits(55, 40);
const _: () = assert!(abi::GRANT_BYTES / abi::GRANT_PART_BYTES <= field(PART, PART));
const _: () = assert!(abi::GRANT_BYTES / PAGE_SIZE < field(OPENED, OPENED));

// What `STAGE` holds.
const CHECKING: u64 = 0;
const CHANGING: u64 = 1;
const UNDOING: u64 = 2;

/// How far a call has come.
#[derive(Clone, Copy)]
struct Place {
    stage: u64,
    /// The number of the part that is next.
    part: u64,
    /// While a grant is checked: how many private frames its earlier parts would open.
    opened: u64,
}

impl Place {
    fn at(stage: u64, part: u64) -> Self {
        Self {
            stage,
            part,
            opened: 0,
        }
    }

    fn decode(x0: u64) -> Self {
        // In a new call, the upper half may hold anything.
        if x0 & abi::UNDER_WAY == 0 {
            return Self::at(CHECKING, 0);
        }
        Self {
            stage: field(x0, STAGE),
            part: field(x0, PART),
            opened: field(x0, OPENED),
        }
    }

    fn encode(self) -> u64 {
        to_field(self.stage, STAGE) | to_field(self.part, PART) | to_field(self.opened, OPENED)
    }

    /// What follows the check of `part`.
    fn after_check(part: Part, opened: u64) -> Self {
        part.next().map_or(Self::at(CHANGING, 0), |next| Self {
            opened,
            ..Self::at(CHECKING, next)
        })
    }
}

/// Whether a call for `ranges` has more than one part.
#[inline(always)]
pub fn is_long(ranges: &[GuestPages]) -> bool {
    Part { ranges, number: 0 }.next().is_some()
}

/// Takes the next step of a grant.
#[inline(never)]
pub fn grant(guest: &mut Guest, ranges: &[GuestPages], kind: Grant) -> Result<Ending, GrantError> {
    let place = Place::decode(guest.registers().get(0));
    let number = place.part;
    let part = Part { ranges, number };
    let undo_earlier = number.checked_sub(1).map(|part| Place::at(UNDOING, part));
    let (core, held, vm) = (guest.core, &mut *guest.held, guest.handle);
    let next = match place.stage {
        CHECKING => {
            let opened = sharing::check_grant(core, held, vm, part, kind, place.opened)?;
            Some(Place::after_check(part, opened))
        }
        CHANGING => match with_pieces(part, |all| sharing::grant(core, held, vm, all, kind)) {
            Ok(_complete) => part.next().map(|next| Place::at(CHANGING, next)),
            // Another call has taken the room under a limit since the check.
            Err(GrantError::Refused(_)) if undo_earlier.is_some() => undo_earlier,
            Err(error) => return Err(error),
        },
        UNDOING => match with_pieces(part, |all| sharing::revoke(core, held, vm, all, kind)) {
            Err(GrantError::NeedsFrames(pages)) => return Err(GrantError::NeedsFrames(pages)),
            _ if undo_earlier.is_none() => return Err(Error::Busy.into()),
            // Even if the guest has revoked some of this part itself, the earlier ones must close.
            _ => undo_earlier,
        },
        _ => return Err(Error::BadArgument.into()),
    };
    Ok(go_on(guest, next))
}

/// Takes the next step of a revocation. If the guest revokes the same grant a second time meanwhile,
/// this stops there, and opens nothing again.
#[inline(never)]
pub fn revoke(guest: &mut Guest, ranges: &[GuestPages], kind: Grant) -> Result<Ending, GrantError> {
    let place = Place::decode(guest.registers().get(0));
    let number = place.part;
    let part = Part { ranges, number };
    let (core, held, vm) = (guest.core, &mut *guest.held, guest.handle);
    let next = match place.stage {
        CHECKING => {
            sharing::check_revocation(core, held, vm, part, kind)?;
            Some(Place::after_check(part, 0))
        }
        CHANGING => {
            with_pieces(part, |all| sharing::revoke(core, held, vm, all, kind))?;
            part.next().map(|next| Place::at(CHANGING, next))
        }
        _ => return Err(Error::BadArgument.into()),
    };
    Ok(go_on(guest, next))
}

/// Has `action` take `part` as the ranges of a short call.
fn with_pieces<T>(part: Part, action: impl FnOnce(&[GuestPages]) -> T) -> T {
    let mut room = [GuestPages::FIRST; abi::MAX_GRANT_RANGES];
    let mut count = 0usize;
    for (slot, (_, piece)) in room.iter_mut().zip(part.pieces()) {
        *slot = piece;
        count = count.wrapping_add(1);
    }
    action(invariant(room.get(..count)))
}

fn go_on(guest: &mut Guest, next: Option<Place>) -> Ending {
    let Some(place) = next else {
        return Ending::Done;
    };
    let registers = guest.registers();
    registers.reply([registers.get(0) & FUNCTION | abi::UNDER_WAY | place.encode()]);
    registers.repeat_call();
    Ending::Again
}
