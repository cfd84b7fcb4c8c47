// SPDX-License-Identifier: GPL-2.0-only
//! A signed image. docs/reference/formats.md describes it.
//!
//! Every field has a fixed place, and every offset follows from the sizes. So nothing nests, and no
//! two parts can overlap. This runs at EL2.

#![no_std]
#![forbid(unsafe_code)]
#![deny(
    missing_docs,
    clippy::arithmetic_side_effects,
    clippy::indexing_slicing
)]

#[cfg(feature = "images")]
pub mod command_line;
mod devices;
#[cfg(feature = "images")]
mod layout;
#[cfg(feature = "images")]
pub mod log;
#[cfg(feature = "images")]
mod manifest;
#[cfg(feature = "images")]
mod movable;
#[cfg(feature = "paravisor")]
pub mod paravisor;
#[cfg(feature = "images")]
mod payload;
mod peers;
mod policy;
#[cfg(feature = "images")]
pub mod report;
#[cfg(feature = "paravisor")]
pub mod ring;
#[cfg(feature = "images")]
pub mod shim;

pub use devices::DeviceIds;
#[cfg(feature = "images")]
pub use layout::{Layout, Sizes};
#[cfg(feature = "images")]
pub use manifest::Manifest;
#[cfg(feature = "images")]
pub use movable::{Platforms, Terms};
#[cfg(feature = "images")]
pub use payload::check_payload;
pub use peers::{Peer, Peers};
pub use policy::{Policy, calls};

/// The first page holds an arm64 Image header, the manifest, the command line and the signature.
pub const PAGE: usize = 4096;
/// A SHA-256 digest.
pub type Digest = [u8; 32];

/// Where the kinds of device that an image takes are in the first page.
pub const DEVICES: core::ops::Range<usize> = 448..512;
/// Where a movable image's platform keys are in the first page.
pub const PLATFORMS: core::ops::Range<usize> = 512..1024;
/// Where the command line is in the first page.
pub const COMMAND_LINE: core::ops::Range<usize> = 1024..3072;
/// Where the VMs with which an image may be linked are in the first page.
pub const PEERS: core::ops::Range<usize> = 3072..SIGNATURE;
/// Where the signature is in the first page. The measurement covers the rest, and then the shim.
pub const SIGNATURE: usize = PAGE - 64;
/// The last bytes of the file. A kernel may end in zeros, which is also what a cut file leaves.
pub const END_MARK: [u8; 8] = *b"KrustEND";

const SIGNING_CONTEXT: [u8; 32] = *b"KrustVM signed image, format 1\0\0";

/// Why a first page is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// It is not a signed image.
    Magic,
    /// It has a format that this code does not know.
    Format(u32),
    /// A size is zero, unaligned or past its limit.
    Size,
    /// Its fields disagree, or a reserved one is set.
    Inconsistent,
}

/// What the signer of an image that is not movable signs. The context keeps a key that has other uses
/// from signing one by chance.
pub fn signed_message(measurement: &Digest) -> [u8; 64] {
    joined(&[&SIGNING_CONTEXT, measurement])
}

/// The `fields` one after another.
fn joined<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let mut bytes = [0; N];
    for (to, from) in bytes.iter_mut().zip(fields.iter().copied().flatten()) {
        *to = *from;
    }
    bytes
}

/// The part of `bytes` before the first NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}
