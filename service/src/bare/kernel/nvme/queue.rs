// SPDX-License-Identifier: GPL-2.0-only
//! A pair of NVMe queues.

use crate::abi::Outcome;
use crate::bare::kernel::memory::{Buffer, Memory, order_device_reads};
use crate::bare::kernel::mmio::Registers;
use crate::bare::kernel::time;

const DOORBELLS: u64 = 0x1000;
const COMPLETION_WORDS: usize = 4;
// The last word of a completion.
const PHASE: u32 = 1 << 16;
const STATUS: u32 = u32::MAX << 17;
const DO_NOT_RETRY: u32 = 1 << 31;

/// A command's fields, but for its id.
#[derive(Clone, Copy, Default)]
pub struct Command {
    pub opcode: u8,
    pub namespace: u32,
    /// Its two pointers to data.
    pub data: [u64; 2],
    /// Its words 10 to 12.
    pub words: [u32; 3],
}

pub struct Queue {
    registers: Registers,
    /// The offsets of its two doorbells.
    doorbells: [u64; 2],
    pub entries: usize,
    pub submissions: Buffer,
    pub completions: Buffer,
    tail: usize,
    /// What the device has been told of that.
    announced_tail: usize,
    head: usize,
    phase: u32,
    /// The caller keeps this below `entries`.
    pub in_flight: usize,
}

impl Queue {
    /// The pair with this `number`, on a controller whose doorbells are `stride` bytes apart.
    pub fn new(
        memory: &mut Memory,
        registers: Registers,
        stride: u64,
        number: u64,
        entries: usize,
    ) -> Self {
        Self {
            registers,
            doorbells: [0, 1].map(|half| DOORBELLS + (2 * number + half) * stride),
            entries,
            submissions: memory.take(entries * size_of::<[u64; 8]>()),
            completions: memory.take(entries * size_of::<[u32; COMPLETION_WORDS]>()),
            tail: 0,
            announced_tail: 0,
            head: 0,
            phase: PHASE,
            in_flight: 0,
        }
    }

    /// The device sees it after [`Self::announce`].
    #[inline]
    pub fn push(&mut self, id: u16, command: Command) {
        let [ten, eleven, twelve] = command.words.map(u64::from);
        let [first, second] = command.data;
        let head =
            u64::from(command.opcode) | u64::from(id) << 16 | u64::from(command.namespace) << 32;
        self.submissions.set(
            self.tail,
            [head, 0, 0, first, second, ten | eleven << 32, twelve, 0],
        );
        self.tail = (self.tail + 1) % self.entries;
        self.in_flight += 1;
    }

    #[inline]
    pub fn announce(&mut self) {
        if self.announced_tail != self.tail {
            self.announced_tail = self.tail;
            self.registers.write(self.doorbells[0], self.tail as u32);
        }
    }

    /// Has `end` take the id of each command that has ended, and its outcome.
    #[inline]
    pub fn drain(&mut self, mut end: impl FnMut(u16, Outcome)) {
        let first = self.head;
        while self.in_flight != 0 {
            let word: u32 = self.completions.get(self.head * COMPLETION_WORDS + 3);
            if word & PHASE != self.phase {
                break;
            }
            order_device_reads();
            let outcome = match word & STATUS {
                0 => Outcome::Done,
                DO_NOT_RETRY.. => Outcome::Failed,
                _ => Outcome::TryAgain,
            };
            end(word as u16, outcome);
            self.in_flight -= 1;
            self.head = (self.head + 1) % self.entries;
            self.phase ^= if self.head == 0 { PHASE } else { 0 };
        }
        if self.head != first {
            self.registers.write(self.doorbells[1], self.head as u32);
        }
    }

    /// Runs one command on an idle pair, and says whether it has succeeded. After a reset, a disk may
    /// take a while before it does.
    pub fn run(&mut self, command: Command) -> bool {
        let mut outcome = Outcome::TryAgain;
        time::wait_for(super::PATIENCE_SECONDS, || {
            if self.in_flight == 0 {
                self.push(0, command);
                self.announce();
            }
            self.drain(|_, latest| outcome = latest);
            outcome != Outcome::TryAgain
        });
        outcome == Outcome::Done
    }
}
