// SPDX-License-Identifier: GPL-2.0-only
//! Stands in for `lifecycle::links` in a core that links no VMs.

#![allow(missing_docs)]

use crate::Error;
use crate::ids::{VmHandle, VmId};
use crate::state::Core;
use crate::sync::{Held, level};
use crate::vm::Progress;

pub fn connect(
    _: &Core,
    _: &mut Held<level::Nothing>,
    _: VmHandle,
    _: VmHandle,
    _: u64,
) -> Result<(), Error> {
    Err(Error::NotSupported)
}

pub fn end_one<L>(_: &Core, _: &mut Held<L>, _: VmId) -> Progress {
    Progress::Done
}
