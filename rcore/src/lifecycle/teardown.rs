// SPDX-License-Identifier: GPL-2.0-only
//! Ends a VM, and gives its frames back to the host.
//!
//! The host may ask for this at any time, even while it runs the VM's vCPUs on other CPUs. So no
//! frame leaves until the last vCPU, device and link are gone, and every TLB has forgotten the VM.
//! Each call does a bounded part, and a host that stops calling only keeps its own memory from itself.

use super::{PAGES_PER_CALL, RUNS_PER_CALL, assignment, links, windows};
use crate::Error;
use crate::arch::address::GuestPages;
use crate::ids::VmHandle;
use crate::memory::{Memory, Occupied, Reclaimed};
use crate::state::Core;
use crate::sync::{Held, level};
use crate::trust::attestation::Event;
use crate::vm::{Phase, Progress, ProtectedVm, Tenant, VmSlot};

/// Does a bounded part of ending a VM of either kind.
pub fn destroy(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
) -> Result<Progress, Error> {
    core.slots.vm(handle.id())?.lock(held).tenant(handle)?;
    if links::end_one(core, held, handle.id()) == Progress::More {
        return Ok(Progress::More);
    }
    let (mut slot, mut held) = core.slots.vm(handle.id())?.lock_outer(held);
    slot.tenant(handle)?;
    Ok(advance(core, &mut held, &mut slot))
}

/// Ends every VM. This waits for vCPUs that the host is still running on other CPUs.
pub fn destroy_all(core: &Core, held: &mut Held<level::Admission>) {
    for slot in core.slots.vms() {
        // The lock is dropped between the parts, since a running vCPU may need it before it exits.
        let id = slot.lock(held).handle().id();
        loop {
            links::end_one(core, held, id);
            let (mut slot, mut held) = slot.lock_outer(held);
            if advance(core, &mut held, &mut slot) == Progress::Done {
                break;
            }
        }
    }
}

fn advance(core: &Core, held: &mut Held<level::Vm>, slot: &mut VmSlot) -> Progress {
    let handle = slot.handle();
    let progress = match slot.any_tenant() {
        None => Progress::Done,
        Some(Tenant::Ordinary(vm)) => vm.tear_down(&core.memory, &core.slots.vcpus, held),
        Some(Tenant::Protected(vm)) if vm.phase() == Phase::Reclaiming => reclaim(core, held, vm),
        Some(Tenant::Protected(vm)) => {
            if vm.phase() == Phase::Running {
                core.record(held, Event::End, handle, vm);
            }
            vm.stop(&core.memory, &core.slots.vcpus, held);
            Progress::More
        }
    };
    if progress == Progress::Done {
        core.bells.of(handle.id()).reset();
        slot.vacate();
    }
    progress
}

/// Gives up to 2 MiB back to the host.
fn reclaim(core: &Core, held: &mut Held<level::Vm>, vm: &mut ProtectedVm) -> Progress {
    let memory = &core.memory;
    // These come first, so that no other party reaches its frames, and all in its table is its own.
    if vm.memory.links.first().is_some() {
        return Progress::More;
    }
    if assignment::reclaim_all(core, held, &mut vm.memory) == Progress::More {
        return Progress::More;
    }
    if windows::withdraw(memory, &mut vm.memory, GuestPages::ALL).is_some() {
        return Progress::More;
    }
    let mut budget = PAGES_PER_CALL;
    for _ in 0..RUNS_PER_CALL {
        let Some(run) = vm.memory.next_to_reclaim(budget) else {
            vm.memory.release_tables(&memory.pool);
            return Progress::Done;
        };
        budget = budget.saturating_sub(give_back(memory, held, run));
        if budget == 0 {
            break;
        }
    }
    Progress::More
}

/// Gives the host the first frames of `run`, and returns how many.
fn give_back(memory: &Memory, held: &mut Held<level::Vm>, run: Occupied) -> usize {
    let reclaimed = memory.ledger.reclaim(run);
    let count = reclaimed.pages().count();
    let public = match reclaimed {
        Reclaimed::Private(leaving) => {
            let unmapped = leaving.unmap(&memory.pool);
            unmapped.scrub().into()
        }
        // A device may still be serving a request from them. Zeroes would end up on its disk.
        Reclaimed::Granted(leaving) => {
            let granted = leaving.unmap(&memory.pool);
            granted.keep_contents()
        }
    };
    let returned = memory.ledger.return_to_host(public);
    returned.invalidate(held);
    count
}
