// SPDX-License-Identifier: GPL-2.0-only
//! An ordinary VM, which has no secret from the host, and owns no frame.
//!
//! A slot holds this or a protected VM, from its making to its end. No call for the one kind finds
//! the other.

use super::{
    Progress, Request, Tenant, VcpuId, VcpuSlot, Vcpus, VmHandle, VmId, VmInfo, lifecycle,
};
use crate::arch::address::{Guest, GuestPages, Space};
use crate::memory::{Loans, Offer};
use crate::metadata::RcoreMetadata;
use crate::sync::{Held, Nothing};
use crate::{Error, invariant, require};

/// An ordinary VM that exists.
pub struct Ordinary {
    pub(super) loans: Loans,
    vcpus: Vcpus,
    /// Whether its teardown has begun.
    ending: bool,
}

/// Makes one, ready to run, in a free slot.
pub fn create(core: &RcoreMetadata, held: &mut Held<Nothing>, id: VmId) -> Result<VmHandle, Error> {
    require(!core.platform.trust.signed_only(), Error::Unsigned)?;
    lifecycle::occupy(core, held, id, |npt, pool| {
        let loans = Loans::new(npt, pool)?;
        Ok(Tenant::Ordinary(Ordinary { loans, vcpus: Vcpus::NONE, ending: false }))
    })
}

impl Request<'_, '_> {
    /// Maps a page or a block of the host's where the VM has nothing.
    pub fn lend(self, offer: Offer) -> Result<(), Error> {
        let Self { core, held, handle } = self;
        let (mut info, mut held) = core.vm(handle.id())?.lock_outer(held);
        let vm = info.ordinary(handle)?;
        if !vm.loans.has(offer, &core.platform.ram)? {
            vm.loans.make_room(&mut core.pool.lock(&mut held))?;
            let loan = offer.accept(&mut core.pmem.lock(&mut held), &core.platform.ram)?;
            vm.loans.map(&mut core.pool.lock(&mut held), loan);
        }
        Ok(())
    }

    /// Does the same for a page, if that takes no table and nothing is refused. Else it changes nothing.
    #[inline(always)]
    pub fn lend_quickly(self, offer: Offer) -> Option<()> {
        let Self { core, held, handle } = self;
        let (mut info, mut held) = core.vm(handle.id()).ok()?.lock_outer(held);
        let gap = info.ordinary(handle).ok()?.loans.gap(offer)?;
        gap.fill(&mut core.pmem.lock(&mut held), &core.platform.ram).ok()
    }

    /// Takes back a bounded part of the loans that have any of `pages`, and gives what is left to do.
    pub fn recall(self, pages: GuestPages) -> Result<Option<GuestPages>, Error> {
        let Self { core, held, handle } = self;
        let (mut info, mut held) = core.vm(handle.id())?.lock_outer(held);
        Ok(info.ordinary(handle)?.recall(core, &mut held, pages))
    }
}

impl Ordinary {
    pub(super) fn is_live(&self) -> bool {
        !self.ending
    }

    /// Adds a vCPU, which can run at once.
    pub(super) fn add_vcpu(
        &mut self,
        core: &RcoreMetadata,
        owner: (VmHandle, VcpuId),
        slot: VcpuSlot,
    ) -> Result<(), Error> {
        self.vcpus.add(core, owner, slot, Some(self.loans.stage2()))
    }

    fn recall(
        &mut self,
        core: &RcoreMetadata,
        held: &mut Held<VmInfo>,
        pages: GuestPages,
    ) -> Option<GuestPages> {
        let recalled = self.loans.recall(&mut core.pool.lock(held), pages);
        recalled.settle(&mut core.pmem.lock(held), &core.platform.ram);
        recalled.rest
    }

    /// Does a bounded part of ending it.
    pub(super) fn tear_down(&mut self, core: &RcoreMetadata, held: &mut Held<VmInfo>) -> Progress {
        self.ending = true;
        if !self.vcpus.remove_idle(core, held) {
            return Progress::More;
        }
        self.loans.retire();
        if self.recall(core, held, invariant(GuestPages::new(0, Guest::LIMIT).ok())).is_some() {
            return Progress::More;
        }
        self.loans.keep(&mut core.pool.lock(held), 0);
        Progress::Done
    }
}
