// SPDX-License-Identifier: GPL-2.0-only
//! Cuts the pages of a long grant or revocation into parts, of which one stay at EL2 takes one.

use super::grants::Grant;
use super::guest::GuestMemory;
use super::ledger::Ledger;
use super::sharing::{GrantError, check_pieces_to_grant, check_pieces_to_revoke};
use crate::abi::GRANT_PART_BYTES;
use crate::arch::address::GuestPages;

/// One part of a call's pages, which are counted through its ranges in their order.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// All of the call's ranges.
    pub ranges: &'a [GuestPages],
    /// How many parts come before it.
    pub number: u64,
}

impl Part<'_> {
    /// The number of the next part, if there is one.
    #[inline(always)]
    pub fn next(self) -> Option<u64> {
        let sizes = self.ranges.iter().map(|range| range.size());
        let next = self.number.saturating_add(1);
        (next.saturating_mul(GRANT_PART_BYTES) < sizes.fold(0, u64::wrapping_add)).then_some(next)
    }

    /// Its piece of each range, paired with that range's index.
    pub fn pieces(self) -> impl Iterator<Item = (usize, GuestPages)> {
        let mut before = self.number.saturating_mul(GRANT_PART_BYTES);
        let mut wanted = GRANT_PART_BYTES;
        let ranges = self.ranges.iter().enumerate();
        ranges.filter_map(move |(index, range)| {
            let rest = range.starting_at(range.start().saturating_add(before));
            before = before.saturating_sub(range.size());
            let rest = rest.filter(|_| wanted != 0)?;
            let piece = rest.up_to(rest.start().saturating_add(wanted));
            wanted = wanted.saturating_sub(piece.size());
            Some((index, piece))
        })
    }

    /// Checks that it could be granted after its earlier parts, and counts the private frames that it
    /// would open.
    pub fn check_grant(
        self,
        ledger: &Ledger,
        memory: &GuestMemory,
        kind: Grant,
        most_granted: u64,
    ) -> Result<u64, GrantError> {
        check_pieces_to_grant(
            ledger,
            memory,
            self.ranges,
            self.pieces(),
            kind,
            most_granted,
        )
    }

    /// Checks that it could be revoked after its earlier parts.
    pub fn check_revocation(
        self,
        ledger: &Ledger,
        memory: &GuestMemory,
        kind: Grant,
    ) -> Result<(), GrantError> {
        check_pieces_to_revoke(ledger, memory, self.ranges, self.pieces(), kind)
    }
}
