// SPDX-License-Identifier: GPL-2.0-only
//! Keeps a sandbox from holding the CPU, and from missing news while it is cut short.

/// A sandbox that is at work for so many ticks without ending a turn is taken to be stuck.
const MOST_TICKS: u32 = 10;

/// One turn of a sandbox's, which each tick of the clock interrupts for the others' sake.
#[derive(Default)]
pub struct Turn {
    ticks: u32,
}

impl Turn {
    /// Says whether the sandbox may go on later.
    pub fn tick(&mut self) -> bool {
        self.ticks += 1;
        self.ticks < MOST_TICKS
    }

    /// Says whether another must follow. News that has come during an interruption may have come after
    /// the sandbox had looked, so it then looks again even if it `has_more` of nothing.
    pub fn end(&mut self, has_more: bool) -> bool {
        core::mem::take(&mut self.ticks) != 0 || has_more
    }
}
