// SPDX-License-Identifier: GPL-2.0-only
//! The ring that the host's device gets, from the driver's side. It is always a split one.
//!
//! The host can rewrite all of it at any time. So of its contents only the used ring is ever read,
//! and that only chooses among the requests that are recorded here, and whether a doorbell rings.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::{Ordering, fence};

use super::chain::{DESCRIPTOR_BYTES, INDIRECT, MAX_CHAIN, NEXT, WRITE};
use super::features::{EVENT_IDX, INDIRECT_DESC};
use super::request::{Piece, Request};
use super::split::{self, AVAILABLE_ENTRY_BYTES, Areas, ENTRIES, INDEX, USED_ENTRY_BYTES};
use crate::context::Context;
use crate::machine::{Machine, PAGE_SIZE, Stop};

/// QEMU's limit.
pub const MAX_SIZE: u16 = 1024;
const USED_NO_NOTIFY: u16 = 1 << 0;

/// The host's device has broken a rule of the specification.
pub struct BadDevice;

pub struct HostRing {
    /// In one block of the pool, laid out as the legacy transports need.
    areas: Areas,
    /// A power of two.
    size: u16,
    has_indirect: bool,
    has_event_index: bool,
    /// For each descriptor that has ever been used, the request that it heads, if any.
    #[allow(clippy::vec_box, reason = "a record changes places without a copy")]
    requests: Vec<Box<Request>>,
    /// Those of them that are free now.
    free: Vec<u16>,
    in_flight: u16,
    next_available: u16,
    /// What `next_available` was when the device was last asked whether it wants a doorbell.
    announced: u16,
    next_used: u16,
}

impl HostRing {
    pub fn new(context: &Context<impl Machine>, size: u16, features: u64) -> Result<Self, Stop> {
        let block = context.take_block(bytes(size))?;
        Ok(Self {
            areas: layout(block, size),
            size,
            has_indirect: features & INDIRECT_DESC != 0,
            has_event_index: features & EVENT_IDX != 0,
            requests: Vec::new(),
            free: Vec::new(),
            in_flight: 0,
            next_available: 0,
            announced: 0,
            next_used: 0,
        })
    }

    pub fn set_features(&mut self, machine: &impl Machine, features: u64) {
        self.has_indirect = features & INDIRECT_DESC != 0;
        self.has_event_index = features & EVENT_IDX != 0;
        self.ask_for_interrupt(machine);
    }

    pub fn areas(&self) -> Areas {
        self.areas
    }

    /// The index that the used ring had when it was last read to its end.
    pub fn next_used(&self) -> u16 {
        self.next_used
    }

    pub fn wants_table_for(&self, request: &Request) -> bool {
        self.has_indirect && request.pieces.len() > 1
    }

    /// The most pieces that a request can have.
    pub fn most_pieces(&self) -> usize {
        if self.has_indirect {
            MAX_CHAIN
        } else {
            self.size.into()
        }
    }

    pub fn has_room_for(&self, request: &Request) -> bool {
        let never_used = usize::from(self.size) - self.requests.len();
        self.descriptors_for(request) <= self.free.len() + never_used
    }

    /// Adds an open request, and leaves an idle one in its place. The host sees it after
    /// [`Self::publish`].
    #[inline]
    pub fn add(&mut self, machine: &impl Machine, request: &mut Box<Request>) {
        let head = match request.table {
            Some(table) => {
                for (index, piece) in (0..).zip(&mut request.pieces) {
                    piece.descriptor = index;
                }
                write_chain(machine, table, &request.pieces);
                let head = self.take_descriptor();
                let descriptor = at(self.areas.descriptors, head);
                machine.store64(descriptor, table);
                machine.store64(
                    descriptor + 8,
                    request.table_bytes() | u64::from(INDIRECT) << 32,
                );
                head
            }
            None => {
                for piece in &mut request.pieces {
                    piece.descriptor = self.take_descriptor();
                }
                write_chain(machine, self.areas.descriptors, &request.pieces);
                request.pieces[0].descriptor
            }
        };
        mem::swap(&mut self.requests[usize::from(head)], request);
        let entry = self.slot(self.next_available) * AVAILABLE_ENTRY_BYTES;
        machine.store16(self.areas.driver + ENTRIES + entry, head);
        self.next_available = self.next_available.wrapping_add(1);
        self.in_flight += 1;
    }

    #[inline]
    pub fn publish(&self, machine: &impl Machine) {
        self.ask_for_interrupt(machine);
        fence(Ordering::Release);
        machine.store16(self.areas.driver + INDEX, self.next_available);
    }

    /// Whether the device asks to be told of what has been published.
    #[inline]
    pub fn wants_doorbell(&mut self, machine: &impl Machine) -> bool {
        let first_new = mem::replace(&mut self.announced, self.next_available);
        fence(Ordering::SeqCst);
        if !self.has_event_index {
            return machine.load16(self.areas.device) & USED_NO_NOTIFY == 0;
        }
        let awaited = machine.load16(self.areas.available_event(self.size));
        awaited.wrapping_sub(first_new) < self.next_available.wrapping_sub(first_new)
    }

    /// Asks for an interrupt when the next request ends, if the device has to be asked. Says whether
    /// it did, since the device may then have finished one more without having seen that.
    ///
    /// This also withdraws the wish for the last interrupt, which the device may not have sent yet.
    /// So it waits until a request is in flight, whose interrupt then serves for both.
    #[inline]
    pub fn ask_for_interrupt(&self, machine: &impl Machine) -> bool {
        if !self.has_event_index || self.in_flight == 0 {
            return false;
        }
        machine.store16(self.areas.used_event(self.size), self.next_used);
        fence(Ordering::SeqCst);
        true
    }

    /// How many requests the device has finished since they were last taken.
    #[inline]
    pub fn finished(&self, machine: &impl Machine) -> Result<u16, BadDevice> {
        let index = machine.load16(self.areas.device + INDEX);
        fence(Ordering::Acquire);
        let count = index.wrapping_sub(self.next_used);
        if count > self.in_flight {
            return Err(BadDevice);
        }
        Ok(count)
    }

    /// Gives the next of those, for the caller to complete, and how many bytes the device claims to
    /// have written.
    #[inline]
    pub fn take_finished(
        &mut self,
        machine: &impl Machine,
    ) -> Result<(&mut Request, u32), BadDevice> {
        let entry = self.areas.device + ENTRIES + self.slot(self.next_used) * USED_ENTRY_BYTES;
        let head = machine.load32(entry);
        let written = machine.load32(entry + 4);
        let request = self.requests.get_mut(head as usize).ok_or(BadDevice)?;
        if request.pieces.is_empty() || u64::from(written) > request.bytes() {
            return Err(BadDevice);
        }
        match request.table {
            Some(_) => self.free.push(head as u16),
            None => self
                .free
                .extend(request.pieces.iter().map(|piece| piece.descriptor)),
        }
        self.next_used = self.next_used.wrapping_add(1);
        self.in_flight -= 1;
        Ok((request, written))
    }

    /// Takes back all that is in flight, and frees the ring.
    pub fn close(mut self, context: &Context<impl Machine>) {
        for request in &mut self.requests {
            request.abandon(context);
        }
        context.give_back_block(self.areas.descriptors, bytes(self.size));
    }

    fn descriptors_for(&self, request: &Request) -> usize {
        if self.wants_table_for(request) {
            1
        } else {
            request.pieces.len()
        }
    }

    #[inline]
    fn take_descriptor(&mut self) -> u16 {
        self.free.pop().unwrap_or_else(|| {
            self.requests.push(Box::default());
            (self.requests.len() - 1) as u16
        })
    }

    fn slot(&self, index: u16) -> u64 {
        (index & (self.size - 1)).into()
    }
}

fn layout(start: u64, size: u16) -> Areas {
    Areas::legacy(start, size, PAGE_SIZE).expect("the pool is in RAM")
}

fn bytes(size: u16) -> u64 {
    layout(0, size).device + split::used_ring_bytes(size)
}

fn at(table: u64, index: u16) -> u64 {
    table + u64::from(index) * DESCRIPTOR_BYTES
}

/// Writes each piece to its descriptor in `table`, linked to the next.
#[inline]
fn write_chain(machine: &impl Machine, table: u64, pieces: &[Piece]) {
    // The flags and the link, as the upper half of a descriptor's second word has them.
    let mut link = 0;
    for piece in pieces.iter().rev() {
        let write = if piece.is_writable { WRITE } else { 0 };
        let descriptor = at(table, piece.descriptor);
        machine.store64(descriptor, piece.address);
        machine.store64(
            descriptor + 8,
            u64::from(piece.size) | (link | u64::from(write)) << 32,
        );
        link = u64::from(NEXT) | u64::from(piece.descriptor) << 16;
    }
}
