// SPDX-License-Identifier: GPL-2.0-only
//! Seeded steps against the specification. `fuzz/` takes the same steps, guided by coverage.

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use crate::effort::*;
use crate::oracle::{Dice, Linking};
use crate::rig::*;

fn follow(seed: u64, defect: Option<Defect>) -> Linking {
    let (bytes, mut linking) = (seeded_bytes(seed, 1 << 11), Linking::new());
    defect.inspect(|&defect| linking.rig.machine.inject(defect));
    let mut dice = Dice::new(&bytes);
    while linking.roll(&mut dice) {}
    linking.finish();
    linking
}

#[test]
fn links_change_as_the_specification_says() {
    let (mut kinds, mut steps) = (BTreeSet::new(), 0);
    for seed in 0..effort(6, 1000) {
        println!("seed {seed}");
        let tally = follow(seed, None).tally;
        steps += tally.values().sum::<u64>();
        kinds.extend(tally.into_keys());
    }
    println!("figure: {steps} steps");
    // Five steps are both accepted and refused, and no revocation is refused.
    assert_eq!(kinds.len(), 11, "{kinds:?}");
}

#[test]
fn specification_notices_each_defect_in_a_revocation() {
    use Defect::*;
    for defect in [NoInvalidation, LocalInvalidation, InvalidationOfWrongVmid] {
        let is_noticed = |seed| catch_unwind(|| follow(seed, Some(defect))).is_err();
        assert!((0..8).any(is_noticed), "{defect:?} goes unnoticed");
    }
}
