// SPDX-License-Identifier: GPL-2.0-only
//! The GICv3's ITSs and redistributors, whose accesses to memory pass no SMMU.
//!
//! All that they can write is out of everyone's reach: in the Rcore area, or in frames that the
//! host has lost for good. All else that they read is the host's, and stays so. No address that the
//! host writes after the hand-over gets to them, but that of a frame which it has just lost.

mod commands;
mod frames;
mod its;
mod itts;
mod redistributor;
mod tables;

use super::access::{Access, Reply};
use super::outcome::Outcomes;
use crate::arch::address::Frames;
use crate::memory::Memory;
use crate::regions::{Area, Ram};
use crate::sync::{Held, Lock, level};
use crate::{Error, abi, require};
use commands::Checker;
use its::Its;
use itts::Itts;
use redistributor::Redistributor;

/// The parts of the GIC that Rcore has been given, which may be none.
pub struct Gic {
    redistributors: &'static [Redistributor],
    services: Lock<level::Gic, Services>,
}

/// The interrupt translation services, and what they share.
struct Services {
    its: &'static mut [Its],
    /// If there is an ITS.
    itts: Option<Itts>,
    /// Every pending table has a bit for each LPI below this.
    lpi_limit: u64,
    refused: u64,
}

impl Gic {
    /// Builds the state for these ITSs, and these rows of redistributors.
    #[inline(never)]
    pub fn new<'a>(
        area: &mut Area,
        ram: &Ram,
        its: impl Iterator<Item = &'a abi::Device> + Clone,
        rows: impl Iterator<Item = &'a abi::Device> + Clone,
    ) -> Result<Self, Error> {
        let places = rows.flat_map(redistributor::places);
        let redistributors = area.place_each(places, |_, place| Redistributor::new(place?, ram))?;
        let its = area.place_each(its, |area, device| {
            Its::new(area, Frames::try_from(&device.registers)?, ram)
        })?;
        require(
            its.is_empty() || !redistributors.is_empty(),
            Error::BadPlatform,
        )?;
        let itts = if its.is_empty() {
            None
        } else {
            Some(Itts::new(area, ram.size())?)
        };
        let services = Services {
            its,
            itts,
            lpi_limit: 0,
            refused: 0,
        };
        Ok(Self {
            redistributors,
            services: Lock::new(services),
        })
    }

    /// Whether Rcore has been given any part.
    pub fn is_present(&self) -> bool {
        !self.redistributors.is_empty()
    }

    /// Makes a `ppi` pending on the CPU with this `mpidr`, or no longer so.
    pub fn set_ppi(&self, mpidr: u64, ppi: u64, is_pending: bool) {
        let mut all = self.redistributors.iter();
        if let Some(redistributor) = all.find(|one| one.affinity == mpidr) {
            redistributor.set_ppi(ppi, is_pending);
        }
    }

    /// Takes the registers of each part, and the tables that the kernel has set up, or else gives
    /// that part back. An ITS and a redistributor work together whoever has the other.
    #[inline(never)]
    pub fn take_over(&self, memory: &Memory, held: &mut Held<level::Nothing>, outcomes: &Outcomes) {
        let (mut services, mut held) = self.services.lock_outer(held);
        for redistributor in self.redistributors {
            if let Err(failure) = redistributor.take_over(memory, &mut held) {
                outcomes.note(redistributor.registers(), failure);
            }
        }
        let limits = self
            .redistributors
            .iter()
            .filter_map(Redistributor::lpi_limit);
        services.lpi_limit = limits.min().unwrap_or(0);

        let Services {
            its,
            itts: Some(itts),
            lpi_limit,
            ..
        } = &mut *services
        else {
            return;
        };
        let mut checker = Checker {
            memory,
            held: &mut held,
            redistributors: self.redistributors,
            itts,
            lpi_limit: *lpi_limit,
        };
        for index in 0..its.len() {
            if let Some((earlier, [its, ..])) = its.split_at_mut_checked(index)
                && let Err(failure) = its.take_over(&mut checker, earlier)
            {
                outcomes.note(its.registers(), failure);
            }
        }
    }

    /// Makes `access`, if it is to a register of a redistributor or of an ITS that Rcore has kept.
    #[inline(never)]
    pub fn access(
        &self,
        memory: &Memory,
        held: &mut Held<level::Nothing>,
        access: Access,
    ) -> Option<Reply> {
        if let Some(value) = self
            .redistributors
            .iter()
            .find_map(|one| one.access(access))
        {
            return Some(Reply::Done(value as u32));
        }
        let (mut services, mut held) = self.services.lock_outer(held);
        let Services {
            its,
            itts,
            lpi_limit,
            refused,
        } = &mut *services;
        let (offset, its) = its
            .iter_mut()
            .find_map(|its| Some((its.offset_of(access.address)?, its)))?;
        if let Some(value) = access.stored {
            its.write(offset, value.into());
        }
        let mut checker = Checker {
            memory,
            held: &mut held,
            redistributors: self.redistributors,
            itts: itts.as_mut()?,
            lpi_limit: *lpi_limit,
        };
        *refused = refused.wrapping_add(its.advance(&mut checker));
        Some(Reply::Done(its.read(offset) as u32))
    }

    /// How many commands the ITSs have not been given.
    pub fn refused(&self, held: &mut Held<level::Nothing>) -> u64 {
        self.services.lock(held).refused
    }
}
