// SPDX-License-Identifier: GPL-2.0-only
//! A guest that knows nothing of KrustVM. This also gathers the names that all tests use.

mod driver;
mod platform;
mod rig;
mod ring;

pub use krustvm_paravisor::abi::Note;
pub use krustvm_paravisor::{Machine, Rights};

pub use crate::model::device::Job;
pub use crate::model::ledger::Purpose;
pub use crate::model::memory::CANARY;
pub use crate::model::pci::*;
pub use crate::model::platform::*;
pub use crate::model::transport::*;
pub use crate::model::*;
pub use crate::random::data;
pub use driver::{Driver, every_setup};
pub use platform::{INV, Interrupts, MAPTI, SYNC, fw_cfg_request};
pub use rig::{POOL_OF_512_MIB, Place, Rig, SMALLEST_POOL, config_of};
pub use ring::{Buffer, Ring};
