// SPDX-License-Identifier: GPL-2.0-only
//! Seeded steps against the specification.

use crate::effort::*;
use crate::oracle::Moves;
use crate::rig::*;
use crate::search::seeded;

const BYTES: usize = 1 << 12;

#[test]
fn rcore_moves_pages_and_vms_as_the_specification_says() {
    let kinds = seeded::outcomes::<Moves>(effort(4, 200), BYTES);
    // Five steps are both accepted and refused, and a VM is resumed.
    assert_eq!(kinds.len(), 11, "{kinds:?}");
}

#[test]
fn specification_notices_each_defect_in_a_move() {
    use Defect::*;
    let defects = [NoInvalidation, LocalInvalidation, NoZeroing, NoClean];
    seeded::assert_noticed::<Moves>(4, BYTES, &defects);
}
