// SPDX-License-Identifier: GPL-2.0-only
//! virtio-net, by version 1.2 of the specification, with one pair of queues.

mod receiver;
mod segment;

use krustvm_format::ring::Request;

use super::rings::Rings;
use super::{BATCH, BadClient, Program, Sandbox};
use crate::abi::{Call, MOST_FRAME_BYTES, Terms};
use receiver::Receiver;

const DEVICE_TYPE: u32 = 1;
const F_MAC: u32 = 1 << 5;
const RECEIVE_QUEUE: u32 = 0;
const HEADER_BYTES: usize = 12;

/// A client's network card.
pub struct Net {
    rings: Rings,
    receiver: Receiver,
    /// The bytes of a frame at the start of the staging, for which the card has had no room.
    unsent: Option<u64>,
}

impl Program for Net {
    fn start(sandbox: &mut impl Sandbox, terms: &Terms) -> Result<Self, BadClient> {
        Ok(Self {
            rings: Rings::open(
                sandbox,
                terms,
                DEVICE_TYPE,
                F_MAC | receiver::FEATURES,
                &terms.mac,
            )?,
            receiver: Receiver::new(),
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
        let has_more_frames = self.receiver.turn(sandbox, &mut self.rings);
        self.rings.announce(sandbox);
        Ok(taken == BATCH || has_more_frames || self.unsent.is_some())
    }
}

impl Net {
    fn begin(&mut self, sandbox: &mut impl Sandbox, request: &Request) -> Result<(), BadClient> {
        if request.queue == RECEIVE_QUEUE {
            return self.receiver.add_buffer(request);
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
}
