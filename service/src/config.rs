// SPDX-License-Identifier: GPL-2.0-only
//! What `krustvm service build` tells a service. It is in the signed image, on the page after the
//! kernel. Each image is built together with its kernel, so this may change with any release.

use krustvm_format::Peers;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A MAC address.
pub type Mac = [u8; 6];

/// No range of a disk starts below this, and each has whole pages. The disk's label lies there.
pub const FIRST_RANGE: u64 = 1 << 20;
/// The most bytes of a sandbox's program.
pub const MOST_PROGRAM_BYTES: usize = 128 << 10;
/// What a service grants to the host: the commands and the settings for its one interrupt.
pub const GRANTED_BYTES: u64 = 8192;

/// A service's configuration.
#[derive(Clone, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Config {
    /// How long it goes on looking for work before it sleeps, while a client runs.
    pub poll_microseconds: u64,
    /// After how long it restarts itself, or else 0.
    pub restart_milliseconds: u64,
    /// Of the program, which starts on the next page.
    pub program_bytes: u32,
    /// How many of the `clients` there are. Each has its place in the image's list of peers.
    pub client_count: u32,
    /// Those.
    pub clients: [Client; Peers::MOST],
}

impl Config {
    /// Its clients.
    pub fn clients(&self) -> &[Client] {
        &self.clients[..self.client_count as usize]
    }
}

/// Whose a range of a disk is, by the signer and the name of that VM's image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Owner {
    pub signer: [u8; 32],
    /// Padded with NULs.
    pub name: [u8; 32],
}

impl Owner {
    /// Its name, for a message.
    pub fn shown(&self) -> impl core::fmt::Display {
        krustvm_format::until_nul(&self.name).escape_ascii()
    }
}

/// What one client gets.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Client {
    /// Who it is.
    pub owner: Owner,
    /// Where its range of the disk starts, in bytes.
    pub start: u64,
    /// The bytes of that range.
    pub size: u64,
    /// Its address on the network.
    pub mac: Mac,
    /// 1 if its range may take the place of another's.
    pub may_reuse: u16,
}
