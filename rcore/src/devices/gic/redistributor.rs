// SPDX-License-Identifier: GPL-2.0-only
//! A redistributor.
//!
//! It writes its pending table without passing an SMMU, so the host must never point it elsewhere.
//! Its LPIs stay enabled or disabled, and its tables where they were, as at the hand-over. The host
//! keeps the frame of the SGIs and PPIs, which holds no address.

use super::frames::take_in_use;
use crate::arch::address::Frames;
use crate::arch::gic::command::RDBASE;
use crate::arch::gic::gicr::*;
use crate::arch::gic::{FIRST_LPI, FRAME};
use crate::arch::{bits, field, to_field};
use crate::devices::access::Access;
use crate::devices::outcome::{Failure, Step};
use crate::memory::Memory;
use crate::regions::Ram;
use crate::regions::device::GicRegion;
use crate::sync::{Held, level};
use crate::{Error, abi, require};

/// The frames of each redistributor in a row.
pub fn places(row: &abi::Device) -> impl Iterator<Item = Result<Frames, Error>> + Clone {
    let stride = row.detail;
    let offsets = (0..row.registers.size).step_by(stride.max(FRAME) as usize);
    offsets.map(move |offset| {
        let whole = Frames::try_from(&row.registers)?;
        let frames = Frames::new(whole.start().wrapping_add(offset), stride)?;
        require(whole.contains(frames), Error::BadPlatform)?;
        Ok(frames)
    })
}

pub struct Redistributor {
    /// All of its frames.
    region: GicRegion,
    number: u64,
    /// That of its CPU, as `MPIDR_EL1` has it.
    pub affinity: u64,
}

impl Redistributor {
    #[allow(unsafe_code)]
    pub fn new(frames: Frames, ram: &Ram) -> Result<Self, Error> {
        // SAFETY: the boot info lists a redistributor there. The region stays in `gic`, which
        // writes no address to it.
        let region = unsafe { GicRegion::new(frames, 2 * FRAME, ram) }?;
        let packed = region.read(TYPER | 4);
        Ok(Self {
            region,
            affinity: (packed & bits(23, 0)) | to_field(packed >> 24, bits(39, 32)),
            number: field(region.read(TYPER), TYPER_PROCESSOR_NUMBER),
        })
    }

    /// The `RDbase` field that names it, on an ITS that goes by address or else by number.
    pub fn target(&self, by_address: bool) -> u64 {
        if by_address {
            self.region.frames().start()
        } else {
            to_field(self.number, RDBASE)
        }
    }

    /// Makes a `ppi` pending on its CPU, or no longer so. The host could do the same.
    pub fn set_ppi(&self, ppi: u64, is_pending: bool) {
        let register = if is_pending { ISPENDR0 } else { ICPENDR0 };
        self.region.write(register, 1 << (ppi % 32));
        if !is_pending {
            // The write must have arrived before this CPU looks for interrupts again.
            self.region.read(register);
        }
    }

    /// All of its frames.
    pub fn registers(&self) -> Frames {
        self.region.frames()
    }

    /// The frames in which the host could write an address.
    fn trapped_frames(&self) -> impl Iterator<Item = Frames> {
        let all = self.registers();
        let first = Frames::new(all.start(), FRAME).ok();
        // A GICv4's frames for virtual LPIs come after the first two.
        let virtual_lpis = all.starting_at(all.start().wrapping_add(2 * FRAME));
        first.into_iter().chain(virtual_lpis)
    }

    /// One past its last LPI, if it has any.
    pub fn lpi_limit(&self) -> Option<u64> {
        let enabled = self.region.read(CTLR) & CTLR_ENABLE_LPIS != 0;
        enabled.then(|| 2 << field(self.region.read(PROPBASER), PROPBASER_IDBITS))
    }

    /// Takes its registers and its tables, or else gives the registers back. It runs on meanwhile.
    pub fn take_over(&self, memory: &Memory, held: &mut Held<level::Gic>) -> Result<(), Failure> {
        for trapped in self.trapped_frames() {
            memory.ledger.host.trap(held, trapped);
        }
        if self.take_tables(memory, held).is_ok() {
            return Ok(());
        }
        for trapped in self.trapped_frames() {
            memory.ledger.host.untrap(held, trapped);
        }
        Err(Failure {
            step: Step::Tables,
            undone: true,
        })
    }

    fn take_tables(&self, memory: &Memory, held: &mut Held<level::Gic>) -> Result<(), Error> {
        let Some(limit) = self.lpi_limit() else {
            return Ok(());
        };
        // It only reads this table, but would show the host what it read.
        let properties = Frames::covering(
            self.region.read_wide(PROPBASER) & PROPBASER_ADDRESS,
            limit.saturating_sub(FIRST_LPI),
        )?;
        let _for_good = memory.ledger.lend(properties)?;

        let pendbaser = self.region.read_wide(PENDBASER);
        let pending = Frames::covering(pendbaser & PENDBASER_ADDRESS, limit / 8)?;
        take_in_use(memory, held, pending)
    }

    /// Makes `access`, if it is to one of these registers, and gives what a load finds.
    pub fn access(&self, access: Access) -> Option<u64> {
        let region = self.region;
        let offset = region
            .offset_of(access.address)
            .filter(|at| !(FRAME..2 * FRAME).contains(at))?;
        let stored = access.stored.map(u64::from);
        // The second is the offset of the 64-bit register that this may be a half of.
        match (offset, offset & !4, stored) {
            (WAKER | SYNCR | PIDR2, _, None) | (_, CTLR | TYPER | PROPBASER | PENDBASER, None) => {
                return Some(region.read(offset));
            }
            (WAKER, _, Some(value)) => {
                let others = region.read(WAKER) & !WAKER_PROCESSOR_SLEEP;
                region.write(WAKER, others | (value & WAKER_PROCESSOR_SLEEP));
            }
            // The upper half would name a virtual LPI.
            (INVLPIR, _, Some(lpi)) => region.write_wide(INVLPIR, lpi),
            (INVALLR, _, Some(_)) => region.write_wide(INVALLR, 0),
            _ => {}
        }
        Some(0)
    }
}
