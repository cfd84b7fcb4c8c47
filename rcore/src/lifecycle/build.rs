// SPDX-License-Identifier: GPL-2.0-only
//! The host makes a VM, describes it, loads it and launches it.
//!
//! This is all the say that the host ever has in a protected VM's contents. The launch ends it: each
//! step here is refused from then on.

use crate::arch::address::{Frames, GuestPages};
use crate::arch::registers::Start;
use crate::arch::state::Extensions;
use crate::ids::{VcpuId, VcpuSlot, VmHandle, VmId};
use crate::memory::{GuestMemory, Memory, Owner};
use crate::state::Core;
use crate::sync::{Held, level};
use crate::trust::attestation::Event;
use crate::vm::{Phase, Power, ProtectedVm, Tenant, VmClock};
use crate::{Error, require};

/// The length of an SVE vector is a multiple of this many bytes.
const SVE_GRANULE: u64 = 16;

/// Makes an empty protected VM in a free slot.
pub fn create(core: &Core, held: &mut Held<level::Nothing>, id: VmId) -> Result<VmHandle, Error> {
    let slot = core.slots.vm(id)?;
    core.dma.check_requirement()?;
    let (_admitted, mut held) = core.slots.admission.lock_outer(held);
    let mut slot = slot.lock(&mut held);
    slot.occupy(|root| {
        let memory = GuestMemory::new(root, &core.memory.pool, core.platform.has_fwb());
        Ok(Tenant::Protected(ProtectedVm::new(memory)))
    })
}

/// Adds a RAM range, and sets its page tables aside.
pub fn add_ram(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    pages: GuestPages,
) -> Result<(), Error> {
    let mut slot = core.slots.vm(handle.id())?.lock(held);
    let vm = slot.protected(handle)?.in_phase(Phase::Building)?;
    vm.memory.add_ram(&core.memory.pool, pages)
}

/// Maps the GICV frames that were named at boot.
#[allow(unsafe_code)]
pub fn add_gicv(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    address: u64,
) -> Result<(), Error> {
    let gicv = core.platform.gicv.ok_or(Error::NotSupported)?;
    let mut slot = core.slots.vm(handle.id())?.lock(held);
    let vm = slot.protected(handle)?.in_phase(Phase::Building)?;
    // SAFETY: the kernel named these frames as that interface while it was still trusted.
    unsafe { vm.memory.add_gicv(&core.memory.pool, address, gicv) }
}

/// Gives the VM's vCPUs optional state, which every CPU must have.
pub fn set_extensions(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    wanted: Extensions,
) -> Result<(), Error> {
    let most = core.platform.extensions;
    require(
        wanted.sve_bytes.is_multiple_of(SVE_GRANULE),
        Error::Unaligned,
    )?;
    require(wanted.sve_bytes <= most.sve_bytes, Error::NotSupported)?;
    require(most.keys || !wanted.keys, Error::NotSupported)?;
    let mut slot = core.slots.vm(handle.id())?.lock(held);
    let vm = slot.protected(handle)?.in_phase(Phase::Building)?;
    vm.extensions = wanted;
    Ok(())
}

/// Adds a vCPU to a VM of either kind. That of a protected VM is powered off.
pub fn add_vcpu(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    id: VcpuId,
    vcpu: VcpuSlot,
) -> Result<(), Error> {
    let vcpus = &core.slots.vcpus;
    vcpus.get(vcpu)?;
    let mut slot = core.slots.vm(handle.id())?.lock(held);
    match slot.tenant(handle)? {
        Tenant::Ordinary(vm) => vm.add_vcpu(vcpus, vcpu, handle, id),
        Tenant::Protected(vm) => vm.add_vcpu(vcpus, vcpu, handle, id),
    }
}

/// Moves the frames at `address` from the host to `pages` of the VM, with their contents.
pub fn load(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    pages: GuestPages,
    address: u64,
) -> Result<(), Error> {
    let Memory { ledger, pool, .. } = &core.memory;
    let frames = Frames::new(address, pages.size())?;
    let (mut slot, mut held) = core.slots.vm(handle.id())?.lock_outer(held);
    let loadable = slot.protected(handle)?.memory.loadable(pages)?;
    let owner = Owner::Vm(handle.id());
    let taken = ledger.take_from_host(frames, owner)?;

    // Nothing below can fail.
    let loaded = taken.invalidate(&mut held).keep_contents();
    loadable.fill(pool, loaded);
    Ok(())
}

/// Ends the host's say over the VM's contents, and turns its first vCPU on. A signed VM starts in
/// its shim, whatever `asked` is.
pub fn launch(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    boot_vcpu: VcpuId,
    asked: Start,
) -> Result<(), Error> {
    let (mut slot, mut held) = core.slots.vm(handle.id())?.lock_outer(held);
    let vm = slot.protected(handle)?;
    let start = match vm.phase() {
        Phase::Building if core.platform.signed_only => return Err(Error::Unsigned),
        Phase::Building => asked,
        Phase::Verified(shim) => shim,
        _ => return Err(Error::WrongState),
    };
    let vcpu = core
        .slots
        .vcpus
        .get(vm.vcpus().get(boot_vcpu).ok_or(Error::NoSuchVcpu)?)?;
    require(vm.memory.ram().hold(start.pc), Error::NotGuestRam)?;

    *vcpu.power.lock(&mut held) = Power::Starting(start);
    vm.clock = VmClock::started_now();
    vm.move_to(Phase::Running);
    core.record(&mut held, Event::Launch, handle, vm);
    Ok(())
}
