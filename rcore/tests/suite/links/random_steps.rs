// SPDX-License-Identifier: GPL-2.0-only
//! Seeded steps against the specification.

use crate::effort::*;
use crate::oracle::Linking;
use crate::rig::*;
use crate::search::seeded;

const BYTES: usize = 1 << 11;

#[test]
fn links_change_as_the_specification_says() {
    let kinds = seeded::outcomes::<Linking>(effort(6, 1000), BYTES);
    // Five steps are both accepted and refused, and no revocation is refused.
    assert_eq!(kinds.len(), 11, "{kinds:?}");
}

#[test]
fn specification_notices_each_defect_in_a_revocation() {
    use Defect::*;
    let defects = [NoInvalidation, LocalInvalidation, InvalidationOfWrongVmid];
    seeded::assert_noticed::<Linking>(8, BYTES, &defects);
}
