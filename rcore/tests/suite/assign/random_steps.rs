// SPDX-License-Identifier: GPL-2.0-only
//! Seeded steps against the specification.

use crate::effort::*;
use crate::oracle::Devices;
use crate::rig::*;
use crate::search::seeded;

const BYTES: usize = 1 << 11;

#[test]
fn functions_change_hands_as_the_specification_says() {
    let kinds = seeded::outcomes::<Devices>(effort(8, 1000), BYTES);
    // Five steps are both accepted and refused.
    assert_eq!(kinds.len(), 10, "{kinds:?}");
}

#[test]
fn specification_notices_each_defect_in_a_hand_over() {
    use Defect::*;
    let defects = [NoFunctionReset, NoInvalidation, NoSmmuInvalidation];
    seeded::assert_noticed::<Devices>(8, BYTES, &defects);
}
