// SPDX-License-Identifier: GPL-2.0-only
//! Takes frames from the inbox to the client's buffers, with those offloads that its driver has taken.

use core::iter;
use core::ops::Range;

use krustvm_format::ring::{self, ENTRIES, Request};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::HEADER_BYTES;
use super::segment::{Segment, Version};
use crate::abi::{Call, Envelope, Slots};
use crate::program::rings::Rings;
use crate::program::{BadClient, Sandbox};

const F_GUEST_CSUM: u32 = 1 << 1;
const F_GUEST_TSO4: u32 = 1 << 7;
const F_GUEST_TSO6: u32 = 1 << 8;
const F_MRG_RXBUF: u32 = 1 << 15;
pub const FEATURES: u32 = F_GUEST_CSUM | F_GUEST_TSO4 | F_GUEST_TSO6 | F_MRG_RXBUF;

const NEEDS_CSUM: u8 = 1;
const DATA_VALID: u8 = 2;
const GSO_TCPV4: u8 = 1;
const GSO_TCPV6: u8 = 4;
/// The most frames that a turn takes. They hold more than the largest packet does.
const BATCH: usize = 64;

/// What virtio puts before a packet.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
struct Header {
    flags: u8,
    gso_type: u8,
    hdr_len: u16,
    gso_size: u16,
    csum_start: u16,
    csum_offset: u16,
    num_buffers: u16,
}

/// A frame in the inbox.
struct Frame {
    /// In the staging.
    place: Range<usize>,
    is_checked: bool,
}

/// An empty buffer in the link.
#[derive(Clone, Copy, Default)]
struct Buffer {
    offset: u32,
    bytes: u32,
}

pub struct Receiver {
    /// No more requests are ever unanswered.
    buffers: [Buffer; ENTRIES as usize],
    buffer_count: usize,
    /// The features that the client's driver has taken, as of this turn.
    accepted: u32,
}

impl Receiver {
    pub fn new() -> Self {
        Self {
            buffers: [Buffer::default(); _],
            buffer_count: 0,
            accepted: 0,
        }
    }

    pub fn add_buffer(&mut self, request: &Request) -> Result<(), BadClient> {
        if request.readable != 0 || (request.writable as usize) < HEADER_BYTES {
            return Err(BadClient);
        }
        self.buffers[self.buffer_count] = Buffer {
            offset: request.offset,
            bytes: request.writable,
        };
        self.buffer_count += 1;
        Ok(())
    }

    /// Takes as many frames as wait and have a buffer, and says whether more may.
    pub fn turn(&mut self, sandbox: &mut impl Sandbox, rings: &mut Rings) -> bool {
        let most = self.buffer_count.min(BATCH) as u64;
        let Some(slots) = sandbox.call(Call::Receive(most)) else {
            return false;
        };
        let mut slots: Slots = zerocopy::transmute!(slots);
        let is_full = u64::from(slots.count) == most;
        self.accepted = sandbox.load(ring::ACCEPTED_FEATURES);
        while slots.count != 0 {
            let taken = self.take_packet(sandbox, rings, slots);
            slots.first = slots.first.wrapping_add(taken);
            slots.count -= taken;
        }
        is_full && self.buffer_count != 0
    }

    fn has(&self, features: u32) -> bool {
        self.accepted & features == features
    }

    /// Gives the client the first of `slots`, with all that can be joined to it. Returns their number.
    fn take_packet(&mut self, sandbox: &mut impl Sandbox, rings: &mut Rings, slots: Slots) -> u32 {
        let first = frame(sandbox, slots.first);
        let Some((whole, count)) = self.join(sandbox, slots) else {
            let is_valid = first.is_checked && self.has(F_GUEST_CSUM);
            let header = Header {
                flags: if is_valid { DATA_VALID } else { 0 },
                ..Header::default()
            };
            self.deliver(sandbox, rings, header, first.place, iter::empty());
            return 1;
        };
        whole.rewrite(sandbox.staging(first.place.clone()));
        let others = (1..count).map(|index| {
            let start = start_of(slots.first.wrapping_add(index)) + whole.data_start;
            let left = whole.data_bytes - index as usize * whole.step;
            start..start + left.min(whole.step)
        });
        self.deliver(sandbox, rings, header_for(&whole), first.place, others);
        count
    }

    /// Joins the first two or more of `slots` if it may, and gives their number too.
    fn join(&self, sandbox: &mut impl Sandbox, slots: Slots) -> Option<(Segment, u32)> {
        if slots.count == 1 || !self.has(F_GUEST_CSUM | F_MRG_RXBUF) {
            return None;
        }
        let mut whole = segment(sandbox, slots.first)?;
        let feature = match whole.version() {
            Version::V4 => F_GUEST_TSO4,
            Version::V6 => F_GUEST_TSO6,
        };
        let mut count = 1;
        while self.has(feature)
            && count < slots.count
            && let Some(next) = segment(sandbox, slots.first.wrapping_add(count))
            && whole.join(&next)
        {
            count += 1;
        }
        (count > 1).then_some((whole, count))
    }

    /// Copies a packet whose bytes are at `first` and then at `others`. Without room, it is lost.
    fn deliver(
        &mut self,
        sandbox: &mut impl Sandbox,
        rings: &mut Rings,
        mut header: Header,
        first: Range<usize>,
        mut others: impl Iterator<Item = Range<usize>> + Clone,
    ) {
        // The header takes the place of the envelope.
        let mut piece = first.start - HEADER_BYTES..first.end;
        let bytes = piece.len() + others.clone().map(|piece| piece.len()).sum::<usize>();
        let Some(count) = self.buffers_for(bytes) else {
            return;
        };
        header.num_buffers = count as u16;
        sandbox
            .staging(piece.start..first.start)
            .copy_from_slice(header.as_bytes());

        for _ in 0..count {
            self.buffer_count -= 1;
            let buffer = self.buffers[self.buffer_count];
            let mut written = 0;
            while written < buffer.bytes as usize && !piece.is_empty() {
                let size = piece.len().min(buffer.bytes as usize - written);
                sandbox.give(
                    piece.start..piece.start + size,
                    buffer.offset as usize + written,
                );
                written += size;
                piece.start += size;
                if piece.is_empty() {
                    piece = others.next().unwrap_or(piece);
                }
            }
            rings.answer(sandbox, buffer.offset, written as u32);
        }
    }

    /// How many of the next buffers hold so many `bytes`.
    fn buffers_for(&self, bytes: usize) -> Option<usize> {
        let most = if self.has(F_MRG_RXBUF) { usize::MAX } else { 1 };
        let mut next = self.buffers[..self.buffer_count].iter().rev().take(most);
        let mut room = 0;
        let last = next.position(|buffer| {
            room += buffer.bytes as usize;
            room >= bytes
        });
        last.map(|last| last + 1)
    }
}

/// Where the frame in this `slot` starts.
fn start_of(slot: u32) -> usize {
    Slots::offset(slot) + size_of::<Envelope>()
}

#[inline]
fn frame(sandbox: &mut impl Sandbox, slot: u32) -> Frame {
    let start = start_of(slot);
    let envelope = Envelope::read_from_bytes(sandbox.staging(Slots::offset(slot)..start));
    let envelope = envelope.expect("that is its size");
    Frame {
        place: start..start + envelope.bytes as usize,
        is_checked: envelope.is_checked != 0,
    }
}

/// A joined packet gets a new checksum, so only a frame that is known to be whole may go into one.
#[inline]
fn segment(sandbox: &mut impl Sandbox, slot: u32) -> Option<Segment> {
    let frame = Some(frame(sandbox, slot)).filter(|frame| frame.is_checked)?;
    Segment::read(sandbox.staging(frame.place))
}

fn header_for(whole: &Segment) -> Header {
    Header {
        flags: NEEDS_CSUM,
        gso_type: match whole.version() {
            Version::V4 => GSO_TCPV4,
            Version::V6 => GSO_TCPV6,
        },
        hdr_len: whole.data_start as u16,
        gso_size: whole.step as u16,
        csum_start: whole.tcp_start as u16,
        csum_offset: Segment::CHECKSUM_AT as u16,
        num_buffers: 0,
    }
}
