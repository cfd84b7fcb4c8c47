// SPDX-License-Identifier: GPL-2.0-only
//! Signed images, and what only their guests get: reports and sealing keys.
//!
//! An [`Identity`] exists only for an image whose signature has passed, and every key and report
//! follows from one. So no path leads from an unsigned guest to either.

#[cfg(feature = "movable")]
pub mod agreement;
mod attester;
mod cbor;
#[cfg(feature = "movable")]
pub mod charter;
mod cose;
mod image;
mod keys;
mod log;
mod machine;
mod report;
#[cfg(feature = "movable")]
pub mod verification;
#[cfg(feature = "movable")]
pub mod wrap;

pub use attester::Attester;
pub use image::{Head, Identity};
pub use keys::{PlatformKeys, SealingScope};
pub use log::{Event, Log};
pub use report::{Claims, Report};
