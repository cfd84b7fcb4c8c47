// SPDX-License-Identifier: GPL-2.0-only
//! Stands in for `guest::calls::link` in a core that links no VMs.

use crate::arch::smccc::NOT_SUPPORTED;
use crate::guest::exit::Exit;
use crate::guest::running::Guest;

pub fn grant(guest: &mut Guest) -> Option<Exit> {
    guest.reply([NOT_SUPPORTED]);
    None
}

pub use {
    grant as accept, grant as events, grant as interrupt, grant as listen, grant as revoke,
    grant as ring, grant as state,
};
