// SPDX-License-Identifier: GPL-2.0-only
//! Grants and revocations: a guest opens its own frames to the host, and closes them again.
//!
//! A batch changes all of its pages or none. So the ledger first checks every record, and returns a
//! value from which nothing can fail. That value borrows the VM's memory, and a VM's records change
//! only through that, so the check stays true with no lock but that VM's.
//!
//! ```text
//! CheckedGrant       --clean_caches-->  CleanGrant     --open_to_host-->  Stale<Complete>
//! CheckedRevocation  --close_to_host--> Stale<Closed>  --clean_caches-->  Complete
//! ```

use super::grants::{Grant, Grants};
use super::guest::GuestMemory;
use super::ledger::{Complete, Ledger};
use super::reach::Reach;
use super::records::Record;
use super::stale::{Change, Stale};
use crate::arch::address::{Frames, GuestPages};
use crate::hardware::Cleaning;
use crate::{Error, invariant, require};

/// Why pages were not granted, or not revoked. None of them has changed.
pub enum GrantError {
    /// The call is invalid.
    Refused(Error),
    /// The first of these pages has no frame yet.
    NeedsFrames(GuestPages),
}

impl From<Error> for GrantError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

/// The pages of one call, all of which have frames with records. A page may come more than once.
struct Batch<'a> {
    memory: &'a mut GuestMemory,
    ranges: &'a [GuestPages],
    kind: Grant,
}

/// A grant that is allowed, and has not begun.
#[must_use]
pub struct CheckedGrant<'a>(Batch<'a>);

/// A grant whose frames hold in DRAM only what the guest means to show.
#[must_use]
pub struct CleanGrant<'a>(Batch<'a>);

/// A revocation that is allowed, and has not begun.
#[must_use]
pub struct CheckedRevocation<'a>(Batch<'a>);

/// A revocation after which the host has lost its rights.
#[must_use]
pub struct Closed<'a>(Batch<'a>);

impl<'a> CheckedGrant<'a> {
    /// Checks that every page can take one more grant, with at most `most_granted` frames open.
    pub fn new(
        ledger: &Ledger,
        memory: &'a mut GuestMemory,
        ranges: &'a [GuestPages],
        kind: Grant,
        most_granted: u64,
    ) -> Result<Self, GrantError> {
        let pieces = ranges.iter().copied().enumerate();
        check_pieces_to_grant(ledger, memory, ranges, pieces, kind, most_granted)?;
        Ok(Self(Batch {
            memory,
            ranges,
            kind,
        }))
    }

    /// DRAM may still hold what the guest has overwritten, for an uncached read to find.
    pub fn clean_caches(self) -> CleanGrant<'a> {
        self.0.clean();
        CleanGrant(self.0)
    }
}

impl CleanGrant<'_> {
    /// Gives the host its new rights.
    #[inline(always)]
    pub fn open_to_host(mut self, ledger: &Ledger) -> Stale<Complete> {
        let kind = self.0.kind;
        let mut change = Change::NONE;
        self.0
            .commit(ledger, &mut change, |grants| grants.with(kind, 1));
        ledger.host.hold_back(change, Complete(()))
    }
}

impl<'a> CheckedRevocation<'a> {
    /// Checks that every page has a grant of this kind to take back.
    pub fn new(
        ledger: &Ledger,
        memory: &'a mut GuestMemory,
        ranges: &'a [GuestPages],
        kind: Grant,
    ) -> Result<Self, GrantError> {
        let pieces = ranges.iter().copied().enumerate();
        check_pieces_to_revoke(ledger, memory, ranges, pieces, kind)?;
        Ok(Self(Batch {
            memory,
            ranges,
            kind,
        }))
    }

    /// Takes from the host every right that no other grant gives it.
    #[inline(always)]
    pub fn close_to_host(mut self, ledger: &Ledger) -> Stale<Closed<'a>> {
        let kind = self.0.kind;
        let mut change = Change::NONE;
        self.0
            .commit(ledger, &mut change, |grants| grants.without(kind, 1));
        ledger.host.hold_back(change, Closed(self.0))
    }
}

impl Closed<'_> {
    /// A host that could write may have left one value in a cache and another in DRAM, for the guest
    /// to check the first and use the second.
    pub fn clean_caches(self) -> Complete {
        if self.0.kind != Grant::ReadOnly {
            self.0.clean();
        }
        Complete(())
    }
}

impl Batch<'_> {
    /// Gives `visit` its frames, in runs.
    #[inline(always)]
    fn each_run(&self, mut visit: impl FnMut(Frames)) {
        for &range in self.ranges {
            invariant(self.memory.table.walker().each_run(range, &mut visit).ok());
        }
    }

    #[allow(unsafe_code)]
    fn clean(&self) {
        let mut cleaning = Cleaning::default();
        self.each_run(|frames| {
            // SAFETY: `check_batch` found the records of these frames, and the table has been
            // borrowed ever since.
            let reach = unsafe { Reach::new(frames) };
            reach.clean_in(&mut cleaning);
        });
    }

    /// Makes `step`, which has been checked, in each page's record and in the host's tables.
    #[inline(always)]
    fn commit(
        &mut self,
        ledger: &Ledger,
        change: &mut Change,
        step: impl Fn(Grants) -> Result<Grants, Error>,
    ) {
        let vm = self.memory.vm();
        let is_movable = self.memory.away.is_some();
        let mut granted = self.memory.granted;
        self.each_run(|frames| {
            ledger.records.known(frames).each_alike(|alike, record| {
                let before = invariant(record.grants_of(vm));
                let after = invariant(step(before).ok());
                if is_movable {
                    alike.fill_and_note_grant(Record::Vm(vm, after));
                } else {
                    alike.fill(Record::Vm(vm, after));
                }
                if after.attributes() != before.attributes() {
                    let host = &ledger.host;
                    host.set_granted(change, alike.frames(), after.attributes());
                }
                let count = alike.frames().count() as u64;
                if before == Grants::NONE {
                    granted = granted.wrapping_add(count);
                } else if after == Grants::NONE {
                    granted = granted.wrapping_sub(count);
                }
            });
        });
        self.memory.granted = granted;
        if let Some(invalidated) = ledger.host.invalidate(change) {
            self.each_run(|frames| invalidated.settle(frames));
        }
    }
}

/// Checks a grant of `pieces` of `ranges`, and counts the private frames that it would open.
#[inline(always)]
pub(super) fn check_pieces_to_grant(
    ledger: &Ledger,
    memory: &GuestMemory,
    ranges: &[GuestPages],
    pieces: impl Iterator<Item = (usize, GuestPages)>,
    kind: Grant,
    most_granted: u64,
) -> Result<u64, GrantError> {
    let mut opened = 0u64;
    check_batch(ledger, memory, ranges, pieces, |grants, frames, times| {
        if grants == Grants::NONE && times == 1 {
            opened = opened.saturating_add(frames);
        }
        grants.with(kind, times)
    })?;
    let granted = memory.granted.saturating_add(opened);
    require(granted <= most_granted, Error::Policy)?;
    Ok(opened)
}

/// Checks a revocation of `pieces` of `ranges`.
#[inline(always)]
pub(super) fn check_pieces_to_revoke(
    ledger: &Ledger,
    memory: &GuestMemory,
    ranges: &[GuestPages],
    pieces: impl Iterator<Item = (usize, GuestPages)>,
    kind: Grant,
) -> Result<(), GrantError> {
    let check = |grants: Grants, _, times| grants.without(kind, times);
    match check_batch(ledger, memory, ranges, pieces, check) {
        // A page that is away has taken its grants along.
        Err(GrantError::NeedsFrames(_)) if !memory.has_evicted() => Err(Error::NotGranted.into()),
        verdict => verdict,
    }
}

/// Checks that all of `ranges` is RAM, and that `pieces` of them, each with its range's index, have
/// frames. `check` must accept each stretch of those. It gets their grants, their number, and how
/// often the batch has named them so far.
#[inline(always)]
fn check_batch(
    ledger: &Ledger,
    memory: &GuestMemory,
    ranges: &[GuestPages],
    pieces: impl Iterator<Item = (usize, GuestPages)>,
    mut check: impl FnMut(Grants, u64, u16) -> Result<Grants, Error>,
) -> Result<(), GrantError> {
    require(
        ranges.iter().all(|&range| memory.ram().contain(range)),
        Error::NotGuestRam,
    )?;
    for (index, range) in pieces {
        let earlier = invariant(ranges.get(..index));
        let mut rest = Some(range);
        while let Some(pages) = rest {
            let (piece, times) = equally_repeated(pages, earlier);
            let mut verdict = Ok(());
            let walked = memory.table.walker().each_run(piece, |frames| {
                ledger.records.known(frames).each_alike(|alike, record| {
                    let grants = invariant(record.grants_of(memory.vm()));
                    if let Err(error) = check(grants, alike.frames().count() as u64, times) {
                        verdict = verdict.and(Err(error));
                    }
                });
            });
            verdict?;
            walked.map_err(|hole| GrantError::NeedsFrames(invariant(range.starting_at(hole))))?;
            rest = range.starting_at(piece.end());
        }
    }
    Ok(())
}

/// The first of `pages` that the `earlier` ranges have all named equally often, and how often they
/// have been named with this time.
fn equally_repeated(mut pages: GuestPages, earlier: &[GuestPages]) -> (GuestPages, u16) {
    let mut times = 1u16;
    for other in earlier {
        if !other.overlaps(pages) {
            continue;
        }
        if other.holds(pages.start()) {
            times = times.saturating_add(1);
            pages = pages.up_to(other.end());
        } else {
            pages = pages.up_to(other.start());
        }
    }
    (pages, times)
}
