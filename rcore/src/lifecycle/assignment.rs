// SPDX-License-Identifier: GPL-2.0-only
//! The host gives a protected VM a PCI function of its own, and takes it away again.
//!
//! A function passes through Rcore both ways, and is reset there. The host may take it from the guest at
//! any time, as it could pull it out of its slot. The guest's own steps are in `guest::calls::device`.

use crate::format::DeviceIds;
use crate::ids::VmHandle;
use crate::memory::{GuestMemory, Memory, assignment};
use crate::pci::Taken;
use crate::state::Core;
use crate::sync::{Held, level};
use crate::trust::attestation::Event;
use crate::vm::{Phase, Progress};
use crate::{Error, abi, require};

const _: () = assert!(DeviceIds::MOST == abi::MAX_ALLOWED && abi::MAX_OWNED <= DeviceIds::MOST);

/// Lets a VM that is being built take devices with these vendor and device IDs. For any later one, and
/// so for a signed one's own list, this only says whether it does.
pub fn allow(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    id: u64,
) -> Result<(), Error> {
    let id = u32::try_from(id).or(Err(Error::BadArgument))?;
    let mut slot = core.slots.vm(handle.id())?.lock(held);
    let vm = slot.protected(handle)?;
    require(vm.movable.is_none(), Error::WrongKind)?;
    if vm.phase() == Phase::Building {
        return require(vm.memory.devices.allowed.add(id), Error::TooManyDevices);
    }
    require(vm.memory.devices.allowed.names(id), Error::Policy)
}

/// Takes a function from the host, and gives its slot. [`crate::pci::Pci::take`] has the `addresses`.
pub fn take(
    core: &Core,
    held: &mut Held<level::Nothing>,
    addresses: [u64; 3],
) -> Result<u64, Error> {
    require(core.dma.is_confined(), Error::NoSmmu)?;
    core.pci.take(&core.memory, &core.devices, held, addresses)
}

/// Does what is due of resetting the function in `slot`.
pub fn reset(core: &Core, held: &mut Held<level::Nothing>, slot: u64) -> Result<Progress, Error> {
    let is_clean = core.pci.taken.lock(held).get(slot)?.reset()?;
    Ok(Progress::done_if(is_clean))
}

/// Does a bounded part of giving a clean function to a VM, all of whose RAM has frames.
pub fn give(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    slot: u64,
) -> Result<Progress, Error> {
    let Memory { ledger, pool, .. } = &core.memory;
    let (mut vm_slot, mut held) = core.slots.vm(handle.id())?.lock_outer(held);
    let vm = vm_slot.protected(handle)?.in_phase(Phase::Running)?;
    let memory = &mut vm.memory;
    let (mut taken, mut held) = core.pci.taken.lock_outer(&mut held);
    let device = taken.get(slot)?;
    device.check_ready()?;
    memory.devices.check_room(device.id())?;
    if !assignment::prepare_dma(memory, ledger, pool)? {
        return Ok(Progress::More);
    }
    device.check_reach(memory.ram())?;
    let tag = taken.new_tag(slot)?;

    // Nothing below can fail.
    let device = taken.get(slot)?;
    let doorbell = device.doorbell;
    let table = assignment::open_dma(memory, pool, doorbell.address, doorbell.page);
    memory.devices.add(tag, device.id());
    device.connect(&mut held, table, tag);
    core.record(&mut held, Event::Assign { kind: device.id() }, handle, vm);
    Ok(Progress::Done)
}

/// Takes the function in `slot` from the VM, if that has it. Once the VM has none, further calls each
/// free a bounded part of its table for DMA.
pub fn reclaim(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    slot: u64,
) -> Result<Progress, Error> {
    let (mut vm_slot, mut held) = core.slots.vm(handle.id())?.lock_outer(held);
    let memory = &mut vm_slot.protected(handle)?.memory;
    let (mut taken, mut held) = core.pci.taken.lock_outer(&mut held);
    let tag = taken.get(slot)?.tag();
    if let Some(tag) = tag.filter(|&tag| memory.devices.check_tag(tag.into()).is_ok()) {
        remove(core, &mut held, &mut taken, memory, tag);
        return Ok(Progress::More);
    }
    Ok(Progress::done_if(assignment::end_dma(
        memory,
        &core.memory.pool,
    )))
}

/// Does a bounded part of taking every function from a VM that is being ended.
pub fn reclaim_all(core: &Core, held: &mut Held<level::Vm>, memory: &mut GuestMemory) -> Progress {
    let Some(tag) = memory.devices.tags().next() else {
        return Progress::done_if(assignment::end_dma(memory, &core.memory.pool));
    };
    let (mut taken, mut held) = core.pci.taken.lock_outer(held);
    remove(core, &mut held, &mut taken, memory, tag);
    Progress::More
}

fn remove(
    core: &Core,
    held: &mut Held<level::Pci>,
    taken: &mut Taken,
    memory: &mut GuestMemory,
    tag: u32,
) {
    // The guest loses the registers first, so that it never finds a device there whose DMA fails.
    assignment::remove_device(memory, &core.memory.pool, tag);
    taken.tagged(tag).disconnect(held);
}

/// Gives a clean function back to the host.
pub fn give_back(core: &Core, held: &mut Held<level::Nothing>, slot: u64) -> Result<(), Error> {
    let (mut taken, mut held) = core.pci.taken.lock_outer(held);
    taken.give_back(&core.memory, &mut held, slot)
}
