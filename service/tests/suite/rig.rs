// SPDX-License-Identifier: GPL-2.0-only
//! A sandbox whose client and kernel are the test's. It panics where the real one would fault.

use std::collections::VecDeque;
use std::ops::Range;

use krustvm_format::ring::{self, LINK_BYTES, Request};
use krustvm_service::abi::{
    Call, Envelope, Operation, Outcome, SECTOR, STAGING_BYTES, Slots, Terms,
};
use krustvm_service::config::{Client, Owner};
use krustvm_service::program::Sandbox;
use krustvm_service::rules::disk::{Account, Checked};
use proptest::test_runner::{Config, RngSeed};
use zerocopy::IntoBytes;

/// The client's range of the disk. The bytes around it are other clients'.
pub const RANGE: Range<usize> = 0x1_0000..0x5_0000;
pub const NEIGHBOURS: u8 = 0xca;
pub const OUTCOMES: [Outcome; 3] = [Outcome::Done, Outcome::Failed, Outcome::TryAgain];
pub const TERMS: Terms = Terms {
    sectors: (RANGE.end - RANGE.start) as u64 / SECTOR,
    block_bytes: 512,
    most_bytes: 128 << 10,
    tags: 8,
    mac: [2, 0, 0, 0, 0, 1],
    key: [0; _],
    identity: [7; _],
};

/// Seeded, and quick unless `make assurance` runs it.
pub fn search(quick: u32) -> Config {
    let is_thorough = std::env::var_os("KRUSTVM_THOROUGH").is_some();
    Config {
        cases: if is_thorough { 200 * quick } else { quick },
        rng_seed: RngSeed::Fixed(22),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn client(number: u8, start: u64, size: u64) -> Client {
    let mut name = [0; 32];
    name[..2].copy_from_slice(&[b'c', b'0' + number]);
    Client {
        owner: Owner {
            signer: [1; 32],
            name,
        },
        start,
        size,
        mac: [2, 0, 0, 0, 0, number],
        may_reuse: 0,
    }
}

pub struct Rig {
    pub link: Vec<u8>,
    staging: Vec<u8>,
    pub account: Account,
    pub disk: Vec<u8>,
    /// What the disk has, and has yet to do.
    pub commands: Vec<Checked>,
    pub sent: Vec<Vec<u8>>,
    pub has_room: bool,
    /// Each frame, and whether the card has found its checksum right.
    pub arriving: VecDeque<(Vec<u8>, bool)>,
    next_slot: u32,
    pub rings: u32,
    answers: u32,
}

impl Rig {
    pub fn new() -> Self {
        let mut disk = vec![NEIGHBOURS; RANGE.end + RANGE.start];
        disk[RANGE].fill(0);
        let mut rig = Self {
            link: vec![0; LINK_BYTES],
            staging: vec![0; STAGING_BYTES],
            account: Account::new(RANGE.start as u64, TERMS),
            disk,
            commands: Vec::new(),
            sent: Vec::new(),
            has_room: true,
            arriving: VecDeque::new(),
            next_slot: u32::MAX - 2,
            rings: 0,
            answers: 0,
        };
        rig.store(ring::CLIENT_FORMAT, ring::FORMAT);
        rig
    }

    /// The client's next request, with as much of `bytes` as fits in the link.
    pub fn post(&mut self, request: Request, bytes: &[u8]) {
        let place = self.link.iter_mut().skip(request.offset as usize);
        place.zip(bytes).for_each(|(to, from)| *to = *from);
        let count = self.load(ring::REQUEST_COUNT);
        let words = [
            request.offset,
            request.queue,
            request.readable,
            request.writable,
        ];
        for (index, word) in words.into_iter().enumerate() {
            self.store(ring::request_at(count) + 4 * index, word);
        }
        self.store(ring::REQUEST_COUNT, count.wrapping_add(1));
    }

    /// The offset and the written bytes of each new answer.
    pub fn take_answers(&mut self) -> Vec<(u32, u32)> {
        let count = self.load(ring::ANSWER_COUNT);
        let entries = (std::mem::replace(&mut self.answers, count)..count).map(ring::answer_at);
        entries
            .map(|at| (self.load(at), self.load(at + 4)))
            .collect()
    }

    /// The disk does the command at this place among those that it has.
    pub fn complete(&mut self, index: usize, outcome: Outcome) {
        let is_done = outcome == Outcome::Done;
        let command = self.commands.remove(index);
        let bytes = command.blocks as usize * 512;
        let disk = &mut self.disk[command.first_block as usize * 512..][..bytes];
        let staging = &mut self.staging[command.offset as usize..][..bytes];
        match command.operation {
            Operation::Read if is_done => staging.copy_from_slice(disk),
            Operation::Write if is_done => disk.copy_from_slice(staging),
            _ => {}
        }
        self.account.end(command.tag, outcome);
    }

    fn fill_slots(&mut self, most: u64) -> Slots {
        let (first, count) = (self.next_slot, self.arriving.len().min(most as usize));
        for (frame, is_checked) in self.arriving.drain(..count) {
            let envelope = Envelope {
                bytes: frame.len() as u64,
                is_checked: is_checked.into(),
            };
            let slot = [envelope.as_bytes(), &frame].concat();
            self.staging[Slots::offset(self.next_slot)..][..slot.len()].copy_from_slice(&slot);
            self.next_slot = self.next_slot.wrapping_add(1);
        }
        Slots {
            first,
            count: count as u32,
        }
    }

    pub fn neighbours_are_unharmed(&self) -> bool {
        let others = self.disk[..RANGE.start]
            .iter()
            .chain(&self.disk[RANGE.end..]);
        let has_their_bytes =
            |memory: &[u8]| memory.chunks(64).any(|part| part == [NEIGHBOURS; 64]);
        others.copied().all(|byte| byte == NEIGHBOURS) && !has_their_bytes(&self.staging)
    }
}

impl Sandbox for Rig {
    fn load(&self, offset: usize) -> u32 {
        assert!(offset.is_multiple_of(4));
        u32::from_le_bytes(*self.link[offset..].first_chunk().unwrap())
    }

    fn store(&mut self, offset: usize, value: u32) {
        assert!(offset.is_multiple_of(4));
        self.link[offset..offset + 4].copy_from_slice(&value.to_le_bytes());
    }

    fn fetch(&mut self, from: Range<usize>, to: usize) {
        self.staging[to..to + from.len()].copy_from_slice(&self.link[from]);
    }

    fn give(&mut self, from: Range<usize>, to: usize) {
        self.link[to..to + from.len()].copy_from_slice(&self.staging[from]);
    }

    fn staging(&mut self, range: Range<usize>) -> &mut [u8] {
        &mut self.staging[range]
    }

    fn call(&mut self, call: Call) -> Option<u64> {
        assert_eq!(Call::decode(call.encode()), Some(call));
        match call {
            Call::Ring => self.rings += 1,
            Call::Submit(command) => self.commands.push(self.account.admit(command)?),
            Call::Finished => return self.account.take_finished(),
            Call::Send(bytes) if self.has_room => {
                self.sent.push(self.staging[..bytes as usize].into())
            }
            Call::Send(_) => return None,
            Call::Receive(most) => return Some(zerocopy::transmute!(self.fill_slots(most))),
            Call::Wait | Call::Yield | Call::Quit => {
                unreachable!("only the loop around a program ends turns")
            }
        }
        Some(0)
    }
}
