// SPDX-License-Identifier: GPL-2.0-only
//! Seeded steps against a specification. `fuzz/` takes the same steps, guided by coverage.

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use crate::effort::seeded_bytes;
use crate::oracle::Subject;
use crate::rig::Defect;

/// Follows `bytes` bytes of each seed. Gives each step that was accepted, and each that was refused.
pub fn outcomes<S: Subject>(seeds: u64, bytes: usize) -> BTreeSet<(&'static str, bool)> {
    let (mut kinds, mut steps) = (BTreeSet::new(), 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let tally = S::follow(&seeded_bytes(seed, bytes), None);
        steps += tally.values().sum::<u64>();
        kinds.extend(tally.into_keys());
    }
    println!("figure: {steps} steps");
    kinds
}

/// Requires that each of `defects` makes one of the seeds fail.
pub fn assert_noticed<S: Subject>(seeds: u64, bytes: usize, defects: &[Defect]) {
    for &defect in defects {
        let follow = |seed| S::follow(&seeded_bytes(seed, bytes), Some(defect));
        let is_noticed = |seed| catch_unwind(|| follow(seed)).is_err();
        assert!((0..seeds).any(is_noticed), "{defect:?} goes unnoticed");
    }
}
