// SPDX-License-Identifier: GPL-2.0-only
//! What Rcore knows of each VM and each vCPU.
//!
//! Rcore has no heap, so both live in slots that were made at boot. The host chooses the slots, and
//! Rcore checks that they are free. These are the types and their own rules. The steps that change
//! a VM together with memory are in `lifecycle`.

#[cfg_attr(not(feature = "links"), path = "../absent/bells.rs")]
pub mod bells;
mod clock;
mod handler;
mod members;
#[cfg_attr(not(feature = "movable"), path = "../absent/movable_vm.rs")]
pub mod movable;
#[cfg_attr(not(feature = "ordinary"), path = "../absent/ordinary_vm.rs")]
mod ordinary;
mod progress;
mod protected;
mod slots;
mod vcpu;

pub use bells::Bells;
pub use clock::{VcpuClock, VmClock};
pub use handler::{Access, Handler, Interrupted, Summons};
pub use members::Members;
pub use movable::Movable;
pub use ordinary::OrdinaryVm;
pub use progress::Progress;
pub use protected::{Phase, ProtectedVm, Purge};
pub use slots::{Slots, Tenant, VmSlot};
pub use vcpu::{
    Linked, Membership, Online, Pending, Power, Sweep, Vcpu, VcpuContext, VcpuKind, VcpuSlots,
};
