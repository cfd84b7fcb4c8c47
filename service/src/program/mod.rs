// SPDX-License-Identifier: GPL-2.0-only
//! The programs that run in the sandboxes. They are all that ever reads a client's pages.
//!
//! The client may change those at any time, so each value is copied out once and then checked.

pub mod block;
pub mod net;
pub mod rings;

use core::ops::Range;

use crate::abi::{Call, Terms};

/// The most requests that a turn takes, so that no client keeps the others waiting.
const BATCH: usize = 32;

/// All that a program can reach. Offsets count within the link, or within the staging.
pub trait Sandbox {
    /// Reads an aligned word of the link, before any later access.
    fn load(&self, offset: usize) -> u32;
    /// Writes one, after every earlier access.
    fn store(&mut self, offset: usize, value: u32);
    /// Copies from the link to the staging.
    fn fetch(&mut self, from: Range<usize>, to: usize);
    /// Copies from the staging to the link.
    fn give(&mut self, from: Range<usize>, to: usize);
    /// Some of the staging.
    fn staging(&mut self, range: Range<usize>) -> &mut [u8];
    /// Calls the kernel.
    fn call(&mut self, call: Call) -> Option<u64>;
}

/// The client has broken the rules of its rings.
#[derive(Debug, PartialEq, Eq)]
pub struct BadClient;

/// Serves one client.
pub trait Program: Sized {
    /// Tells the client what kind of device it has.
    fn start(sandbox: &mut impl Sandbox, terms: &Terms) -> Result<Self, BadClient>;

    /// Does a bounded amount of work, and says whether more is ready.
    fn turn(&mut self, sandbox: &mut impl Sandbox) -> Result<bool, BadClient>;
}
