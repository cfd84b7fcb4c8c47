// SPDX-License-Identifier: GPL-2.0-only
//! The first code of a signed guest. Rcore has checked the image's first page and this code, and
//! zeroed all RAM but the image and the host's device tree. The shim checks the rest of the image,
//! and gives Linux a new device tree in which nothing is the host's but checked numbers.
//!
//! This library is the work on device trees and on the paravisor's place, and runs in tests too.
//! `main.rs` is the bare machine.

#![no_std]
#![forbid(unsafe_code)]
#![deny(missing_docs)]

extern crate alloc;

pub mod devices;
pub mod paravisor;
pub mod tree;

/// Guest addresses.
pub type Span = core::ops::Range<u64>;

fn overlap(a: &Span, b: &Span) -> bool {
    a.start < b.end && b.start < a.end
}
