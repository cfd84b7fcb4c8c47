// SPDX-License-Identifier: GPL-2.0-only
//! Stands in for `memory::linking` in a core that links no VMs.

#![allow(missing_docs)]

use super::guest::GuestMemory;
use crate::Error;
use crate::format::Peers;

pub fn check_peers(_: &GuestMemory, _: &Peers) -> Result<(), Error> {
    Err(Error::NoLink)
}
