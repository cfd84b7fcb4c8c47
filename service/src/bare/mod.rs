// SPDX-License-Identifier: GPL-2.0-only
//! The real machine, for the kernel and for a sandbox.

mod copy;
pub mod kernel;
pub mod sandbox;
