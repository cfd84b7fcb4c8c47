// SPDX-License-Identifier: GPL-2.0-only
//! Who owns each frame, and the stage 2 tables that enforce it.
//!
//! There is one model. Each frame has a record (`records`), and the [`Ledger`] keeps all of them.
//! Only the ledger hands out a value through which a frame can be reached, and that value's type is
//! the frame's state (`frame`). A right that the ledger takes away comes back inside a [`Stale`] or a
//! [`Leaving`], which only the real invalidation opens. So the order
//!
//! ```text
//! unmap, invalidate every TLB, scrub, map
//! ```
//!
//! is the only one that builds. `tests/misuse.md` shows what does not.
//!
//! No lock here is common to all VMs. A frame's record says who may change its descriptors, and the
//! few words that several VMs share change by compare-and-exchange.

#[cfg_attr(not(feature = "assign"), path = "../absent/assigned.rs")]
pub mod assigned;
#[cfg(feature = "assign")]
pub mod assignment;
#[cfg_attr(not(feature = "movable"), path = "../absent/away.rs")]
mod away;
mod described;
mod descriptor;
#[cfg(feature = "movable")]
pub mod eviction;
mod frame;
mod geometry;
mod grants;
mod guest;
mod host;
mod host_block;
mod host_entry;
mod ledger;
#[cfg_attr(not(feature = "links"), path = "../absent/linking.rs")]
pub mod linking;
#[cfg_attr(not(feature = "links"), path = "../absent/links.rs")]
pub mod links;
#[cfg(feature = "ordinary")]
pub mod loans;
mod part;
mod pool;
mod ranges;
#[allow(unsafe_code)]
mod reach;
mod records;
mod roots;
mod sharing;
mod stale;
#[cfg_attr(not(feature = "smmu"), path = "../absent/streams.rs")]
mod streams;
mod table;
mod walk;
mod windows;
mod withheld;

pub use away::Away;
pub use described::Described;
pub use frame::{Coherent, Granted, Lent, Owned, Owner, Public, Scrubbed, Unmapped};
pub use geometry::Geometry;
pub use grants::Grant;
pub use guest::{GuestMemory, Loadable, Occupied, Vacant};
pub use host::HostSpace;
pub use ledger::{Complete, Leaving, Ledger, Reclaimed};
pub use part::Part;
pub use pool::{Pool, StreamPool};
pub use ranges::RamRanges;
pub use reach::HostPage;
pub use roots::Root;
pub use sharing::{CheckedGrant, CheckedRevocation, CleanGrant, Closed, GrantError};
pub use stale::Stale;
pub use streams::DeviceTable;
pub use windows::{VacantWindowPage, Withdrawn};
pub use withheld::Withheld;

use crate::regions::Ram;

/// The machine's memory.
pub struct Memory {
    /// Where RAM is.
    pub ram: Ram,
    /// Who owns each frame.
    pub ledger: Ledger,
    /// The page tables of all VMs.
    pub pool: Pool,
}
