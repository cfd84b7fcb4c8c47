// SPDX-License-Identifier: GPL-2.0-only
//! One client's place in the service, and the life of its sandboxes.
//!
//! Each grant of the client's gets a new sandbox. When one fails, the kernel gives the pages back, and
//! the client grants them again and repeats its requests. No other client notices.

use super::gic::Gic;
use super::memory::{Memory, Staging};
use super::rcore::{self, Share};
use super::space::{Space, Trap};
use super::time;
use crate::abi::{Call, NOTHING, Terms};
use crate::config::Client;
use crate::rules::turn::Turn;

/// A client gets a new sandbox no more often than this, or it could keep the service busy with those.
const FORK_MICROSECONDS: u64 = 20_000;
const AFTER_FAILURE_MICROSECONDS: u64 = 1_000_000;

pub struct Seat {
    number: usize,
    client: &'static Client,
    space: Space,
    has_sandbox: bool,
    /// The count before which it gets no new one.
    next_fork: u64,
    turn: Turn,
    /// Only the first failure is logged, so that no client can fill the host's disk.
    has_failed: bool,
}

impl Seat {
    pub fn new(
        memory: &mut Memory,
        number: usize,
        client: &'static Client,
        staging: Staging,
        program: &[u8],
    ) -> Self {
        Self {
            number,
            client,
            space: Space::new(memory, number, staging, program),
            has_sandbox: false,
            next_fork: 0,
            turn: Turn::default(),
            has_failed: false,
        }
    }

    /// Ends or forks a sandbox, as the link's state asks. Says whether a grant still waits for one.
    pub fn follow_link(&mut self, admit: impl FnOnce() -> Option<Terms>) -> bool {
        let share = rcore::link_state(self.number).share;
        self.has_sandbox &= share == Share::Accepted;
        if share != Share::Granted {
            return false;
        }
        let Some(terms) = time::has_come(self.next_fork).then(admit).flatten() else {
            return true;
        };
        // If the client has revoked meanwhile, its next grant is news again.
        if let Some(link) = rcore::link_accept(self.number) {
            self.space.fork(link, terms);
            (self.has_sandbox, self.turn) = (true, Turn::default());
            self.next_fork = time::after_microseconds(FORK_MICROSECONDS);
        }
        false
    }

    /// Runs the sandbox for a turn, in which it has the device `serve` its calls. Says whether it has
    /// more to do.
    #[inline]
    pub fn take_turn(&mut self, gic: &mut Gic, mut serve: impl FnMut(Call) -> Option<u64>) -> bool {
        self.space.select();
        let (mut must_ring, mut has_more) = (false, false);
        while self.has_sandbox {
            let call = match self.space.enter() {
                Trap::Call(words) => Call::decode(words),
                Trap::Fault => None,
                Trap::Interrupt if gic.end_interrupts() => {
                    has_more = self.count_tick();
                    break;
                }
                Trap::Interrupt => continue,
            };
            match call {
                None => self.end_sandbox("has failed"),
                Some(Call::Quit) => self.end_sandbox("has had an impossible request"),
                Some(Call::Ring) => must_ring = true,
                Some(last @ (Call::Wait | Call::Yield)) => {
                    has_more = self.turn.end(last == Call::Yield);
                    break;
                }
                Some(call) => self.space.reply(serve(call).unwrap_or(NOTHING)),
            }
        }
        if must_ring {
            rcore::link_ring(self.number);
        }
        has_more
    }

    /// Says whether the sandbox may go on.
    #[cold]
    fn count_tick(&mut self) -> bool {
        if !self.turn.tick() {
            self.end_sandbox("is stuck");
        }
        self.has_sandbox
    }

    #[cold]
    fn end_sandbox(&mut self, cause: &str) {
        self.has_sandbox = false;
        // A sandbox also faults when its client revokes, which is no failure.
        if rcore::link_state(self.number).share != Share::Accepted {
            return;
        }
        if !core::mem::replace(&mut self.has_failed, true) {
            say!(
                "the sandbox of {} {cause}, and is replaced",
                self.client.owner.shown()
            );
        }
        self.next_fork = time::after_microseconds(AFTER_FAILURE_MICROSECONDS);
        rcore::link_revoke(self.number);
    }
}
