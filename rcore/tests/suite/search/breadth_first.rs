// SPDX-License-Identifier: GPL-2.0-only
//! Visits every state that some moves can reach.

use std::collections::{HashSet, VecDeque};

/// A machine beside its specification. It panics when the two disagree.
pub trait Space {
    type Move;
    /// All that a move can change.
    type Saved;

    /// Each move to try from here, whether it is allowed or not, and always in the same order.
    fn moves(&self) -> Vec<Self::Move>;

    fn make(&mut self, next: Self::Move);

    /// Two states with the same text count as one.
    fn state(&self) -> String;

    fn save(&self) -> Self::Saved;

    fn go_back(&mut self, saved: &Self::Saved);

    /// Ends every VM, and checks that nothing is left of any.
    fn finish(&mut self);
}

/// Gives the number of states, and of steps.
pub fn explore(mut space: impl Space) -> (usize, u64) {
    let start = space.save();
    let (mut seen, mut paths) = (HashSet::from([space.state()]), VecDeque::from([vec![]]));
    let mut tried = 0;
    // A path holds the number of each move, since a saved state takes megabytes.
    while let Some(path) = paths.pop_front() {
        space.go_back(&start);
        for &number in &path {
            space.make(space.moves().swap_remove(usize::from(number)));
        }
        let (saved, here) = (space.save(), space.state());
        for (number, next) in (0u8..).zip(space.moves()) {
            space.make(next);
            tried += 1;
            let there = space.state();
            if there != here {
                if seen.insert(there) {
                    paths.push_back([&path[..], &[number]].concat());
                }
                space.go_back(&saved);
            }
        }
        space.finish();
    }
    (seen.len(), tried)
}
