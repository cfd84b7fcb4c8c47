// SPDX-License-Identifier: GPL-2.0-only
//! Stands in for `memory::links` in a core that links no VMs.

#![allow(missing_docs)]

use crate::arch::address::GuestPages;
use crate::format::Peers;

#[derive(Default)]
pub struct Links {}

impl Links {
    pub fn name(&mut self, _: &Peers) {}

    pub fn are_possible(&self) -> bool {
        false
    }

    pub fn area(&self) -> Option<GuestPages> {
        None
    }

    pub fn first(&self) -> Option<()> {
        None
    }

    pub(super) fn have_granted(&self, _: GuestPages) -> bool {
        false
    }
}
