// SPDX-License-Identifier: GPL-2.0-only
//! The SMMUs and the GIC: the devices that could reach any memory on the host's orders.
//!
//! Rcore takes their registers out of the host's table. The host's own drivers then trap, and drive
//! an imitation, from which Rcore passes on only what is harmless. So the kernel needs no new driver,
//! and Rcore needs no knowledge of the devices behind them.

mod access;
mod awake;
mod gic;
mod outcome;
mod smmu;

pub use smmu::{Faults, Stream};

use crate::arch::registers::Registers;
use crate::arch::syndrome::{Syndrome, esr};
use crate::memory::{Described, DeviceTable, Memory};
use crate::platform::listed;
use crate::regions::Area;
use crate::sync::{Held, level};
use crate::{Error, abi, require};
use access::{Access, Reply};
use awake::Awake;
use gic::Gic;
use outcome::Outcomes;
use smmu::Smmus;

/// Every register that is imitated can be reached in pieces of this many bytes.
const REGISTER_BYTES: u64 = 4;

/// The devices that Rcore has been given, which may be none.
pub struct Devices {
    smmus: Smmus,
    gic: Gic,
    outcomes: Outcomes,
    awake: Awake,
}

impl Devices {
    /// Builds the state for the devices that `info` lists, and the table of the streams behind the
    /// SMMUs if there are any. It changes nothing in the hardware.
    #[inline(never)]
    pub fn new(
        area: &mut Area,
        info: &abi::BootInfo,
        described: &Described,
    ) -> Result<(Self, Option<DeviceTable>), Error> {
        let all = listed(&info.devices, info.nr_devices)?;
        let of_kind = |kind| all.iter().filter(move |device| device.kind == kind);
        let its = of_kind(abi::DEVICE_ITS);
        let gic = Gic::new(
            area,
            &described.ram,
            its,
            of_kind(abi::DEVICE_REDISTRIBUTORS),
        )?;
        let (smmus, table) = Smmus::new(area, described, &info.id, of_kind(abi::DEVICE_SMMU))?;
        Ok((
            Self {
                smmus,
                gic,
                outcomes: Outcomes::new(area, all)?,
                awake: Awake::new(info.nr_cpus),
            },
            table,
        ))
    }

    /// Whether Rcore has been given any device.
    pub fn any(&self) -> bool {
        self.smmus.any() || self.gic.is_present()
    }

    /// Takes every device that it can, and fails unless that is all of them. This waits until all
    /// CPUs have joined, since only then do they all trap.
    pub fn take_over(&self, memory: &Memory, held: &mut Held<level::Nothing>) -> Result<(), Error> {
        // Once an SMMU is Rcore's, no frame can be taken for the GIC unless that SMMU answers.
        self.gic.take_over(memory, held, &self.outcomes);
        self.smmus.take_over(memory, held, &self.outcomes);
        require(!self.outcomes.any_failed(), Error::DmaOpen)
    }

    /// How the take-over of the boot info's device number `index` has ended.
    pub fn outcome(&self, index: u64) -> Result<[u64; 3], Error> {
        self.outcomes.results(index)
    }

    /// Makes a `ppi` pending on the CPU with this `mpidr`, or no longer so, if Rcore has its GIC.
    pub fn set_ppi(&self, mpidr: u64, ppi: u64, is_pending: bool) {
        self.gic.set_ppi(mpidr, ppi, is_pending);
    }

    /// The stream with this `id`, of the SMMU whose registers are at `smmu`.
    pub fn stream(&self, smmu: u64, id: u64) -> Result<Stream, Error> {
        self.smmus.stream(smmu, id)
    }

    /// How many of the host's commands have not been passed on.
    pub fn refused(&self, held: &mut Held<level::Nothing>) -> u64 {
        self.smmus
            .refused(held)
            .wrapping_add(self.gic.refused(held))
    }

    /// What stage 2 has stopped in SMMU number `index`.
    pub fn faults(
        &self,
        memory: &Memory,
        held: &mut Held<level::Nothing>,
        index: u64,
    ) -> Result<Faults, Error> {
        self.smmus.faults(memory, held, index)
    }

    /// Makes a `call` that may take this CPU's power, unless the devices need it to stay awake.
    pub fn unless_last_awake<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        if !self.awake.leave(self.any()) {
            return None;
        }
        let result = call();
        self.note_awake();
        Some(result)
    }

    /// Notes that this CPU is back from the firmware.
    pub fn note_awake(&self) {
        self.awake.come_back();
    }

    /// Completes the store in `abort`, if it gives an SMMU quick commands. This is only a short cut
    /// for [`Self::emulate`].
    #[inline(always)]
    pub fn ring_doorbell(
        &self,
        held: &mut Held<level::Nothing>,
        registers: &mut Registers,
        abort: &Syndrome,
    ) -> bool {
        if !abort.is_word_store() || registers.pstate.in_aarch32() {
            return false;
        }
        let Some(address) = abort.unmapped_address() else {
            return false;
        };
        let value = registers.get(abort.get(esr::SRT)) as u32;
        let done = self.smmus.ring_doorbell(held, address, value);
        if done {
            registers.skip_instruction();
        }
        done
    }

    /// Deals with the access in `abort`, and says so, if it is a plain one of 32 or 64 bits to one of
    /// the devices.
    pub fn emulate(
        &self,
        memory: &Memory,
        held: &mut Held<level::Nothing>,
        registers: &mut Registers,
        abort: &Syndrome,
    ) -> bool {
        let Some(address) = abort.unmapped_address() else {
            return false;
        };
        let size = abort.access_size();
        let is_plain = abort.is_load_or_store() && !registers.pstate.in_aarch32();
        if !is_plain || size < REGISTER_BYTES || !address.is_multiple_of(size) {
            return false;
        }

        let mut value = 0;
        for offset in (0..size).step_by(REGISTER_BYTES as usize) {
            let shift = offset << 3;
            let access = Access {
                address: address | offset,
                stored: abort
                    .has(esr::WNR)
                    .then(|| (registers.stored(abort) >> shift) as u32),
            };
            let reply = self.smmus.access(memory, held, access);
            match reply.or_else(|| self.gic.access(memory, held, access)) {
                Some(Reply::Done(half)) => value |= u64::from(half) << shift,
                Some(Reply::Again) => return true,
                None => return false,
            }
        }
        registers.complete_memory_access(abort, value);
        true
    }
}
