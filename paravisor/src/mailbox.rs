// SPDX-License-Identifier: GPL-2.0-only
//! Gives reports and sealing keys to a guest that has no driver to ask Rcore for them.
//!
//! The mailbox is the only function on a PCI bus of its own, and all of it lies in that function's
//! configuration space. Every Linux offers that space as a file, of which only root can write any
//! part or read beyond the header. So the guest's kernel decides who may ask, with no new code.
//!
//! Linux gives a host bridge 4096 bytes there. It looks for capabilities at 0x100, which reads as 0.

use alloc::boxed::Box;

use krustvm_format::paravisor::mailbox::{
    COMMAND, IDENTITY, RECEIPT, REPLY, REPLY_SIZE, REPORT, REQUEST, REQUEST_BYTES, SEALING_KEY,
    SPACE_BYTES, STATUS,
};

use crate::abi::Error;
use crate::machine::{Access, Machine, Page};

const WORD: usize = 4;
/// The key, its version, and whether it is for confined DMA.
const KEY_REPLY_BYTES: usize = 40;

pub struct Mailbox {
    request: [u8; REQUEST_BYTES],
    /// The word that the guest wrote to `COMMAND`, until it has read the reply.
    receipt: u32,
    status: u32,
    reply_size: u32,
    /// It is on the heap, which is never granted.
    reply: Box<Page>,
}

impl Mailbox {
    pub fn new() -> Self {
        Self {
            request: [0; REQUEST_BYTES],
            receipt: 0,
            status: 0,
            reply_size: 0,
            reply: Box::new(Page([0; _])),
        }
    }

    /// Gives what a load has read. `offset` counts from the start of the bus's configuration space.
    #[inline(never)]
    pub fn access(&mut self, machine: &impl Machine, offset: u64, access: Access) -> u64 {
        let (offset, size) = (offset as usize, access.size as usize);
        if offset >= SPACE_BYTES || size > WORD || !offset.is_multiple_of(size) {
            // As from a slot with no function in it.
            return u64::MAX;
        }
        let Some(data) = access.data else {
            let word = self.read_word(offset - offset % WORD);
            let bytes = u64::from(word >> (offset % WORD * 8));
            return bytes & ((1 << (size * 8)) - 1);
        };
        match offset {
            REQUEST..COMMAND => {
                let place = &mut self.request[offset - REQUEST..][..size];
                place.copy_from_slice(&data.to_le_bytes()[..size]);
            }
            COMMAND if size == WORD => self.run(machine, data as u32),
            _ => {}
        }
        0
    }

    fn read_word(&mut self, offset: usize) -> u32 {
        match offset {
            STATUS => self.status,
            REPLY_SIZE => self.reply_size,
            REPLY..RECEIPT => word_at(&self.reply.0, offset - REPLY),
            RECEIPT => {
                let receipt = self.receipt;
                self.wipe();
                receipt
            }
            _ => word_at(&IDENTITY, offset),
        }
    }

    fn wipe(&mut self) {
        self.reply.0.fill(0);
        self.reply_size = 0;
        self.status = 0;
        self.receipt = 0;
    }

    fn run(&mut self, machine: &impl Machine, command: u32) {
        self.wipe();
        let outcome = match command as u8 {
            REPORT => machine.report(&self.request, &mut self.reply),
            SEALING_KEY => self.fetch_key(machine),
            _ => Err(Error::NotSupported as u32),
        };
        self.request.fill(0);
        self.receipt = command;
        match outcome {
            Ok(size) if size <= RECEIPT - REPLY => self.reply_size = size as u32,
            Ok(_) => self.status = Error::TooLarge as u32,
            Err(reason) => self.status = reason,
        }
    }

    fn fetch_key(&mut self, machine: &impl Machine) -> Result<usize, u32> {
        let version = word_at(&self.request, 0);
        let flags = word_at(&self.request, WORD);
        let reply = self.reply.0.first_chunk_mut::<KEY_REPLY_BYTES>();
        machine.sealing_key(version, flags, reply.expect("a page is larger"))?;
        Ok(KEY_REPLY_BYTES)
    }
}

/// Gives 0 beyond the end.
fn word_at(bytes: &[u8], offset: usize) -> u32 {
    let word = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    word.copied().map_or(0, u32::from_le_bytes)
}
