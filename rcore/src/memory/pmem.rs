// SPDX-License-Identifier: GPL-2.0-only
//! The owner of every frame, and the host's table.
//!
//! The host's table maps every address to itself, except the Rcore area, the hidden devices and
//! the frames that a VM owns. Those lead nowhere, or to the sink page.

use super::descriptor::MEMORY;
use super::{NptInfo, Pool, Scrubbed, Unmapped};
use crate::arch::address::{Frames, PAGE_SIZE, Physical};
use crate::arch::state::Stage2;
use crate::regions::{GenericArea, GenericPhysRegion, SharedPages};
use crate::vm::VmId;
use crate::{Error, invariant, require};

/// What Rcore knows about one frame of the generic area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    /// The host's own.
    Host,
    /// Private to a VM.
    Vm(VmId),
}

/// Physical memory, as the host may use it.
pub struct PmemInfo {
    ram: GenericArea,
    /// For each bank, a record for each of its frames.
    records: &'static mut [&'static mut [Record]],
    host: NptInfo<Physical>,
    /// Holds the host table's worst case, which no VM shares.
    pool: Pool,
    sink: Frames,
}

impl PmemInfo {
    /// Gives the host everything but `closed`, of which it keeps the `shared` pages.
    pub fn new(
        ram: GenericArea,
        records: &'static mut [&'static mut [Record]],
        mut host: NptInfo<Physical>,
        mut pool: Pool,
        closed: impl Iterator<Item = Frames>,
        shared: SharedPages,
    ) -> Self {
        host.map_identity(&mut pool);
        for frames in closed {
            host.unmap(&mut pool, frames);
        }
        host.map(&mut pool, shared.frames(), shared.frames(), MEMORY);
        Self { ram, records, host, pool, sink: shared.sink() }
    }

    /// The register values that select the host's table.
    pub fn host_stage2(&self) -> Stage2 {
        self.host.stage2()
    }

    /// Whether the host's table leads anywhere from `page`.
    pub fn host_has_mapped(&self, page: Frames) -> bool {
        self.host.first_mapped(page).is_some()
    }

    /// Puts the sink page at `address`, where the host has nothing, so that kernel code which
    /// cannot take a fault there gets junk.
    pub fn sink(&mut self, address: u64) -> Result<(), Error> {
        let page = Frames::new(address, PAGE_SIZE)?;
        require(self.host.covers(page), Error::BadRange)?;
        require(!self.host_has_mapped(page), Error::Exists)?;
        self.host.map(&mut self.pool, page, self.sink, MEMORY);
        Ok(())
    }

    /// Makes frames of the host's the property of `vm`.
    pub fn take_from_host(
        &mut self,
        region: GenericPhysRegion,
        vm: VmId,
    ) -> Result<Unmapped, Error> {
        self.transfer(&region, Record::Host, Record::Vm(vm))?;
        self.host.unmap(&mut self.pool, region.frames());
        Ok(Unmapped(region))
    }

    /// Makes frames of `vm` the host's again.
    pub fn return_to_host(&mut self, Scrubbed(region): Scrubbed, vm: VmId) {
        invariant(self.transfer(&region, Record::Vm(vm), Record::Host).ok());
        self.host.map(&mut self.pool, region.frames(), region.frames(), MEMORY);
    }

    /// Changes every record of `region`, or none.
    fn transfer(
        &mut self,
        region: &GenericPhysRegion,
        from: Record,
        to: Record,
    ) -> Result<(), Error> {
        let records = invariant(self.records(region.frames()));
        require(records.iter().all(|&record| record == from), Error::NotOwner)?;
        records.fill(to);
        Ok(())
    }

    fn records(&mut self, frames: Frames) -> Option<&mut [Record]> {
        let (index, bank) = self.ram.bank_of(frames)?;
        let first = (frames.start().checked_sub(bank.start())? / PAGE_SIZE) as usize;
        self.records.get_mut(index)?.get_mut(first..)?.get_mut(..frames.count())
    }
}
