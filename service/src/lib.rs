// SPDX-License-Identifier: GPL-2.0-only
//! A service VM owns a disk or a network card, and serves it to other protected VMs.
//! docs/design/services.md has the whole.
//!
//! ```text
//! EL0   a sandbox for each client, in which a `program` reads that client's rings
//!       ---------------------------- `abi` ----------------------------
//! EL1   the `kernel`, which drives the device and holds each sandbox to the `rules`
//! ```
//!
//! All that looks at a client's or a sandbox's words is safe code here, and also runs in tests.
//! `bare/` is the real machine. Each file in `bin/` links one part of an image.

#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

pub mod abi;
#[cfg(feature = "bare")]
#[allow(unsafe_code)]
pub mod bare;
pub mod config;
#[cfg(feature = "encryption")]
pub mod encryption;
pub mod program;
pub mod rules;
