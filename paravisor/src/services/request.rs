// SPDX-License-Identifier: GPL-2.0-only
//! The paravisor's own record of a request for a service.

use krustvm_format::ring::UNIT;

use crate::virtio::{Buffer, Chain};

/// An idle record keeps room for this many buffers, which 128 KiB in small pages fit.
const USUAL_BUFFERS: usize = 40;

/// Its buffers are all in the guest's RAM, and those to read come first. An idle record has none.
#[derive(Default)]
pub struct Request {
    pub queue: usize,
    pub chain: Chain,
    pub readable: usize,
    pub writable: usize,
    /// For a part of a disk's request, how many sectors of that come before it.
    pub part: Option<u64>,
    /// Its place among all that the guest has made.
    pub order: u64,
}

impl Request {
    pub fn is_idle(&self) -> bool {
        self.chain.buffers.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.readable + self.writable
    }

    /// How many units of the link it takes.
    pub fn units(&self) -> usize {
        self.bytes().div_ceil(UNIT).max(1)
    }

    pub fn buffers(&self, is_writable: bool) -> impl Iterator<Item = &Buffer> {
        let all = self.chain.buffers.iter();
        all.filter(move |buffer| buffer.is_writable == is_writable)
    }

    /// Makes it idle.
    #[inline]
    pub fn forget(&mut self) {
        self.chain.buffers.clear();
        self.chain.buffers.shrink_to(USUAL_BUFFERS);
    }
}
