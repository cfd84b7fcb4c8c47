// SPDX-License-Identifier: GPL-2.0-only
//! virtio-blk, by version 1.2 of the specification.
//!
//! A request is answered only once the disk has finished it. So a flush covers every write that the
//! client has seen end, and a request that a restart cuts short can simply be made again.

use core::ops::Range;

use krustvm_format::ring::Request;

use super::rings::Rings;
use super::{BATCH, BadClient, Program, Sandbox};
use crate::abi::{Call, Command, FAILED, MOST_TAGS, Operation, SECTOR, Terms};

const DEVICE_TYPE: u32 = 2;
const F_SIZE_MAX: u32 = 1 << 1;
const F_SEG_MAX: u32 = 1 << 2;
const F_BLK_SIZE: u32 = 1 << 6;
const F_FLUSH: u32 = 1 << 9;
/// virtio limits a request only by the size and the number of its buffers.
const BUFFER_BYTES: u32 = 4096;

const HEADER_BYTES: usize = 16;
const T_IN: u32 = 0;
const T_OUT: u32 = 1;
const T_FLUSH: u32 = 4;
const S_OK: u8 = 0;
const S_IOERR: u8 = 1;
const S_UNSUPP: u8 = 2;

/// What becomes of whole sectors on their way to the disk and back.
#[allow(missing_docs)]
pub trait Cipher {
    fn new(key: &[u8; 64]) -> Self;
    fn encrypt(&self, first_sector: u64, data: &mut [u8]);
    fn decrypt(&self, first_sector: u64, data: &mut [u8]);
}

/// Stores them as they are.
pub struct Plain;

impl Cipher for Plain {
    fn new(_: &[u8; 64]) -> Self {
        Self
    }

    fn encrypt(&self, _: u64, _: &mut [u8]) {}

    fn decrypt(&self, _: u64, _: &mut [u8]) {}
}

/// A request that the disk has.
#[derive(Clone, Copy, Default)]
struct Pending {
    request: Request,
    /// Present for a read.
    sector: Option<u64>,
}

/// A client's disk.
pub struct Block<C> {
    rings: Rings,
    cipher: C,
    most_bytes: usize,
    /// A bit for each tag that it may use.
    tags: u64,
    /// The same for those that are in use.
    busy: u64,
    pending: [Pending; MOST_TAGS],
}

impl<C: Cipher> Program for Block<C> {
    fn start(sandbox: &mut impl Sandbox, terms: &Terms) -> Result<Self, BadClient> {
        let config = [
            terms.sectors as u32,
            (terms.sectors >> 32) as u32,
            BUFFER_BYTES,
            terms.most_bytes / BUFFER_BYTES,
            0,
            terms.block_bytes,
        ];
        let config = config.map(u32::to_le_bytes);
        let features = F_SIZE_MAX | F_SEG_MAX | F_BLK_SIZE | F_FLUSH;
        Ok(Self {
            rings: Rings::open(sandbox, terms, DEVICE_TYPE, features, config.as_flattened())?,
            cipher: C::new(&terms.key),
            most_bytes: terms.most_bytes as usize,
            tags: u64::MAX >> (u64::BITS - terms.tags),
            busy: 0,
            pending: [Pending::default(); _],
        })
    }

    fn turn(&mut self, sandbox: &mut impl Sandbox) -> Result<bool, BadClient> {
        while self.busy != 0
            && let Some(outcome) = sandbox.call(Call::Finished)
        {
            self.finish(sandbox, (outcome & !FAILED) as usize, outcome & FAILED == 0);
        }
        let mut taken = 0;
        while taken < BATCH
            && self.busy != self.tags
            && let Some(request) = self.rings.take(sandbox)?
        {
            self.begin(sandbox, request)?;
            taken += 1;
        }
        self.rings.announce(sandbox);
        Ok(taken == BATCH)
    }
}

impl<C: Cipher> Block<C> {
    fn begin(&mut self, sandbox: &mut impl Sandbox, request: Request) -> Result<(), BadClient> {
        if (request.readable as usize) < HEADER_BYTES || request.writable == 0 {
            return Err(BadClient);
        }
        if let Err(status) = self.submit(sandbox, request) {
            self.answer(sandbox, &request, status);
        }
        Ok(())
    }

    /// Gives the status of a request that the disk does not get.
    fn submit(&mut self, sandbox: &mut impl Sandbox, request: Request) -> Result<(), u8> {
        let header = |at: usize| sandbox.load(request.offset as usize + at);
        let (kind, sector) = (
            header(0),
            u64::from(header(8)) | u64::from(header(12)) << 32,
        );
        let has_only_header = request.readable as usize == HEADER_BYTES;
        let has_only_status = request.writable == 1;
        let operation = match kind {
            T_IN if has_only_header => Operation::Read,
            T_OUT if has_only_status => Operation::Write,
            T_FLUSH if has_only_header && has_only_status => Operation::Flush,
            T_IN | T_OUT | T_FLUSH => return Err(S_IOERR),
            _ => return Err(S_UNSUPP),
        };
        let data = data_of(&request);
        if data.len() > self.most_bytes || !data.len().is_multiple_of(SECTOR as usize) {
            return Err(S_IOERR);
        }
        if operation == Operation::Write {
            sandbox.fetch(data.clone(), data.start);
            self.cipher.encrypt(sector, sandbox.staging(data.clone()));
        }
        let tag = self.busy.trailing_ones();
        let command = Command {
            operation,
            tag: tag.into(),
            sector,
            offset: data.start as u64,
            bytes: data.len() as u64,
        };
        sandbox.call(Call::Submit(command)).ok_or(S_IOERR)?;
        self.busy |= 1 << tag;
        self.pending[tag as usize] = Pending {
            request,
            sector: (operation == Operation::Read).then_some(sector),
        };
        Ok(())
    }

    fn finish(&mut self, sandbox: &mut impl Sandbox, tag: usize, is_done: bool) {
        let Pending { request, sector } = self.pending[tag];
        self.busy &= !(1 << tag);
        if let Some(sector) = sector.filter(|_| is_done) {
            let data = data_of(&request);
            self.cipher.decrypt(sector, sandbox.staging(data.clone()));
            sandbox.give(data.clone(), data.start);
        }
        self.answer(sandbox, &request, if is_done { S_OK } else { S_IOERR });
    }

    fn answer(&mut self, sandbox: &mut impl Sandbox, request: &Request, status: u8) {
        let place = data_of(request).end;
        sandbox.staging(place..place + 1)[0] = status;
        sandbox.give(place..place + 1, place);
        self.rings.answer(sandbox, request.offset, request.writable);
    }
}

/// All that lies between a request's header and its status.
fn data_of(request: &Request) -> Range<usize> {
    let start = request.offset as usize;
    start + HEADER_BYTES..start + (request.readable + request.writable) as usize - 1
}
