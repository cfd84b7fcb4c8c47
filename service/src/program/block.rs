// SPDX-License-Identifier: GPL-2.0-only
//! virtio-blk, by version 1.2 of the specification.
//!
//! A request is answered only once the disk has finished it. So a flush covers every write that the
//! client has seen end, and a request that a restart cuts short can simply be made again.

use core::ops::Range;

use krustvm_format::ring::Request;

use super::rings::Rings;
use super::{BATCH, BadClient, Program, Sandbox};
use crate::abi::{Call, Command, MOST_TAGS, Operation, Outcome, SECTOR, Terms};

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
/// As many as Linux's NVMe driver makes. A virtio driver makes none.
const MOST_RETRIES: u8 = 5;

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
    operation: Operation,
    sector: u64,
    retries: u8,
}

impl Pending {
    /// Says whether the disk has taken it.
    #[inline]
    fn submit(&self, sandbox: &mut impl Sandbox, tag: usize) -> bool {
        let data = data_of(&self.request);
        let command = Command {
            operation: self.operation,
            tag: tag as u64,
            sector: self.sector,
            offset: data.start as u64,
            bytes: data.len() as u64,
        };
        sandbox.call(Call::Submit(command)).is_some()
    }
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
            && let Some((tag, outcome)) = sandbox.call(Call::Finished).map(Outcome::split)
        {
            if outcome != Outcome::TryAgain || !self.retry(sandbox, tag) {
                self.finish(sandbox, tag, outcome == Outcome::Done);
            }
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
        let tag = self.busy.trailing_ones() as usize;
        self.pending[tag] = Pending {
            request,
            operation,
            sector,
            retries: 0,
        };
        if !self.pending[tag].submit(sandbox, tag) {
            return Err(S_IOERR);
        }
        self.busy |= 1 << tag;
        Ok(())
    }

    /// Says whether the disk has the request again. A write's data is still in the staging.
    #[cold]
    fn retry(&mut self, sandbox: &mut impl Sandbox, tag: usize) -> bool {
        let pending = &mut self.pending[tag];
        pending.retries += 1;
        pending.retries <= MOST_RETRIES && pending.submit(sandbox, tag)
    }

    fn finish(&mut self, sandbox: &mut impl Sandbox, tag: usize, is_done: bool) {
        let pending = self.pending[tag];
        let request = pending.request;
        self.busy &= !(1 << tag);
        if is_done && pending.operation == Operation::Read {
            let data = data_of(&request);
            self.cipher
                .decrypt(pending.sector, sandbox.staging(data.clone()));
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
