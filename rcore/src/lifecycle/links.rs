// SPDX-License-Identifier: GPL-2.0-only
//! The life of a link between two signed VMs.
//!
//! The host proposes a link, and Rcore makes it only if each image names the other by signer and
//! name. From then on only the two guests change it, until one of them ends. Their steps check no
//! phase, so that a teardown which the host has begun cannot keep a client from revoking.

use crate::arch::address::GuestPages;
use crate::format::Peer;
use crate::ids::{VmHandle, VmId};
use crate::memory::linking::{Link, Side};
use crate::memory::links::{End, LinkId, Share};
use crate::memory::{GrantError, Memory};
use crate::state::Core;
use crate::sync::{Before, Held, Lock, level};
use crate::trust::attestation::Event;
use crate::vm::bells::{Alert, News};
use crate::vm::{Phase, Progress, ProtectedVm, Tenant};
use crate::{Error, require};

/// The INTIDs of a CPU's own peripherals.
const PPIS: core::ops::Range<u64> = 16..32;

/// A VM that has been given news, and what it takes for it to notice.
#[must_use]
pub struct Told(pub VmId, pub Alert);

/// Links a `client` to a `service`. The host wakes both, and names the `interrupt` for all kicks.
pub fn connect(
    core: &Core,
    held: &mut Held<level::Nothing>,
    client: VmHandle,
    service: VmHandle,
    interrupt: u64,
) -> Result<(), Error> {
    require(PPIS.contains(&interrupt), Error::BadArgument)?;
    let locks = [core.slots.vm(client.id())?, core.slots.vm(service.id())?];
    let ([mut first, mut second], mut held) = Lock::lock_both(locks, held).ok_or(Error::Policy)?;
    let client_vm = first.protected(client)?.in_phase(Phase::Running)?;
    let service_vm = second.protected(service)?.in_phase(Phase::Running)?;
    let clients_id = entry_for(client_vm, Peer::SERVICE, service_vm)?;
    let services_id = entry_for(service_vm, Peer::CLIENT, client_vm)?;
    let link = Link::connect(
        &core.memory.pool,
        side(client, client_vm, clients_id),
        side(service, service_vm, services_id),
    )?;

    // Nothing below can fail.
    core.bells.interrupt.store(interrupt);
    let _ = [&link.client, &link.service].map(|side| tell(core, side));
    core.record(&mut held, Event::Link { service }, client, client_vm);
    Ok(())
}

/// Where `vm`'s image names `other` in this `role`.
fn entry_for(vm: &ProtectedVm, role: u8, other: &ProtectedVm) -> Result<LinkId, Error> {
    let identity = other.signed()?;
    vm.memory.links.entry_for(role, |peer| identity.is(peer))
}

/// A VM's own end of one of its links.
pub fn end(
    core: &Core,
    held: &mut Held<impl Before<level::Vm>>,
    handle: VmHandle,
    id: LinkId,
) -> Result<End, Error> {
    let mut slot = core.slots.vm(handle.id())?.lock(held);
    slot.protected(handle)?.memory.links.end(id)
}

/// Rings the peer's doorbell. The peer cannot end meanwhile, since that takes this VM's lock.
pub fn ring(
    core: &Core,
    held: &mut Held<level::Vcpu>,
    handle: VmHandle,
    id: LinkId,
) -> Result<Told, Error> {
    let mut slot = core.slots.vm(handle.id())?.lock(held);
    let end = slot.protected(handle)?.memory.links.end(id)?;
    let peer = end.peer.id();
    Ok(Told(peer, core.bells.of(peer).ring(News::Rung(end.far_id))))
}

/// A client lets its service accept `pages`.
pub fn grant(
    core: &Core,
    held: &mut Held<level::Vcpu>,
    handle: VmHandle,
    id: LinkId,
    pages: GuestPages,
) -> Result<Told, GrantError> {
    with_link(core, held, handle, id, |mut link| {
        require(link.client.handle == handle, Error::Policy)?;
        link.grant(pages)?;
        Ok(tell(core, &link.service))
    })?
}

/// A service maps what its client has granted, and learns where.
pub fn accept(
    core: &Core,
    held: &mut Held<level::Vcpu>,
    handle: VmHandle,
    id: LinkId,
) -> Result<GuestPages, Error> {
    with_link(core, held, handle, id, |mut link| {
        require(link.service.handle == handle, Error::Policy)?;
        link.accept(&core.memory.ledger, &core.memory.pool)
    })?
}

/// Either VM ends the link's grant. This cannot fail: a link that is down has none.
pub fn revoke(
    core: &Core,
    held: &mut Held<level::Vcpu>,
    handle: VmHandle,
    id: LinkId,
) -> Option<Told> {
    let Memory { ledger, pool, .. } = &core.memory;
    // Without a grant, the peer would get news of nothing.
    let own = end(core, held, handle, id).ok();
    own.filter(|end| end.share != Share::None)?;
    let step = |mut link: Link| {
        link.revoke(ledger, pool);
        tell(core, link.far_from(handle))
    };
    with_link(core, held, handle, id, step).ok()
}

/// Ends one link of the VM in a slot, if that has no vCPU left. The host wakes the peer.
pub fn end_one(core: &Core, held: &mut Held<impl Before<level::Vm>>, slot: VmId) -> Progress {
    let Some((handle, id)) = next_to_end(core, held, slot) else {
        return Progress::Done;
    };
    // Another CPU may have ended it first.
    let _ = with_link(core, held, handle, id, |link| {
        let _ = tell(core, link.far_from(handle));
        link.disconnect(&core.memory.ledger, &core.memory.pool);
    });
    Progress::More
}

fn next_to_end(
    core: &Core,
    held: &mut Held<impl Before<level::Vm>>,
    slot: VmId,
) -> Option<(VmHandle, LinkId)> {
    let mut slot = core.slots.vm(slot).ok()?.lock(held);
    let handle = slot.handle();
    match slot.any_tenant()? {
        Tenant::Protected(vm) if vm.phase() == Phase::Reclaiming => {
            Some((handle, vm.memory.links.first()?))
        }
        _ => None,
    }
}

/// Runs `step` on a link, under the locks of both its VMs.
fn with_link<T>(
    core: &Core,
    held: &mut Held<impl Before<level::Vm>>,
    handle: VmHandle,
    id: LinkId,
    step: impl FnOnce(Link) -> T,
) -> Result<T, Error> {
    let peer = end(core, held, handle, id)?.peer;
    let locks = [core.slots.vm(handle.id())?, core.slots.vm(peer.id())?];
    let ([mut first, mut second], _) = Lock::lock_both(locks, held).ok_or(Error::NoLink)?;
    let own_vm = first.protected(handle)?;
    // The link may have ended while no lock was held.
    let end = own_vm.memory.links.end(id)?;
    require(end.peer == peer, Error::NoLink)?;
    let own = side(handle, own_vm, id);
    let far = side(peer, second.protected(peer)?, end.far_id);
    let (client, service) = if end.is_client {
        (own, far)
    } else {
        (far, own)
    };
    Ok(step(Link { client, service }))
}

fn side(handle: VmHandle, vm: &mut ProtectedVm, id: LinkId) -> Side<'_> {
    Side {
        handle,
        memory: &mut vm.memory,
        id,
    }
}

fn tell(core: &Core, side: &Side) -> Told {
    let vm = side.handle.id();
    Told(vm, core.bells.of(vm).ring(News::Changed(side.id)))
}
