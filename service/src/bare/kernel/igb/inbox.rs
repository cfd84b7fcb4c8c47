// SPDX-License-Identifier: GPL-2.0-only
//! The frames that wait for one client, in its sandbox's staging. When that is full, more are lost.

use crate::abi::{Envelope, Slots};
use crate::bare::kernel::memory::{Buffer, Staging};

const MOST_BYTES: usize = Slots::BYTES - size_of::<Envelope>();

pub struct Inbox {
    pub staging: Staging,
    /// These count the frames that have come, those that the sandbox has been given, and those that it
    /// reads no more.
    put: u32,
    taken: u32,
    released: u32,
}

impl Inbox {
    pub fn new(staging: Staging) -> Self {
        Self {
            staging,
            put: 0,
            taken: 0,
            released: 0,
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.staging);
    }

    #[inline]
    pub fn put(&mut self, frame: Buffer, is_checked: bool) {
        if self.put.wrapping_sub(self.released) == Slots::IN_INBOX || frame.len() > MOST_BYTES {
            return;
        }
        let slot = self.staging.part(Slots::offset(self.put), Slots::BYTES);
        let envelope = Envelope {
            bytes: frame.len() as u64,
            is_checked: is_checked.into(),
        };
        slot.set(0, envelope);
        slot.part(size_of::<Envelope>(), frame.len())
            .copy_from(frame);
        self.put = self.put.wrapping_add(1);
    }

    /// Answers [`crate::abi::Call::Receive`].
    #[inline]
    pub fn take(&mut self, most: u64) -> Slots {
        let first = self.taken;
        let count = u64::from(self.put.wrapping_sub(first)).min(most) as u32;
        self.released = first;
        self.taken = first.wrapping_add(count);
        Slots { first, count }
    }
}
