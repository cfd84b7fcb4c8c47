// SPDX-License-Identifier: GPL-2.0-only
//! virtio-net, by version 1.2 of the specification, with one pair of queues.

use krustvm_format::ring::{ENTRIES, Request};

use super::rings::Rings;
use super::{BATCH, BadClient, Program, Sandbox};
use crate::abi::{Call, MOST_FRAME_BYTES, Terms};

const DEVICE_TYPE: u32 = 1;
const F_MAC: u32 = 1 << 5;
const RECEIVE_QUEUE: u32 = 0;
const HEADER_BYTES: usize = 12;

/// A client's network card.
pub struct Net {
    rings: Rings,
    /// The offset and the bytes of each empty buffer. No more requests are ever unanswered.
    buffers: [[u32; 2]; ENTRIES as usize],
    buffer_count: usize,
    /// The bytes of a frame at the start of the staging, for which the card has had no room.
    unsent: Option<u64>,
}

impl Program for Net {
    fn start(sandbox: &mut impl Sandbox, terms: &Terms) -> Result<Self, BadClient> {
        Ok(Self {
            rings: Rings::open(sandbox, terms, DEVICE_TYPE, F_MAC, &terms.mac)?,
            buffers: [[0; 2]; _],
            buffer_count: 0,
            unsent: None,
        })
    }

    fn turn(&mut self, sandbox: &mut impl Sandbox) -> Result<bool, BadClient> {
        let mut taken = 0;
        while self.send(sandbox)
            && taken < BATCH
            && let Some(request) = self.rings.take(sandbox)?
        {
            self.begin(sandbox, &request)?;
            taken += 1;
        }
        let received = (0..BATCH).take_while(|_| self.receive(sandbox)).count();
        self.rings.announce(sandbox);
        Ok(taken == BATCH || received == BATCH || self.unsent.is_some())
    }
}

impl Net {
    fn begin(&mut self, sandbox: &mut impl Sandbox, request: &Request) -> Result<(), BadClient> {
        if request.queue == RECEIVE_QUEUE {
            if request.readable != 0 || (request.writable as usize) < HEADER_BYTES {
                return Err(BadClient);
            }
            self.buffers[self.buffer_count] = [request.offset, request.writable];
            self.buffer_count += 1;
            return Ok(());
        }
        let start = request.offset as usize;
        let frame = start + HEADER_BYTES..start + request.readable as usize;
        if (1..=MOST_FRAME_BYTES).contains(&frame.len()) {
            self.unsent = Some(frame.len() as u64);
            sandbox.fetch(frame, 0);
        }
        self.rings.answer(sandbox, request.offset, 0);
        Ok(())
    }

    /// Says whether the start of the staging is free.
    fn send(&mut self, sandbox: &mut impl Sandbox) -> bool {
        self.unsent
            .take_if(|&mut bytes| sandbox.call(Call::Send(bytes)).is_some());
        self.unsent.is_none()
    }

    /// Takes a frame, if one waits and there is a buffer. One that is too large for that is lost.
    fn receive(&mut self, sandbox: &mut impl Sandbox) -> bool {
        let Some(last) = self.buffer_count.checked_sub(1) else {
            return false;
        };
        let Some(frame) = sandbox.call(Call::Receive) else {
            return false;
        };
        let (from, bytes) = (frame as u32 as usize, (frame >> 32) as usize);
        let [offset, room] = self.buffers[last];
        if HEADER_BYTES + bytes > room as usize {
            return true;
        }
        let start = offset as usize;
        // It asks for nothing, and says that the frame has one buffer.
        for (at, word) in [(0, 0), (4, 0), (8, 1 << 16)] {
            sandbox.store(start + at, word);
        }
        sandbox.give(from..from + bytes, start + HEADER_BYTES);
        self.rings
            .answer(sandbox, offset, (HEADER_BYTES + bytes) as u32);
        self.buffer_count = last;
        true
    }
}
