// SPDX-License-Identifier: GPL-2.0-only
//! Virtio, by version 1.2 of its specification.
//!
//! To the guest's driver the paravisor is the device, and to the host's device it is the driver. It
//! follows the transport's registers and the rings, and not what a request means, so the same code
//! serves every type of device.
//!
//! ```text
//! guest_ring --Chain--> request --Pieces--> host_ring        (queue joins these)
//! registers --> device, which starts and stops the queues    (mmio and pci lead there)
//! ```

mod balloon;
mod chain;
mod device;
mod features;
mod guest_ring;
mod host_ring;
mod kind;
mod mmio;
mod packed;
mod queue;
pub mod registers;
mod request;
mod split;
mod too_large;

pub use chain::{BadDriver, Buffer, Chain, Ticket};
pub use device::Device;
pub use features::{INDIRECT_DESC, VERSION_1};
pub use kind::Kind;
pub use mmio::Slots;
pub use queue::Name;
pub use split::{Areas, SplitRing};
