// SPDX-License-Identifier: GPL-2.0-only
//! Changes the two address spaces of a link.
//!
//! A client's frames stay its own. They get into the service's table only when the client has granted
//! them and the service has accepted them, and they cannot leave the client while they are granted.
//! So no frame goes back to the host while a service can reach it.
//!
//! The service accepts each grant by itself. Otherwise the work that it had begun for one grant
//! could end in the pages of the next.

use super::descriptor::XN;
use super::guest::GuestMemory;
use super::ledger::Ledger;
use super::links::{self, End, LinkId, Share};
use super::pool::Pool;
use super::sharing::GrantError;
use crate::arch::address::GuestPages;
use crate::format::Peers;
use crate::ids::VmHandle;
use crate::{Error, abi, hardware, invariant, require};

/// Checks that a VM which is being built has room for the clients among `peers`.
pub fn check_peers(memory: &GuestMemory, peers: &Peers) -> Result<(), Error> {
    let is_in_the_way = memory.has_fixed_use_for(links::whole_area());
    require(
        !(links::names_clients(peers) && is_in_the_way),
        Error::Exists,
    )
}

/// One of the two VMs of a link.
#[allow(missing_docs)]
pub struct Side<'a> {
    pub handle: VmHandle,
    pub memory: &'a mut GuestMemory,
    /// Its number for the link.
    pub id: LinkId,
}

impl Side<'_> {
    fn end(&mut self) -> &mut End {
        invariant(self.memory.links.place(self.id).as_mut())
    }
}

/// Both VMs of a link that is up.
#[allow(missing_docs)]
pub struct Link<'a> {
    pub client: Side<'a>,
    pub service: Side<'a>,
}

impl<'a> Link<'a> {
    /// Links two VMs, and sets aside the tables that the service can need for it.
    pub fn connect(pool: &Pool, client: Side<'a>, service: Side<'a>) -> Result<Self, Error> {
        let is_free = |side: &Side| side.memory.links.end(side.id).is_err();
        require(is_free(&client) && is_free(&service), Error::Exists)?;
        let tables = pool.promise(service.id.block().worst_case_tables())?;

        // Nothing below can fail.
        let facing = |far: &Side, is_client| End {
            peer: far.handle,
            far_id: far.id,
            is_client,
            share: Share::None,
            promised: 0,
        };
        *client.memory.links.place(client.id) = Some(facing(&service, true));
        *service.memory.links.place(service.id) = Some(facing(&client, false));
        let mut link = Self { client, service };
        tables.keep(&mut link.service.end().promised);
        Ok(link)
    }

    /// The side that is not `vm`'s.
    pub fn far_from(&self, vm: VmHandle) -> &Side<'a> {
        if self.client.handle == vm {
            &self.service
        } else {
            &self.client
        }
    }

    /// Lets the service accept `pages` of the client's.
    pub fn grant(&mut self, pages: GuestPages) -> Result<(), GrantError> {
        require(pages.size() <= abi::LINK_BYTES, Error::TooLarge)?;
        require(self.client.end().share == Share::None, Error::Exists)?;
        let memory = &*self.client.memory;
        require(memory.ram().contain(pages), Error::NotGuestRam)?;
        let mut backed_to = pages.start();
        for run in memory.runs(pages) {
            if run.pages.start() != backed_to {
                break;
            }
            backed_to = run.pages.end();
        }
        if let Some(rest) = pages.starting_at(backed_to) {
            return Err(GrantError::NeedsFrames(rest));
        }
        self.set_share(Share::Granted(pages));
        Ok(())
    }

    /// Maps what is granted in the service, and gives its place there.
    pub fn accept(&mut self, ledger: &Ledger, pool: &Pool) -> Result<GuestPages, Error> {
        let Share::Granted(pages) = self.service.end().share else {
            return Err(Error::NotGranted);
        };
        let place = self.service.id.block().first(pages.count());
        let attributes = self.service.memory.memory_attributes() | XN;
        // DRAM may still hold what the client has overwritten, for an uncached read to find.
        self.clean(ledger, pages);
        for run in self.client.memory.runs(pages) {
            let offset = run.pages.start().wrapping_sub(pages.start());
            let rest = invariant(place.starting_at(place.start().wrapping_add(offset)));
            let table = &mut self.service.memory.table;
            table.map(pool, rest.first(run.pages.count()), run.frames, attributes);
        }
        self.set_share(Share::Accepted(pages));
        Ok(place)
    }

    /// Ends any grant. When this returns, no vCPU of the service reaches those pages.
    pub fn revoke(&mut self, ledger: &Ledger, pool: &Pool) {
        if let Share::Accepted(pages) = self.service.end().share {
            let block = self.service.id.block();
            self.service.memory.table.unmap(pool, block);
            // A dead VM's table needs no invalidation, which would otherwise have completed the stores.
            hardware::publish_tables();
            // The service may have left one value in a cache and another in DRAM.
            self.clean(ledger, pages);
        }
        self.set_share(Share::None);
    }

    /// Ends any grant, and the link.
    pub fn disconnect(mut self, ledger: &Ledger, pool: &Pool) {
        self.revoke(ledger, pool);
        pool.release(self.service.end().promised);
        for side in [self.client, self.service] {
            *side.memory.links.place(side.id) = None;
        }
    }

    fn set_share(&mut self, share: Share) {
        self.client.end().share = share;
        self.service.end().share = share;
    }

    fn clean(&self, ledger: &Ledger, pages: GuestPages) {
        let memory = &*self.client.memory;
        for run in memory.runs(pages) {
            invariant(ledger.owned(memory, run.pages)).clean();
        }
    }
}
