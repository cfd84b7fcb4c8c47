// SPDX-License-Identifier: GPL-2.0-only
//! The host's address space: its table, its devices' table, and the sink page.
//!
//! The host's table maps each described address to itself, except the Rcore area, the hidden
//! devices, and the frames whose records say otherwise. All others lead nowhere, or to the sink.
//! Both tables change here together, so that a device never has a right that the CPUs have lost.
//! For RAM that takes no lock: `host_block` and `host_entry` say how.
//!
//! A granted page starts without its access flag, and gets it when a CPU of the host's first touches
//! it. Until then no TLB can hold it. So a page that only devices have used is revoked without
//! disturbing any CPU.
//!
//! The sink stands in for a page that the host may not read, so that kernel code which cannot take
//! a fault gets junk. It is one page for the whole machine. So it is read-only wherever it stands
//! in, or the host's users could pass data to each other through it.

use super::described::Described;
use super::descriptor::{AF, DATA, Leaf, MEMORY, READ_ONLY};
use super::geometry::Geometry;
use super::host_block::HostBlock;
use super::host_entry::{Cached, HostEntry};
use super::pool::Pool;
use super::stale::{Change, Stale};
use super::streams::{DeviceTable, Streams};
use super::table::{Folding, Stage2Table};
use super::walk::Walker;
use super::withheld::{BARS, Withheld};
use crate::arch::address::{BLOCK_SIZE, Frames, Physical, next_boundary};
use crate::arch::flag;
use crate::arch::world::Stage2;
use crate::hardware::Atomic;
use crate::regions::{Area, Ram, SharedPages};
use crate::sync::{Before, Guard, Held, Lock, level};
use crate::{Error, abi, assert_invariant, hardware, invariant, require};

/// One fault lets the host touch up to this many granted pages in a row, as a copy is about to.
const PAGES_PER_TOUCH: usize = 32;
/// A BAR is aligned to its size, so withholding it splits at most one block of each level.
const TABLES_FOR_BARS: u64 = (abi::MAX_TAKEN * BARS * 2) as u64;

/// What the host and its devices can reach.
pub struct HostSpace {
    ram: Ram,
    /// For each bank, each block that it has a part of.
    blocks: &'static [&'static [HostBlock]],
    /// The way to change the table outside RAM. No step of a VM's needs it.
    table: Lock<level::Leaf, Stage2Table<Physical>>,
    /// Holds that table's worst case, which no VM shares.
    pool: Pool,
    walker: Walker<Physical>,
    stage2: Stage2,
    /// If there is an SMMU.
    devices: Option<DeviceTable>,
    sink: Frames,
    inboxes: &'static [Frames],
    hidden: &'static [Frames],
    buses: &'static [Frames],
    /// How many pages of devices are lent to ordinary VMs. It rises only under the table's lock.
    device_loans: Atomic,
}

/// Proof that no CPU holds what a change has taken from the host.
pub(super) struct Invalidated<'a>(&'a HostSpace);

impl Invalidated<'_> {
    /// Clears the marks that the change has left for `frames`.
    #[inline(always)]
    pub fn settle(&self, frames: Frames) {
        self.0.settle(frames, None);
    }
}

impl HostSpace {
    /// Gives the host what is `described`, and of the Rcore area only the `shared` pages.
    pub fn new(
        area: &mut Area,
        described: &Described,
        geometry: Geometry,
        shared: SharedPages,
        devices: Option<DeviceTable>,
    ) -> Result<Self, Error> {
        let spare = flag(!described.buses.is_empty(), TABLES_FOR_BARS);
        let (mut table, pool) = described.empty_table(area, geometry, spare)?;
        described.map_into(&mut table, &pool, area);
        table.map(&pool, shared.frames(), shared.frames(), MEMORY);

        // RAM's part is read without the lock from here on, so none of its tables may leave.
        let mut table = table.folding(Folding::Never);
        for &page in described.inboxes {
            table.map(&pool, page, page, DATA);
        }
        let blocks = area.place_each(described.ram.banks().iter(), |area, bank| {
            let blocks = area.place_each(bank.by_block(), |_, frames| {
                Ok(HostBlock::new(&mut table, &pool, frames))
            })?;
            Ok(&*blocks)
        })?;
        Ok(Self {
            ram: described.ram,
            blocks,
            walker: *table.walker(),
            stage2: table.stage2(),
            table: Lock::new(table),
            pool,
            devices,
            sink: shared.sink(),
            inboxes: described.inboxes,
            hidden: described.hidden,
            buses: described.buses,
            device_loans: Atomic::new(0),
        })
    }

    /// The register values that select the host's table.
    pub fn stage2(&self) -> Stage2 {
        self.stage2
    }

    /// Says whether an access that has faulted at `page` only has to run again. It may have been the
    /// first to a granted page, or have met another CPU's break-before-make.
    pub fn admit(&self, held: &mut Held<impl Before<level::Leaf>>, page: Frames) -> bool {
        let Some(block) = self.block(page.start()) else {
            return self.table.lock(held).walker().first_mapped(page).is_some();
        };
        let to_its_end = next_boundary(page.start(), BLOCK_SIZE).wrapping_sub(page.start());
        let ahead = invariant(Frames::new(page.start(), to_its_end).ok()).first(PAGES_PER_TOUCH);
        for address in ahead.addresses() {
            if !block.page(address).touch() {
                break;
            }
        }
        hardware::publish_tables();
        block.page(page.start()).is_valid()
    }

    /// Counts one more loan of `page` and says so, if that is neither RAM nor an inbox, and is open to
    /// the host.
    pub(super) fn lend_device(&self, held: &mut Held<level::Vm>, page: Frames) -> bool {
        if self.ram.overlaps(page) || self.inboxes.contains(&page) || !self.walker.covers(page) {
            return false;
        }
        let _unchanging = self.table.lock(held);
        let target = self.walker.lookup(page.start());
        let is_open = target.is_some_and(|leaf| leaf.address == page.start());
        is_open
            && self
                .device_loans
                .update(|count| count.checked_add(1))
                .is_some()
    }

    /// Ends such a loan.
    pub(super) fn end_device_loan(&self) {
        invariant(self.device_loans.update(|count| count.checked_sub(1)));
    }

    /// Whether `page` is no RAM, and is open to the host's devices for good.
    pub fn streams_have_device_at(&self, page: Frames) -> bool {
        let is_on_a_bus = self.buses.iter().any(|bus| bus.overlaps(page));
        let is_open = || self.devices.as_ref().is_some_and(|table| table.maps(page));
        !is_on_a_bus && is_open() && !self.ram.overlaps(page)
    }

    /// The shape of the devices' table, if there is one.
    pub(super) fn streams_geometry(&self) -> Option<Geometry> {
        self.devices.as_ref().map(DeviceTable::geometry)
    }

    /// Whether `address` is that of a device which the host lost at the hand-over.
    pub fn is_hidden(&self, address: u64) -> bool {
        self.hidden.iter().any(|range| range.holds(address))
    }

    fn unless_hidden(&self, frames: Frames) -> impl Iterator<Item = Frames> {
        frames.without(self.hidden.iter().copied())
    }

    /// Locks the table to take a device's pages out. Nothing says which ones an ordinary VM has, so the
    /// host must first have recalled them all.
    fn lock_unless_lent<'a>(
        &'a self,
        held: &'a mut Held<level::Pci>,
    ) -> Result<Guard<'a, Stage2Table<Physical>>, Error> {
        let table = self.table.lock(held);
        require(self.device_loans.load() == 0, Error::Busy)?;
        Ok(table)
    }

    /// Has the host's accesses to a bridge's `config` trap, and takes `all` its addresses from the
    /// host's devices.
    pub fn close_bus(
        &self,
        held: &mut Held<level::Pci>,
        config: Frames,
        all: impl Iterator<Item = Frames>,
    ) -> Result<(), Error> {
        let devices = self.devices.as_ref().ok_or(Error::NoSmmu)?;
        let mut table = self.lock_unless_lent(held)?;
        for part in self.unless_hidden(config) {
            table.close(&self.pool, part);
        }
        drop(table);
        devices.set_bus(held, all.flat_map(|one| self.unless_hidden(one)), false);
        Ok(())
    }

    /// Undoes [`Self::close_bus`].
    pub fn open_bus(
        &self,
        held: &mut Held<level::Pci>,
        config: Frames,
        all: impl Iterator<Item = Frames>,
    ) {
        for part in self.unless_hidden(config) {
            self.table.lock(held).join_identity(&self.pool, part, DATA);
        }
        let devices = invariant(self.devices.as_ref());
        devices.set_bus(held, all.flat_map(|one| self.unless_hidden(one)), true);
    }

    /// Takes a function's `bars`, which lie on a bus that is closed, from the host's CPUs too.
    pub fn withhold(
        &self,
        held: &mut Held<level::Pci>,
        bars: [Option<Frames>; BARS],
    ) -> Result<Withheld, Error> {
        let is_on_a_bus = |&bar: &Frames| {
            self.buses.iter().any(|bus| bus.contains(bar))
                && self.walker.covers(bar)
                && bar.start().is_multiple_of(bar.size())
                && !self.hidden.iter().any(|range| range.overlaps(bar))
        };
        require(bars.iter().flatten().all(is_on_a_bus), Error::Misrouted)?;
        let mut table = self.lock_unless_lent(held)?;
        for &bar in bars.iter().flatten() {
            table.close(&self.pool, bar);
        }
        Ok(Withheld(bars))
    }

    /// Undoes [`Self::withhold`], and takes back the tables that it needed.
    pub fn restore(&self, held: &mut Held<level::Pci>, bars: Withheld) {
        let mut table = self.table.lock(held);
        for bar in bars.0.into_iter().flatten() {
            table.join_identity(&self.pool, bar, DATA);
        }
    }

    /// Takes a device's registers out of the host's table, so that its accesses trap.
    pub fn trap(&self, held: &mut Held<impl Before<level::Leaf>>, registers: Frames) {
        assert_invariant(!self.ram.overlaps(registers));
        self.table.lock(held).unmap(&self.pool, registers);
    }

    /// Undoes [`Self::trap`], for a device that Rcore has failed to take.
    pub fn untrap(&self, held: &mut Held<impl Before<level::Leaf>>, registers: Frames) {
        assert_invariant(!self.ram.overlaps(registers));
        self.table
            .lock(held)
            .map(&self.pool, registers, registers, DATA);
    }

    /// Opens an inbox to the host's CPUs, or closes it. None of them can reach it once it is closed.
    pub fn set_inbox(&self, held: &mut Held<impl Before<level::Leaf>>, page: Frames, open: bool) {
        assert_invariant(self.inboxes.contains(&page));
        let mut table = self.table.lock(held);
        if open {
            table.map(&self.pool, page, page, DATA);
        } else {
            table.unmap(&self.pool, page);
        }
    }

    /// Puts the sink at `page`, where the host has nothing.
    pub fn sink(
        &self,
        held: &mut Held<impl Before<level::Leaf>>,
        page: Frames,
    ) -> Result<(), Error> {
        require(
            page.count() == 1 && self.walker.covers(page),
            Error::BadRange,
        )?;
        let _unchanging = self.lock_unless_ram(held, page);
        require(self.walker.lookup(page.start()).is_none(), Error::Exists)?;
        // A hidden range may be far too large to have had tables set aside for all of it.
        let entry = self.entry(page.start()).ok_or(Error::PoolEmpty)?;
        let sink = Leaf {
            address: self.sink.start(),
            attributes: READ_ONLY,
        };
        require(entry.sink(sink), Error::Exists)?;
        hardware::publish_tables();
        if let Some(block) = self.block(page.start()) {
            block.open();
        }
        Ok(())
    }

    /// Takes the sink away wherever it stands in for one of `frames`. `cpu` is the caller's number.
    pub fn unsink(
        &self,
        held: &mut Held<impl Before<level::Leaf>>,
        cpu: usize,
        frames: Frames,
    ) -> Result<(), Error> {
        require(frames.size() <= abi::MAX_TRANSFER, Error::TooLarge)?;
        require(self.walker.covers(frames), Error::BadRange)?;
        let _unchanging = self.lock_unless_ram(held, frames);
        let entries = || frames.addresses().filter_map(|address| self.entry(address));
        let mut change = Change::NONE;
        for entry in entries() {
            change.in_cpus |= entry.unsink(cpu);
        }
        if change.in_cpus {
            change.add(frames);
            change.invalidate_cpus(self.stage2);
            entries().for_each(|entry| entry.end_unsink(cpu));
            hardware::publish_tables();
        }
        Ok(())
    }

    /// Takes frames, whose records the caller has just won, from every CPU, but for the rights in
    /// `left`. It holds `result` back until the devices have lost them too.
    #[inline(always)]
    pub(super) fn take<T>(&self, frames: Frames, left: Option<u64>, result: T) -> Stale<T> {
        let mut change = Change::NONE;
        for (block, part) in self.parts(frames) {
            let split = block.take(part);
            self.set(&mut change, block, part, left, left);
            if let Some(split) = split {
                // Its invalidation serves for every page so far.
                split.finish(self.stage2);
                change.in_cpus = false;
                self.settle(frames.up_to(part.end()), None);
            }
        }
        if let Some(invalidated) = self.invalidate(&change) {
            invalidated.settle(frames);
        }
        self.hold_back(change, result)
    }

    /// Gives the host frames back in full. The caller gives their records up only afterwards.
    pub(super) fn give_back<T>(&self, frames: Frames, result: T) -> Stale<T> {
        let mut change = Change::NONE;
        for (block, part) in self.parts(frames) {
            self.set(&mut change, block, part, Some(MEMORY), Some(MEMORY));
        }
        // This has taken no frame away.
        self.invalidate(&change);
        for (block, part) in self.parts(frames) {
            block.give_back(part, self.stage2);
        }
        self.hold_back(change, result)
    }

    /// Gives the host and its devices these rights to a VM's frames, or else none. TLBs may hold the
    /// old rights until [`Self::invalidate`] and [`Self::hold_back`].
    #[inline(always)]
    pub(super) fn set_granted(&self, change: &mut Change, frames: Frames, attributes: Option<u64>) {
        let untouched = attributes.map(|attributes| attributes & !AF);
        for (block, part) in self.parts(frames) {
            self.set(change, block, part, untouched, attributes);
            block.open();
        }
    }

    /// Makes a change reach every CPU. If any could hold a page of it, each frame that it took away
    /// must then be settled.
    #[inline(always)]
    pub(super) fn invalidate(&self, change: &Change) -> Option<Invalidated<'_>> {
        change.in_cpus.then(|| {
            change.invalidate_cpus(self.stage2);
            Invalidated(self)
        })
    }

    /// Holds `result` back until a change that is complete for the CPUs has reached the devices too.
    #[inline(always)]
    pub(super) fn hold_back<T>(&self, change: Change, result: T) -> Stale<T> {
        let devices = self.devices.as_ref().filter(|_| change.in_smmus);
        let holders = devices.map_or(Streams::NONE, DeviceTable::smmus);
        Stale::new(result, holders, change)
    }

    /// Rewrites the descriptors for `frames` of one `block`, in both tables.
    #[inline(always)]
    fn set(
        &self,
        change: &mut Change,
        block: &HostBlock,
        frames: Frames,
        for_cpus: Option<u64>,
        for_devices: Option<u64>,
    ) {
        let (mut in_cpus, mut had_sink) = (false, false);
        for address in frames.addresses() {
            match block.page(address).set(for_cpus) {
                Cached::Nothing => {}
                Cached::Frame => in_cpus = true,
                Cached::Sink => had_sink = true,
            }
        }
        if had_sink {
            self.replace_sinks(frames, for_cpus);
        }
        let devices = self.devices.as_ref();
        let in_smmus = devices.is_some_and(|devices| devices.set(frames, for_devices));
        hardware::publish_tables();
        if in_cpus || in_smmus {
            change.add(frames);
            change.in_cpus |= in_cpus;
            change.in_smmus |= in_smmus;
        }
    }

    #[cold]
    fn replace_sinks(&self, frames: Frames, attributes: Option<u64>) {
        let mut sinks = Change::NONE;
        sinks.add(frames);
        sinks.invalidate_cpus(self.stage2);
        self.settle(frames, attributes);
    }

    fn settle(&self, frames: Frames, attributes: Option<u64>) {
        for (block, part) in self.parts(frames) {
            for address in part.addresses() {
                block.page(address).settle(attributes);
            }
        }
        hardware::publish_tables();
    }

    /// Outside RAM, a descriptor changes only under the table's lock.
    fn lock_unless_ram<'a>(
        &'a self,
        held: &'a mut Held<impl Before<level::Leaf>>,
        frames: Frames,
    ) -> Option<Guard<'a, Stage2Table<Physical>>> {
        let bank = self.ram.bank_of(frames.start());
        let is_ram = bank.is_some_and(|(_, bank)| bank.contains(frames));
        (!is_ram).then(|| self.table.lock(held))
    }

    /// Cuts frames of RAM at each 2 MiB boundary, and gives each part after its block.
    #[inline(always)]
    fn parts(&self, frames: Frames) -> impl Iterator<Item = (&HostBlock, Frames)> {
        let with_block = |part: Frames| (invariant(self.block(part.start())), part);
        frames.by_block().map(with_block)
    }

    /// The block that holds `address`, if that is RAM.
    #[inline(always)]
    fn block(&self, address: u64) -> Option<&HostBlock> {
        let (index, bank) = self.ram.bank_of(address)?;
        let within = (address / BLOCK_SIZE).wrapping_sub(bank.start() / BLOCK_SIZE);
        self.blocks.get(index)?.get(within as usize)
    }

    /// The level 3 descriptor for the page at `address`, if there is one.
    fn entry(&self, address: u64) -> Option<HostEntry> {
        match self.block(address) {
            Some(block) => Some(block.page(address)),
            None => Some(HostEntry::new(self.walker.page_entry(address)?, address)),
        }
    }
}
