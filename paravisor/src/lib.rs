// SPDX-License-Identifier: GPL-2.0-only
//! The paravisor lets a guest that knows nothing of KrustVM use devices that the host emulates.
//!
//! It runs at EL1 in the guest's own VM, and Rcore enters it for each of the guest's accesses to a
//! device. Wherever the guest would tell a device of its private memory, the paravisor tells it of
//! granted memory instead, and moves the data between the two. docs/design/paravisor.md has the whole.
//!
//! It keeps one rule: **nothing that the host answers decides which of the guest's bytes are read or
//! written.** Addresses, sizes and layouts come from the guest, and are kept in private memory. What
//! the guest and the paravisor must agree on, such as a device's type, is read from the host once.
//!
//! This library is all of the logic, and reaches the VM only through [`Machine`], so that it also
//! runs in tests against a hostile device. `bare/` is the real machine.

#![no_std]
#![forbid(unsafe_code)]
#![deny(missing_docs)]

extern crate alloc;

mod board;
mod console;
mod context;
mod devices;
mod dimms;
mod fw_cfg;
mod gic;
mod machine;
mod mailbox;
mod own_devices;
mod paravisor;
mod pci;
mod pool;
mod services;
mod shim;
mod sync;
mod virtio;
mod windows;

pub use board::Board;
pub use krustvm_bindings as abi;
pub use machine::{
    Access, Bar, LinkState, Links, Machine, PAGE_SIZE, Page, Rights, Span, Stop, Verdict,
};
pub use paravisor::Paravisor;
pub use sync::Mutex;
