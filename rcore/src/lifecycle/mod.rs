// SPDX-License-Identifier: GPL-2.0-only
//! Each step of a protected VM's life, from its making to its teardown.
//!
//! Every step is one flat function of the same shape. It locks the VM, checks everything, and then
//! commits without failing. So a step that returns an error has changed nothing, and no other CPU
//! ever sees one half done.

#[cfg_attr(not(feature = "assign"), path = "../absent/assignment.rs")]
pub mod assignment;
pub mod build;
#[cfg_attr(not(feature = "links"), path = "../absent/link_steps.rs")]
pub mod links;
pub mod running;
pub mod sharing;
#[cfg_attr(not(feature = "attestation"), path = "../absent/signed_launch.rs")]
pub mod signed;
pub mod teardown;
pub mod windows;

use crate::abi;
use crate::arch::address::PAGE_SIZE;

/// Bounds the table work of one call when the VM's frames are scattered.
const RUNS_PER_CALL: usize = 32;
/// Bounds the scrubbing of one call.
const PAGES_PER_CALL: usize = (abi::MAX_TRANSFER / PAGE_SIZE) as usize;
