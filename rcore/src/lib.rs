// SPDX-License-Identifier: GPL-2.0-only
//! Rcore owns EL2, and decides who may touch which memory and which registers. It does nothing
//! else: scheduling, allocation and device emulation stay with the host.
//!
//! A module imports only from those below it in this table, and no two files import each other.
//! `tests/tooling/test_rcore_layout.py` reads the table, and holds the code to it.
//!
//! | Module | Job |
//! |---|---|
//! | `entry` | vectors, start-up and panics |
//! | [`boot`] | checks the machine's description, and builds the state |
//! | [`host`] | all that brings the host to EL2: its calls, its SMCs and its aborts |
//! | [`movable`] | evicts and restores a movable VM's pages, saves it and resumes it |
//! | [`guest`] | runs a protected vCPU, and answers its traps and calls |
//! | [`ordinary`] | an ordinary VM's calls, and its run |
//! | [`run`] | what both kinds of run share, and what crosses the run page |
//! | [`lifecycle`] | each step of a VM's life, from its making to its teardown |
//! | [`state`] | gathers the state of all below |
//! | [`vm`] | what Rcore knows of each VM and vCPU |
//! | [`pci`] | takes a PCI function from the host, and keeps the bus from being turned on it |
//! | [`devices`] | the SMMUs and the GIC, and the imitations that the host drives |
//! | [`services`] | checks the host's messages to the firmware |
//! | [`trust`] | signatures, keys, reports and random numbers |
//! | [`dma`] | whether every bus master is confined |
//! | [`memory`] | who owns each frame, and the tables that enforce it |
//! | [`cipher`] | encrypts and authenticates what leaves a movable VM |
//! | [`fields`] | writes and reads the fields of a saved state |
//! | [`smmu_queue`] | an SMMU's real command queue, which empties its TLB |
//! | [`traps`] | which registers and instructions trap, for whom |
//! | [`platform`] | what never changes after boot |
//! | [`regions`] | divides the addresses that Rcore uses by their kind |
//! | [`sync`] | locks, and their order |
//! | [`hardware`] | registers, caches and TLBs |
//! | [`ids`] | the names of VMs and vCPUs |
//! | [`arch`] | Arm's names and formats, as plain data |
//!
//! Each Kconfig option is a set of modules. Where code above calls into one, a build without the
//! option takes a stand-in from `absent/`, so no function has a `cfg` in it.
//!
//! On any target but the real one, a model stands in for `hardware` and `entry` is left out.

#![cfg_attr(target_os = "none", no_std)]
#![deny(unsafe_code, missing_docs, unused_must_use)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::undocumented_unsafe_blocks,
    clippy::unwrap_used
)]
#![cfg_attr(
    not(all(feature = "links", feature = "movable", feature = "ordinary")),
    allow(dead_code, reason = "the linker drops what only an absent option uses")
)]

#[cfg(target_os = "none")]
#[allow(unsafe_code)]
mod entry;

pub mod arch;
pub mod boot;
#[cfg(feature = "movable")]
pub mod cipher;
#[cfg_attr(not(feature = "smmu"), path = "absent/devices.rs")]
pub mod devices;
pub mod dma;
#[cfg(feature = "movable")]
pub mod fields;
pub mod guest;
#[allow(unsafe_code)]
#[cfg_attr(not(target_os = "none"), path = "../model/mod.rs")]
pub mod hardware;
pub mod host;
pub mod ids;
pub mod lifecycle;
pub mod memory;
#[cfg_attr(not(feature = "movable"), path = "absent/movable.rs")]
pub mod movable;
#[cfg_attr(not(feature = "ordinary"), path = "absent/ordinary.rs")]
pub mod ordinary;
#[cfg_attr(not(feature = "assign"), path = "absent/pci.rs")]
pub mod pci;
pub mod platform;
#[allow(unsafe_code)]
pub mod regions;
pub mod run;
pub mod services;
#[cfg(feature = "smmu")]
pub mod smmu_queue;
pub mod state;
pub mod sync;
pub mod traps;
pub mod trust;
pub mod vm;

#[cfg(doctest)]
#[doc = include_str!("../tests/misuse.md")]
mod misuse {}

pub use krustvm_bindings as abi;
pub use krustvm_bindings::Error;
pub use krustvm_format as format;

/// Turns a check on untrusted input into an error.
fn require(condition: bool, error: Error) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(error) }
}

/// Unwraps what one of Rcore's own invariants guarantees. Never for input.
#[track_caller]
fn invariant<T>(value: Option<T>) -> T {
    match value {
        Some(value) => value,
        None => broken_invariant(),
    }
}

/// Stops unless one of Rcore's own invariants holds. Never for input.
#[track_caller]
fn assert_invariant(condition: bool) {
    if !condition {
        broken_invariant();
    }
}

/// It has a name of its own, so that the binary can show that calls reach no other panic.
#[cold]
#[inline(never)]
#[track_caller]
fn broken_invariant() -> ! {
    panic!()
}
