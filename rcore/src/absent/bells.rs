// SPDX-License-Identifier: GPL-2.0-only
//! Stands in for `vm::bells` in a core that links no VMs.

#![allow(missing_docs)]

use crate::Error;
use crate::ids::VmId;
use crate::regions::Area;

pub struct Bells;

impl Bells {
    pub fn new(_: &mut Area, _: usize) -> Result<Self, Error> {
        Ok(Self)
    }

    pub fn of(&self, _: VmId) -> &Self {
        self
    }

    pub fn reset(&self) {}
}
