// SPDX-License-Identifier: GPL-2.0-only
//! The calls with which a signed guest uses its links. Most name the link in x1.

use super::status::{self, Ending};
use crate::arch::address::GuestPages;
use crate::arch::smccc::SUCCESS;
use crate::guest::alerts;
use crate::guest::exit::Exit;
use crate::guest::running::Guest;
use crate::ids::VcpuId;
use crate::lifecycle::links::{self, Told};
use crate::memory::GrantError;
use crate::memory::links::{LinkId, Share};
use crate::{Error, abi, require};

/// `LINK_GRANT`: lets the service accept the x3 bytes at x2.
pub fn grant(guest: &mut Guest) -> Option<Exit> {
    status::with_reason(guest, |guest| {
        let [_, id, address, size, ..] = guest.registers().x;
        let (id, pages) = (LinkId::new(id)?, GuestPages::new(address, size)?);
        match links::grant(guest.core, guest.held, guest.handle, id, pages) {
            Ok(told) => Ok(end(guest, told)),
            Err(GrantError::Refused(error)) => Err(error),
            Err(GrantError::NeedsFrames(pages)) => {
                guest.registers().repeat_call();
                Ok(Ending::Exit(Exit::Fault(pages)))
            }
        }
    })
}

/// `LINK_ACCEPT`: maps what the client has granted, and gives its address and size.
pub fn accept(guest: &mut Guest) -> Option<Exit> {
    status::with_reason(guest, |guest| {
        let id = LinkId::new(guest.registers().get(1))?;
        let place = links::accept(guest.core, guest.held, guest.handle, id)?;
        guest.reply([SUCCESS, 0, place.start(), place.size()]);
        Ok(Ending::Done)
    })
}

/// `LINK_REVOKE`: ends the link's grant, from either end.
pub fn revoke(guest: &mut Guest) -> Option<Exit> {
    status::with_reason(guest, |guest| {
        let id = LinkId::new(guest.registers().get(1))?;
        let told = links::revoke(guest.core, guest.held, guest.handle, id);
        Ok(told.map_or(Ending::Done, |told| end(guest, told)))
    })
}

/// `LINK_STATE`: gives how far the link has come, and whether its peer's listener is running.
pub fn state(guest: &mut Guest) -> Option<Exit> {
    status::with_reason(guest, |guest| {
        let id = LinkId::new(guest.registers().get(1))?;
        let end = links::end(guest.core, guest.held, guest.handle, id).ok();
        let state = match end.map(|end| end.share) {
            None => abi::LINK_DOWN,
            Some(Share::None) => abi::LINK_UP,
            Some(Share::Granted(_)) => abi::LINK_GRANTED,
            Some(Share::Accepted(_)) => abi::LINK_ACCEPTED,
        };
        let bells = &guest.core.bells;
        let is_running = end.is_some_and(|end| bells.of(end.peer.id()).is_attended());
        guest.reply([SUCCESS, 0, state, is_running.into()]);
        Ok(Ending::Done)
    })
}

/// `LINK_RING`: rings the peer's doorbell.
pub fn ring(guest: &mut Guest) -> Option<Exit> {
    status::with_reason(guest, |guest| {
        let id = LinkId::new(guest.registers().get(1))?;
        let told = links::ring(guest.core, guest.held, guest.handle, id)?;
        Ok(end(guest, told))
    })
}

/// `LINK_EVENTS`: takes the links that have rung, and those that have changed, as a bit for each.
pub fn events(guest: &mut Guest) -> Option<Exit> {
    let [rung, changed] = guest.core.bells.of(guest.handle.id()).take_news(guest.id);
    guest.reply([SUCCESS, 0, rung, changed]);
    None
}

/// `LINK_LISTEN`: has the vCPU with the id in x1 get the VM's news.
pub fn listen(guest: &mut Guest) -> Option<Exit> {
    status::with_reason(guest, |guest| {
        let (vm, vcpu) = (guest.handle.id(), VcpuId::new(guest.registers().get(1))?);
        require(guest.online.linked.is_some(), Error::NoLink)?;
        guest.core.bells.of(vm).move_to(vcpu);
        guest.reply([SUCCESS, 0]);
        Ok(Ending::Exit(Exit::Wake { vm, vcpu }))
    })
}

/// `LINK_INTERRUPT`: raises the SPI in x1 on this vCPU, with the priority in x2.
pub fn interrupt(guest: &mut Guest) -> Option<Exit> {
    status::with_reason(guest, |guest| {
        let [_, id, priority, ..] = guest.registers().x;
        alerts::raise(guest, id, priority).map(|()| Ending::Done)
    })
}

/// Ends a call that has succeeded, and has news for the peer.
fn end(guest: &mut Guest, told: Told) -> Ending {
    guest.reply([SUCCESS, 0]);
    alerts::alert(guest, told).map_or(Ending::Done, Ending::Exit)
}
