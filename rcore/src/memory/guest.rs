// SPDX-License-Identifier: GPL-2.0-only
//! A protected VM's address space.
//!
//! Its table maps only frames that the VM owns, each once and inside its RAM ranges, and outside them
//! the GICV frames, its own devices' BARs, what the host has lent to its windows and what it has
//! accepted from its clients. An address of RAM that has a frame keeps it until the guest gives it up
//! or is dead, so the host cannot swap a page under a guest.
//! Once it is sealed, its RAM takes only frames that hold zeroes, so the host cannot plant data either.
//! A movable VM is the exception to both, and there `away` sees to it that the contents stay.
//!
//! A change is checked first and made later, with the ledger's part in between. [`Vacant`] and
//! [`Occupied`] carry the check across: each borrows the address space, so it stays true.

use super::assigned::Assigned;
use super::away::{Away, Tags};
use super::descriptor::{DEVICE, HIDDEN, MEMORY, MEMORY_UNDER_FWB};
use super::frame::{Coherent, InTransit, Owner, Scrubbed};
use super::geometry::Geometry;
use super::links::Links;
use super::pool::Pool;
use super::ranges::RamRanges;
use super::roots::Root;
use super::table::Stage2Table;
use super::walk::Mapped;
use super::windows::{VacantWindowPage, Windows, Withdrawn};
use crate::arch::address::{Frames, Guest, GuestPages};
use crate::arch::world::Stage2;
use crate::ids::VmId;
use crate::{Error, assert_invariant, require};

/// A protected VM's address space.
pub struct GuestMemory {
    vm: VmId,
    pub(super) table: Stage2Table<Guest>,
    geometry: Geometry,
    ram: RamRanges,
    gicv: Option<GuestPages>,
    windows: Windows,
    /// Its own PCI devices.
    pub devices: Assigned,
    /// Its links to other VMs.
    pub links: Links,
    /// Present if it is movable.
    pub(super) away: Option<Away>,
    /// Whether its vCPUs run with `HCR_EL2.FWB`, under which descriptors mean something else.
    has_fwb: bool,
    /// The tables that the pool has promised.
    promised: u64,
    /// Whether the loading is over.
    sealed: bool,
    /// How many of its pages have any grant, whether or not they are away.
    pub(super) granted: u64,
    /// Once it is retired, all that may still have frames.
    unreclaimed: Option<GuestPages>,
}

impl GuestMemory {
    /// An address space with nothing in it.
    pub fn new(root: &Root, pool: &Pool, has_fwb: bool) -> Self {
        Self {
            vm: root.vm(),
            table: root.empty_table(pool),
            geometry: root.geometry(),
            ram: RamRanges::default(),
            gicv: None,
            windows: Windows::default(),
            devices: Assigned::default(),
            links: Links::default(),
            away: None,
            has_fwb,
            promised: 0,
            sealed: false,
            granted: 0,
            unreclaimed: None,
        }
    }

    /// Whose it is.
    pub fn vm(&self) -> VmId {
        self.vm
    }

    /// The register values that select the VM's table.
    pub fn stage2(&self) -> Stage2 {
        self.table.stage2()
    }

    /// The values that select the same table for the VM's handler. That has no stage 1, and a TLB
    /// can tell its translations from the guest's only by their VMID.
    pub fn stage2_for_handler(&mut self) -> Stage2 {
        self.table.add_second_vmid(self.geometry)
    }

    /// The VM's RAM ranges.
    pub fn ram(&self) -> &RamRanges {
        &self.ram
    }

    /// How many of its frames are open to the host.
    pub fn granted(&self) -> u64 {
        self.granted
    }

    /// Declares `pages` to be RAM.
    pub fn add_ram(&mut self, pool: &Pool, pages: GuestPages) -> Result<(), Error> {
        require(!self.ram.is_full(), Error::TooLarge)?;
        // The tags have been laid out for the RAM that there is.
        require(self.away.is_none(), Error::WrongState)?;
        self.claim(pool, pages)?;
        self.ram.add(pages);
        Ok(())
    }

    /// Lets pages leave, with `away` to keep track of them.
    pub fn make_movable(&mut self, pool: &Pool, away: Away) -> Result<(), Error> {
        require(self.away.is_none(), Error::Exists)?;
        require(!self.devices.are_possible(), Error::WrongKind)?;
        self.claim(pool, away.tag_pages())?;
        self.away = Some(away);
        Ok(())
    }

    /// What a movable VM knows of the pages that have left it.
    pub fn away(&mut self) -> Result<&mut Away, Error> {
        self.away.as_mut().ok_or(Error::WrongKind)
    }

    /// Whether a page without a frame may have contents elsewhere.
    #[inline(always)]
    pub fn has_evicted(&self) -> bool {
        self.away.as_ref().is_some_and(Away::has_evicted)
    }

    /// Whether any page of RAM, or any tag page, has a frame.
    pub fn has_frames(&self) -> bool {
        let mut ranges = self.ram.iter().chain(self.tag_pages());
        ranges.any(|range| self.first_mapped(range).is_some())
    }

    /// Where its tags are, if it is movable.
    pub fn tag_pages(&self) -> Option<GuestPages> {
        self.away.as_ref().map(Away::tag_pages)
    }

    /// Where it has the GICv2's virtual CPU interface, if anywhere.
    pub fn gicv(&self) -> Option<GuestPages> {
        self.gicv
    }

    /// Drops the contents of the first of `pages`, as far as they are away, and gives those pages.
    pub fn forget(&mut self, pages: GuestPages) -> Result<GuestPages, Error> {
        if !self.has_evicted() {
            return Ok(pages);
        }
        let (away, tags) = self.away_with_tags()?;
        away.forget(tags, pages)
    }

    /// What it knows of the pages that have left, and the way to its tag pages.
    pub(super) fn away_with_tags(&mut self) -> Result<(&mut Away, Tags<'_>), Error> {
        let away = self.away.as_mut().ok_or(Error::WrongKind)?;
        Ok((away, Tags::new(&self.ram, self.table.walker())))
    }

    /// Maps the GICv2's virtual CPU interface, `gicv`, at `address`.
    ///
    /// # Safety
    ///
    /// The frames are that interface, which shows each vCPU only its own interrupts.
    #[allow(unsafe_code)]
    pub unsafe fn add_gicv(
        &mut self,
        pool: &Pool,
        address: u64,
        gicv: Frames,
    ) -> Result<(), Error> {
        let pages = GuestPages::new(address, gicv.size())?;
        require(self.gicv.is_none(), Error::Exists)?;
        self.claim(pool, pages)?;
        self.table.map(pool, pages, gicv, DEVICE);
        self.gicv = Some(pages);
        Ok(())
    }

    /// Checks that `pages` have no use yet, and sets aside every table that they can need.
    fn claim(&mut self, pool: &Pool, pages: GuestPages) -> Result<(), Error> {
        require(!self.has_fixed_use_for(pages), Error::Exists)?;
        let tables = pool.promise(pages.worst_case_tables())?;
        tables.keep(&mut self.promised);
        Ok(())
    }

    /// Whether any of `pages` is RAM, the GICV's, a tag page or in the area for its clients' pages.
    pub(super) fn has_fixed_use_for(&self, pages: GuestPages) -> bool {
        let beside_ram = [self.gicv, self.tag_pages(), self.links.area()];
        let mut used = self.ram.iter().chain(beside_ram.into_iter().flatten());
        used.any(|range| range.overlaps(pages))
    }

    /// How its table maps memory.
    pub(super) fn memory_attributes(&self) -> u64 {
        if self.has_fwb {
            MEMORY_UNDER_FWB
        } else {
            MEMORY
        }
    }

    /// Whether a device or a service may be using one of `pages`, so that it cannot leave.
    pub fn pins(&self, pages: GuestPages) -> bool {
        self.devices.pin_memory() || self.links.have_granted(pages)
    }

    /// Whether `pages` lie in one window.
    pub fn is_in_window(&self, pages: GuestPages) -> bool {
        self.windows.contain(pages)
    }

    /// Each window, by its index.
    pub fn windows(&self) -> impl Iterator<Item = Option<GuestPages>> {
        (0..).map_while(|index| self.windows.get(index).ok())
    }

    /// Checks that the window with this `index` may become `pages`, and gives what it is now.
    pub fn check_window(
        &self,
        index: usize,
        pages: Option<GuestPages>,
    ) -> Result<Option<GuestPages>, Error> {
        let old = self.windows.get(index)?;
        if let Some(pages) = pages {
            require(!self.has_fixed_use_for(pages), Error::Exists)?;
            require(!self.windows.others_overlap(old, pages), Error::Exists)?;
        }
        Ok(old)
    }

    /// Makes a change that [`Self::check_window`] has allowed, to a window that holds no loan.
    pub fn set_window(&mut self, index: usize, pages: Option<GuestPages>) {
        self.windows.set(index, pages);
    }

    /// Checks that one `page` can take a frame that the host lends.
    pub fn vacant_in_window<'a>(
        &'a mut self,
        pool: &'a Pool,
        page: GuestPages,
    ) -> Result<VacantWindowPage<'a>, Error> {
        require(self.devices.bar_in(page).is_none(), Error::NoWindow)?;
        self.windows
            .vacant(&mut self.table, pool, page, self.has_fwb)
    }

    /// Whether anything is lent to a window in `within`.
    pub fn has_loans(&self, within: GuestPages) -> bool {
        self.windows
            .first_loans(&self.table, &self.devices, within)
            .is_some()
    }

    /// Unmaps the lowest run of loans in `within`, of up to 2 MiB.
    pub fn withdraw(&mut self, pool: &Pool, within: GuestPages) -> Option<Withdrawn> {
        self.windows
            .withdraw(&mut self.table, &self.devices, pool, within)
    }

    /// Checks that `pages` are RAM that has no frames yet, and no contents elsewhere.
    pub fn vacant(&mut self, pages: GuestPages) -> Result<Vacant<'_>, Error> {
        require(self.ram.contain(pages), Error::NotGuestRam)?;
        if self.has_evicted() {
            let (away, tags) = self.away_with_tags()?;
            away.check_empty(tags, pages)?;
        }
        self.frameless(pages)
    }

    /// Checks only that `pages`, which are RAM or tag pages, have no frames.
    pub(super) fn frameless(&mut self, pages: GuestPages) -> Result<Vacant<'_>, Error> {
        require(
            self.table.walker().first_mapped(pages).is_none(),
            Error::Exists,
        )?;
        Ok(Vacant {
            memory: self,
            pages,
        })
    }

    /// The same, for frames that keep their contents. This fails once the loading is over.
    pub fn loadable(&mut self, pages: GuestPages) -> Result<Loadable<'_>, Error> {
        require(!self.sealed, Error::WrongState)?;
        self.vacant(pages).map(Loadable)
    }

    /// Ends the loading, for good.
    pub fn seal(&mut self) {
        self.sealed = true;
    }

    /// The first pages of `within` that have consecutive frames, up to 2 MiB.
    pub fn first_occupied(&mut self, within: GuestPages) -> Option<Occupied<'_>> {
        let mapped = self.first_mapped(within)?;
        Some(Occupied {
            memory: self,
            mapped,
        })
    }

    pub(super) fn first_mapped(&self, within: GuestPages) -> Option<Mapped<Guest>> {
        self.table.walker().first_mapped(within)
    }

    /// All of `within` that has frames, in runs of up to 2 MiB.
    pub(super) fn runs(&self, within: GuestPages) -> impl Iterator<Item = Mapped<Guest>> {
        let mut rest = Some(within);
        core::iter::from_fn(move || {
            let run = self.first_mapped(rest?)?;
            rest = within.starting_at(run.pages.end());
            Some(run)
        })
    }

    /// Prepares for [`Self::next_to_reclaim`], by emptying every TLB of the VM for the last time.
    ///
    /// # Safety
    ///
    /// No vCPU of the VM runs now, or ever will again.
    #[allow(unsafe_code)]
    pub unsafe fn retire(&mut self, pool: &Pool) {
        if let Some(pages) = self.gicv.take() {
            self.table.unmap(pool, pages);
        }
        self.table.retire();
        self.unreclaimed = Some(GuestPages::ALL);
    }

    /// The lowest run of frames that a retired VM still has, cut to `most` pages.
    pub fn next_to_reclaim(&mut self, most: usize) -> Option<Occupied<'_>> {
        let mapped = self.first_mapped(self.unreclaimed?)?;
        // The next search need not pass over what is empty again.
        self.unreclaimed = GuestPages::ALL.starting_at(mapped.pages.start());
        Some(
            Occupied {
                memory: self,
                mapped,
            }
            .first(most),
        )
    }

    /// Gives the pool its promise back, once nothing is left to reclaim.
    pub fn release_tables(&mut self, pool: &Pool) {
        pool.release(core::mem::take(&mut self.promised));
        self.windows.release_tables(pool);
        self.devices.release_tables(pool);
    }
}

/// Pages of a VM's RAM that have no frames.
#[must_use]
pub struct Vacant<'vm> {
    memory: &'vm mut GuestMemory,
    pages: GuestPages,
}

impl Vacant<'_> {
    /// Gives the pages their frames, which were taken from the host for this VM.
    pub fn fill(self, pool: &Pool, frames: Scrubbed) {
        self.map(pool, frames.spend());
    }

    /// The address space.
    pub(super) fn memory(&self) -> &GuestMemory {
        self.memory
    }

    pub(super) fn map(self, pool: &Pool, given: InTransit) {
        assert_invariant(given.owner == Owner::Vm(self.memory.vm));
        assert_invariant(given.frames().size() == self.pages.size());
        let memory = self.memory;
        let attributes = if memory
            .tag_pages()
            .is_some_and(|tags| tags.contains(self.pages))
        {
            HIDDEN
        } else {
            memory.memory_attributes()
        };
        memory
            .table
            .map(pool, self.pages, given.frames(), attributes);
    }
}

/// Pages that have no frames, of a VM that is still being loaded.
#[must_use]
pub struct Loadable<'vm>(Vacant<'vm>);

impl Loadable<'_> {
    /// Gives the pages their frames, with whatever the host has put there.
    pub fn fill(self, pool: &Pool, frames: Coherent) {
        self.0.map(pool, frames.spend());
    }
}

/// Pages of a VM that have consecutive frames.
#[must_use]
pub struct Occupied<'vm> {
    memory: &'vm mut GuestMemory,
    mapped: Mapped<Guest>,
}

impl Occupied<'_> {
    /// The pages.
    pub fn pages(&self) -> GuestPages {
        self.mapped.pages
    }

    pub(super) fn vm(&self) -> VmId {
        self.memory.vm
    }

    pub(super) fn frames(&self) -> Frames {
        self.mapped.frames
    }

    /// Its first `count` pages.
    pub(super) fn first(mut self, count: usize) -> Self {
        self.mapped.pages = self.mapped.pages.first(count);
        self.mapped.frames = self.mapped.frames.first(count);
        self
    }

    /// Takes the pages out of the VM's table, and out of every CPU's TLB.
    pub(super) fn unmap(self, pool: &Pool) {
        self.memory.table.unmap(pool, self.mapped.pages);
    }
}
