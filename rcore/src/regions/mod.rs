// SPDX-License-Identifier: GPL-2.0-only
//! Divides the addresses that Rcore uses by their kind, so that one kind cannot pass for another.
//!
//! [`Area`] hands out each byte of the Rcore area once: for Rust's values, for page tables or as
//! shared pages. [`Ram`] is all other RAM, and a device's region or an inbox is no RAM. So they are
//! disjoint, and a checked address in one can never reach into another. No reference points at
//! memory that anyone else can write.
//!
//! These types wrap the raw accesses of `hardware`, so that the code above needs no `unsafe`.

mod area;
#[cfg(feature = "smmu")]
pub mod device;
mod erase;
mod inbox;
#[cfg(feature = "assign")]
pub mod pci;
mod ram;
mod run_page;
mod tables;

pub use area::Area;
pub use erase::{erase, erase_state};
pub use inbox::{Inbox, Message};
pub use ram::{Place, Ram};
pub use run_page::{RunPage, SharedPages};
pub use tables::{ENTRIES, Table, TableRegion, TableWord};
