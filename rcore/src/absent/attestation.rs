// SPDX-License-Identifier: GPL-2.0-only
//! Stands in for `trust::attestation` in a core without it, where no image is ever verified.

#![allow(missing_docs)]

use crate::format::Policy;
use crate::ids::VmHandle;
use crate::regions::Area;
use crate::{Error, abi};

/// There is never one of these.
pub enum Identity {}

impl Identity {
    pub fn policy(&self) -> Policy {
        match *self {}
    }
}

pub struct Attester;

impl Attester {
    pub fn new(_: &mut Area, _: &abi::Trust) -> Result<Self, Error> {
        Ok(Self)
    }
}

pub struct PlatformKeys;

impl PlatformKeys {
    pub fn new(_: &abi::Trust) -> Self {
        Self
    }

    pub fn erase(&mut self) {}

    pub fn machine_key(&self) -> Result<[u8; 32], Error> {
        Err(Error::NotSupported)
    }

    pub fn platform_key(&self) -> Result<[u8; 32], Error> {
        Err(Error::NotSupported)
    }
}

pub enum Event {
    Launch,
    End,
    Assign { kind: u32 },
}

/// With no report to carry its head, a log would prove nothing.
pub struct Log;

impl Log {
    pub fn new(_: &mut Area) -> Result<Self, Error> {
        Ok(Self)
    }

    pub fn add(&mut self, _: Event, _: VmHandle, _: Option<&Identity>) {}

    pub fn first_from(&self, _: u64) -> Result<(u64, [u8; 0]), Error> {
        Err(Error::NotSupported)
    }
}
