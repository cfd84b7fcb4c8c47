// SPDX-License-Identifier: GPL-2.0-only
//! The VM slots, and the only way from a handle of the host's to a VM.
//!
//! A slot holds one kind of VM from its making to its end, and no call for the one kind finds the
//! other. So the host cannot have a protected VM treated as an ordinary one.

use super::ordinary::OrdinaryVm;
use super::protected::ProtectedVm;
use super::vcpu::VcpuSlots;
use crate::ids::{VmHandle, VmId};
use crate::memory::{Geometry, Root};
use crate::regions::{Area, Ram, erase};
use crate::sync::{Lock, level};
use crate::{Error, abi, assert_invariant, hardware, require};

/// There is a VM slot for each this much RAM, and two vCPU slots.
const RAM_PER_VM: u64 = 16 << 20;
const MIN_VMS: u64 = 16;
const MAX_VMS: u64 = 4096;
/// 8-bit VMIDs serve the host and this many VMs, each of which has two.
const MAX_VMS_NARROW: u64 = 127;

/// Every slot of the machine.
pub struct Slots {
    /// Held to make a VM, and from the last scrub until a reset, so that none is made in between.
    pub admission: Lock<level::Admission, ()>,
    vms: &'static [Lock<level::Vm, VmSlot>],
    /// The vCPU slots.
    pub vcpus: VcpuSlots,
}

impl Slots {
    /// Makes as many free slots as suit the machine, for VMs whose tables have this `geometry`.
    #[inline(never)]
    pub fn new(area: &mut Area, ram: &Ram, geometry: Geometry) -> Result<Self, Error> {
        let by_size = ram.size() / RAM_PER_VM;
        let most_vms = if geometry.wide_vmid {
            MAX_VMS
        } else {
            MAX_VMS_NARROW
        };
        let vm_count = by_size.saturating_add(MIN_VMS).min(most_vms);
        let vcpu_count = by_size
            .min(MAX_VMS)
            .saturating_mul(2)
            .saturating_add(abi::MAX_VCPUS as u64);

        let roots = Root::for_slots(area, geometry, vm_count)?;
        let vms = area.place_each(roots, |_, root| {
            Ok(Lock::new(VmSlot {
                root,
                generation: 0,
                tenant: None,
            }))
        })?;
        Ok(Self {
            admission: Lock::new(()),
            vms,
            vcpus: VcpuSlots::new(area, vcpu_count)?,
        })
    }

    /// Every VM slot.
    pub fn vms(&self) -> &'static [Lock<level::Vm, VmSlot>] {
        self.vms
    }

    /// One VM slot.
    pub fn vm(&self, id: VmId) -> Result<&'static Lock<level::Vm, VmSlot>, Error> {
        self.vms.get(id.index()).ok_or(Error::NoSuchVm)
    }
}

/// The VM in a slot.
#[allow(clippy::large_enum_variant, reason = "each slot has room for either")]
pub enum Tenant {
    /// One that the host cannot read.
    Protected(ProtectedVm),
    /// One that it can.
    Ordinary(OrdinaryVm),
}

/// One VM slot.
pub struct VmSlot {
    root: Root,
    /// How many VMs it has had.
    generation: u64,
    tenant: Option<Tenant>,
}

impl VmSlot {
    /// Puts what `make` builds on the slot's root into the slot, if that is free.
    pub fn occupy(
        &mut self,
        make: impl FnOnce(&Root) -> Result<Tenant, Error>,
    ) -> Result<VmHandle, Error> {
        require(self.tenant.is_none(), Error::Exists)?;
        self.tenant = Some(make(&self.root)?);
        self.generation = self.generation.wrapping_add(1);
        Ok(self.handle())
    }

    /// Frees the slot, whose VM has no vCPU, frame or table left.
    pub fn vacate(&mut self) {
        let vcpus = match &self.tenant {
            None => return,
            Some(Tenant::Protected(vm)) => vm.vcpus(),
            Some(Tenant::Ordinary(vm)) => vm.vcpus(),
        };
        // The next VM here gets the same root and VMID, and a reset wipes the stacks of running vCPUs.
        assert_invariant(vcpus.is_empty());
        // A movable VM's key would otherwise outlive a reset.
        erase(&mut self.tenant);
        hardware::clean_to_dram(&self.tenant);
    }

    /// The handle of the slot's latest VM.
    pub fn handle(&self) -> VmHandle {
        VmHandle::new(self.root.vm(), self.generation)
    }

    /// Whichever VM is in the slot.
    pub fn any_tenant(&mut self) -> Option<&mut Tenant> {
        self.tenant.as_mut()
    }

    /// The VM that `handle` names.
    #[inline(always)]
    pub fn tenant(&mut self, handle: VmHandle) -> Result<&mut Tenant, Error> {
        require(
            handle == VmHandle::new(handle.id(), self.generation),
            Error::NoSuchVm,
        )?;
        self.any_tenant().ok_or(Error::NoSuchVm)
    }

    /// The same, if it is a protected one.
    #[inline(always)]
    pub fn protected(&mut self, handle: VmHandle) -> Result<&mut ProtectedVm, Error> {
        match self.tenant(handle)? {
            Tenant::Protected(vm) => Ok(vm),
            Tenant::Ordinary(_) => Err(Error::WrongKind),
        }
    }

    /// The same, if it is an ordinary one whose teardown has not begun.
    #[inline(always)]
    pub fn ordinary(&mut self, handle: VmHandle) -> Result<&mut OrdinaryVm, Error> {
        match self.tenant(handle)? {
            Tenant::Protected(_) => Err(Error::WrongKind),
            Tenant::Ordinary(vm) => vm.live(),
        }
    }
}
