// SPDX-License-Identifier: GPL-2.0-only
//! Stands in for `guest::links` in a core that links no VMs.

use super::exit::Exit;
use super::running::Guest;

pub fn attend(guest: &mut Guest, _: usize, run: fn(&mut Guest) -> Exit) -> Exit {
    run(guest)
}
