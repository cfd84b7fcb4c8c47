// SPDX-License-Identifier: GPL-2.0-only
//! The service's side of a link's two rings.

use core::mem;

use krustvm_format::ring::{self, CONFIG_BYTES, ENTRIES, LINK_BYTES, Request, UNIT};

use super::{BadClient, Sandbox};
use crate::abi::{Call, Terms};

/// How far a sandbox has come in them.
pub struct Rings {
    requests: u32,
    answers: u32,
    is_unannounced: bool,
}

impl Rings {
    /// Tells the client of its device, by virtio's `device_type`, `features` and `config`.
    pub fn open(
        sandbox: &mut impl Sandbox,
        terms: &Terms,
        device_type: u32,
        features: u32,
        config: &[u8],
    ) -> Result<Self, BadClient> {
        if sandbox.load(ring::CLIENT_FORMAT) != ring::FORMAT {
            return Err(BadClient);
        }
        let mut padded = [0; CONFIG_BYTES];
        padded[..config.len()].copy_from_slice(config);
        for (bytes, start) in [
            (&padded[..], ring::CONFIG),
            (&terms.identity, ring::IDENTITY),
        ] {
            for (word, offset) in bytes.as_chunks().0.iter().zip((start..).step_by(4)) {
                sandbox.store(offset, u32::from_le_bytes(*word));
            }
        }
        sandbox.store(ring::DEVICE_TYPE, device_type);
        sandbox.store(ring::FEATURES, features);
        sandbox.store(ring::SERVICE_FORMAT, ring::FORMAT);
        Ok(Self {
            requests: 0,
            answers: 0,
            is_unannounced: true,
        })
    }

    /// Takes the next request, if there is one. All of its bytes lie in the link, beyond the rings.
    #[inline]
    pub fn take(&mut self, sandbox: &impl Sandbox) -> Result<Option<Request>, BadClient> {
        if sandbox.load(ring::REQUEST_COUNT) == self.requests {
            return Ok(None);
        }
        let entry = ring::request_at(self.requests);
        let [offset, queue, readable, writable] = [0, 4, 8, 12].map(|at| sandbox.load(entry + at));
        let start = offset as usize;
        let end = start + readable as usize + writable as usize;
        let is_in_place = start.is_multiple_of(UNIT) && ring::DATA <= start && end <= LINK_BYTES;
        if !is_in_place || self.requests.wrapping_sub(self.answers) >= ENTRIES {
            return Err(BadClient);
        }
        self.requests = self.requests.wrapping_add(1);
        Ok(Some(Request {
            offset,
            queue,
            readable,
            writable,
        }))
    }

    /// Ends the request at `offset`, to which so many bytes have been `written`.
    #[inline]
    pub fn answer(&mut self, sandbox: &mut impl Sandbox, offset: u32, written: u32) {
        let entry = ring::answer_at(self.answers);
        sandbox.store(entry, offset);
        sandbox.store(entry + 4, written);
        self.answers = self.answers.wrapping_add(1);
        self.is_unannounced = true;
    }

    /// Shows the client its answers, and rings, if there are any new ones.
    #[inline]
    pub fn announce(&mut self, sandbox: &mut impl Sandbox) {
        if mem::take(&mut self.is_unannounced) {
            sandbox.store(ring::ANSWER_COUNT, self.answers);
            sandbox.call(Call::Ring);
        }
    }
}
