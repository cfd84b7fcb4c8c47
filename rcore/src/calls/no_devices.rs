// SPDX-License-Identifier: GPL-2.0-only
//! Stands in for `devices` in a core that is built without SMMUs, and so is given no device.

use crate::Error;
use crate::arch::state::Registers;
use crate::arch::syndrome::Syndrome;
use crate::metadata::{Local, RcoreMetadata as Core};
use crate::sync::{Held, Nothing};

pub fn any(_: &Core) -> bool {
    false
}

pub fn unless_last<T>(_: &Core, call: impl FnOnce() -> T) -> Option<T> {
    Some(call())
}

pub fn sleep(_: &Local, call: impl FnOnce() -> [u64; 4]) -> [u64; 4] {
    call()
}

pub fn confine(core: &Core, _: &mut Held<Nothing>) -> Result<(), Error> {
    core.platform.trust.confine(|| Ok(()))
}

pub fn refused(_: &Core, _: &mut Held<Nothing>) -> u64 {
    0
}

pub fn ring_doorbell(_: &Core, _: &mut Held<Nothing>, _: &mut Registers, _: &Syndrome) -> bool {
    false
}

pub fn emulate(_: &Core, _: &mut Held<Nothing>, _: &mut Registers, _: &Syndrome) -> Option<()> {
    None
}
