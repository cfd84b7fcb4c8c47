// SPDX-License-Identifier: GPL-2.0-only
//! What a running guest does with its own pages: it opens them to the host, closes them, and gives
//! them up. The host can start none of this.
//!
//! The guest's calls check no phase. The host can begin a teardown and go on running a vCPU, and a
//! refusal then would leave a revoked page open.

use crate::arch::address::{GuestPages, PAGE_SIZE};
use crate::arch::smccc::SUCCESS;
use crate::format::calls;
use crate::ids::{VcpuSlot, VmHandle};
use crate::memory::{CheckedGrant, CheckedRevocation, Complete, Grant, GrantError, Part};
use crate::state::Core;
use crate::sync::{Held, level};
use crate::vm::{Pending, Phase, VcpuContext};
use crate::{Error, abi, require};

/// The call that a policy must allow for grants of this kind.
fn call_for(kind: Grant) -> u32 {
    match kind {
        Grant::ReadOnly | Grant::ReadWrite => calls::GRANT,
        Grant::Shared => calls::SHARE,
    }
}

/// Opens `ranges` to the host, all of them or none.
pub fn grant(
    core: &Core,
    held: &mut Held<level::Vcpu>,
    handle: VmHandle,
    ranges: &[GuestPages],
    kind: Grant,
) -> Result<Complete, GrantError> {
    let ledger = &core.memory.ledger;
    let (mut slot, mut held) = core.slots.vm(handle.id())?.lock_outer(held);
    let vm = slot.protected(handle)?;
    vm.check_allowed(call_for(kind))?;
    let most = vm.policy().max_granted / PAGE_SIZE;
    let grant = CheckedGrant::new(ledger, &mut vm.memory, ranges, kind, most)?;

    // Nothing below can fail.
    let clean = grant.clean_caches();
    let opened = clean.open_to_host(ledger);
    Ok(opened.invalidate(&mut held))
}

/// Takes back one grant of each page of `ranges`, or of none.
pub fn revoke(
    core: &Core,
    held: &mut Held<level::Vcpu>,
    handle: VmHandle,
    ranges: &[GuestPages],
    kind: Grant,
) -> Result<Complete, GrantError> {
    let (mut slot, mut held) = core.slots.vm(handle.id())?.lock_outer(held);
    let vm = slot.protected(handle)?;
    vm.check_allowed(call_for(kind))?;
    let ledger = &core.memory.ledger;
    let revocation = CheckedRevocation::new(ledger, &mut vm.memory, ranges, kind)?;

    // Nothing below can fail.
    let closed = revocation.close_to_host(ledger);
    Ok(closed.invalidate(&mut held).clean_caches())
}

/// Checks that `part` could be granted after its earlier parts, which would open `opened` private
/// frames. Gives that number with its own.
pub fn check_grant(
    core: &Core,
    held: &mut Held<level::Vcpu>,
    handle: VmHandle,
    part: Part,
    kind: Grant,
    opened: u64,
) -> Result<u64, GrantError> {
    let mut slot = core.slots.vm(handle.id())?.lock(held);
    let vm = slot.protected(handle)?;
    vm.check_allowed(call_for(kind))?;
    let most = (vm.policy().max_granted / PAGE_SIZE).saturating_sub(opened);
    let more = part.check_grant(&core.memory.ledger, &vm.memory, kind, most)?;
    Ok(opened.saturating_add(more))
}

/// Checks that `part` could be revoked after its earlier parts.
pub fn check_revocation(
    core: &Core,
    held: &mut Held<level::Vcpu>,
    handle: VmHandle,
    part: Part,
    kind: Grant,
) -> Result<(), GrantError> {
    let mut slot = core.slots.vm(handle.id())?.lock(held);
    let vm = slot.protected(handle)?;
    vm.check_allowed(call_for(kind))?;
    part.check_revocation(&core.memory.ledger, &vm.memory, kind)
}

/// Checks that the guest may give `pages` up.
///
/// No policy forbids that. The pages leave scrubbed, and the VMM discards a ballooned page whether
/// or not the guest has given it up.
pub fn check_relinquish(
    core: &Core,
    held: &mut Held<level::Vcpu>,
    handle: VmHandle,
    pages: GuestPages,
) -> Result<(), Error> {
    require(pages.size() <= abi::RELINQUISH_BYTES, Error::TooLarge)?;
    let mut slot = core.slots.vm(handle.id())?.lock(held);
    let memory = &slot.protected(handle)?.memory;
    require(memory.ram().contain(pages), Error::NotGuestRam)?;
    require(!memory.pins(pages), Error::Busy)?;
    require(core.memory.ledger.is_private(memory, pages), Error::Granted)
}

/// Gives the host, scrubbed, the next run of the pages that a vCPU is waiting to give up. When there
/// is none, the guest's call succeeds. Those of them that are away lose their contents too.
///
/// The host has to ask, so that it always knows which frames are its own again.
pub fn take_back(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    vcpu: VcpuSlot,
) -> Result<Option<GuestPages>, Error> {
    let memory = &core.memory;
    let vcpu = core.slots.vcpus.get(vcpu)?;
    let (mut context, mut held) = vcpu.context.try_lock_outer(held).ok_or(Error::Busy)?;
    context.member_of(handle)?;
    let VcpuContext {
        online: Some(online),
        state,
        ..
    } = &mut *context
    else {
        return Err(Error::WrongState);
    };
    let Some(Pending::Relinquish(rest)) = online.pending else {
        return Err(Error::WrongState);
    };
    let (mut slot, mut held) = core.slots.vm(handle.id())?.lock_outer(&mut held);
    let vm = slot.protected(handle)?.in_phase(Phase::Running)?;
    // It may have been given a device since the guest's call, or have granted them to a service.
    require(!rest.is_some_and(|rest| vm.memory.pins(rest)), Error::Busy)?;
    let part = rest.map(|rest| vm.memory.forget(rest)).transpose()?;
    let Some(run) = part.and_then(|part| vm.memory.first_occupied(part)) else {
        let still_left = part.and_then(|part| rest?.starting_at(part.end()));
        if still_left.is_some() {
            online.pending = Some(Pending::Relinquish(still_left));
            return Ok(part);
        }
        online.pending = None;
        state.registers.reply([SUCCESS, 0]);
        return Ok(None);
    };
    // Another vCPU may have granted them since the guest's call.
    let leaving = memory.ledger.release(run)?;

    // Nothing below can fail.
    let pages = leaving.pages();
    let unmapped = leaving.unmap(&memory.pool);
    let scrubbed = unmapped.scrub();
    let returned = memory.ledger.return_to_host(scrubbed.into());
    returned.invalidate(&mut held);
    let still_left = rest.and_then(|rest| rest.starting_at(pages.end()));
    online.pending = Some(Pending::Relinquish(still_left));
    Ok(Some(pages))
}
