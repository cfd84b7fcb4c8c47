// SPDX-License-Identifier: GPL-2.0-only
//! Cuts a disk's large request into parts that its service takes, and joins their outcomes.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use super::request::Request;
use super::transport::MOST_ENTRIES;
use crate::machine::Machine;
use crate::virtio::{Buffer, Chain};

pub const STATUS_IO_ERROR: u8 = 1;
/// Where the header has the first sector.
pub const HEADER_SECTOR: u64 = 8;

const STATUS_OK: u8 = 0;
const HEADER_BYTES: usize = 16;
const SECTOR: usize = 512;

/// A request that has been cut, until its last part ends.
#[derive(Clone, Copy, Default)]
struct Whole {
    unanswered: u32,
    /// That of a part which has failed, if any has.
    status: u8,
    status_address: u64,
    written: u32,
}

/// Those of one queue.
pub struct Parts {
    most_bytes: usize,
    /// The request that is being cut, and the bytes of its data that no part has yet.
    uncut: Box<Request>,
    rest: Range<usize>,
    /// By the id in their tickets.
    wholes: Vec<Whole>,
}

impl Parts {
    pub fn new(most_bytes: usize) -> Self {
        Self {
            most_bytes,
            uncut: Box::default(),
            rest: 0..0,
            wholes: vec![Whole::default(); MOST_ENTRIES.into()],
        }
    }

    /// If `request` is too large, keeps it and leaves its first part in its place.
    #[inline]
    pub fn cut_if_large(&mut self, request: &mut Box<Request>) {
        let is_read = request.readable == HEADER_BYTES;
        let is_write = request.readable > HEADER_BYTES && request.writable == 1;
        if request.bytes() > HEADER_BYTES + self.most_bytes + 1 && (is_read || is_write) {
            self.begin(request);
        }
    }

    /// Makes the idle `request` the next part, and says whether there was one.
    ///
    /// This follows at once when the last part has been sent, so a request cannot end between two.
    #[inline]
    pub fn take_next(&mut self, request: &mut Request) -> bool {
        let has_more = !self.rest.is_empty();
        if has_more {
            self.cut(request);
        }
        has_more
    }

    /// Notes the answer to a `part`, of which the service has `written` so many bytes at `reply`. If it
    /// is the last, this gives the guest the status, and returns what the whole request has written.
    pub fn join(
        &mut self,
        machine: &impl Machine,
        part: &Request,
        reply: u64,
        written: u32,
    ) -> Option<u32> {
        let data = part.writable as u32 - 1;
        let status = match written > data {
            true => machine.load8(reply + u64::from(data)),
            false => STATUS_IO_ERROR,
        };
        let whole = &mut self.wholes[usize::from(part.chain.ticket.id)];
        if status != STATUS_OK {
            whole.status = status;
        }
        whole.written = whole.written.saturating_add(data);
        whole.unanswered -= 1;
        if whole.unanswered != 0 {
            return None;
        }
        machine.store8(whole.status_address, whole.status);
        Some(mem::take(whole).written.saturating_add(1))
    }

    fn begin(&mut self, request: &mut Box<Request>) {
        mem::swap(&mut self.uncut, request);
        self.rest = HEADER_BYTES..self.uncut.bytes() - 1;
        let chain = &self.uncut.chain;
        let last = chain.buffers.iter().rfind(|buffer| buffer.size != 0);
        let last = last.expect("a large request has bytes");
        self.wholes[usize::from(chain.ticket.id)].status_address = last.address + last.bytes() - 1;
        self.cut(request);
    }

    /// A part has no buffer for its status, which [`Self::join`] reads in the link.
    fn cut(&mut self, part: &mut Request) {
        let whole = &self.uncut;
        let data = self.rest.start..self.rest.end.min(self.rest.start + self.most_bytes);
        part.chain.buffers.clear();
        add_bytes(&mut part.chain, &whole.chain, 0..HEADER_BYTES);
        add_bytes(&mut part.chain, &whole.chain, data.clone());
        (part.readable, part.writable) = match whole.readable {
            HEADER_BYTES => (HEADER_BYTES, data.len() + 1),
            _ => (HEADER_BYTES + data.len(), 1),
        };
        part.part = Some(((data.start - HEADER_BYTES) / SECTOR) as u64);
        part.queue = whole.queue;
        part.chain.ticket = whole.chain.ticket;
        self.wholes[usize::from(whole.chain.ticket.id)].unanswered += 1;
        self.rest.start = data.end;
    }
}

/// Adds the buffers that hold these `bytes` of another chain.
fn add_bytes(to: &mut Chain, from: &Chain, bytes: Range<usize>) {
    let mut start = 0;
    for buffer in &from.buffers {
        let end = start + buffer.size as usize;
        let common = start.max(bytes.start)..end.min(bytes.end);
        if !common.is_empty() {
            to.buffers.push(Buffer {
                address: buffer.address + (common.start - start) as u64,
                size: common.len() as u32,
                is_writable: buffer.is_writable,
            });
        }
        start = end;
    }
}
