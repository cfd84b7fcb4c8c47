// SPDX-License-Identifier: GPL-2.0-only
//! What the parts of Rcore that have a specification of their own share, for the searches.

use std::collections::BTreeMap;

use super::Dice;
use crate::rig::*;

/// How often each step has been accepted, and how often refused.
pub type Tally = BTreeMap<(&'static str, bool), u64>;

/// A machine beside the specification of one part of Rcore. It panics when the two disagree.
pub trait Subject: Sized {
    fn new() -> Self;

    fn rig(&self) -> &Rig;

    /// Takes the next step. Returns false when the bytes are spent.
    fn roll(&mut self, dice: &mut Dice) -> bool;

    /// Ends every VM, and checks that nothing is left of any.
    fn finish(self) -> Tally;

    /// Takes all the steps that `bytes` stand for, on a new machine.
    fn follow(bytes: &[u8], defect: Option<Defect>) -> Tally {
        let (mut dice, mut subject) = (Dice::new(bytes), Self::new());
        defect.inspect(|&defect| subject.rig().machine.inject(defect));
        while subject.roll(&mut dice) {}
        subject.finish()
    }
}
