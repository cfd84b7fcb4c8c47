// SPDX-License-Identifier: GPL-2.0-only
//! All of Rcore's state.
//!
//! What can change after boot is behind a [`KMutex`], is atomic, or belongs to one CPU. The getters
//! that take a number from the host are the only place where it becomes an index.

use crate::arch::address::Frames;
use crate::arch::state::{Extensions, Interrupts};
use crate::calls::firmware::PendingStart;
use crate::memory::{Geometry, PmemInfo, Pool};
use crate::regions::{GenericArea, RunPage, SharedPages, TableRegion};
use crate::sync::{Held, KMutex};
use crate::trust::{Keys, Trust};
use crate::vm::{Admission, Power, VcpuContext, VcpuSlot, VmId, VmInfo};
use crate::{Error, abi, hardware, invariant};

/// What never changes after boot.
pub struct Platform {
    /// The `BOOT_*` flags.
    pub flags: u64,
    /// What every CPU implements.
    pub id: abi::IdRegisters,
    /// The most that a VM can be offered.
    pub extensions: Extensions,
    /// What a guest is told of the three `SMCCC_ARCH_WORKAROUND` calls.
    pub spectre_answers: [u64; 3],
    /// Whom the machine's owner trusts.
    pub trust: Trust,
    /// The RAM of the host and the guests.
    pub ram: GenericArea,
    /// The only device that a guest can be given.
    pub gicv: Option<Frames>,
    /// The pages that the host can write.
    pub shared: SharedPages,
    /// The shape of every guest's table.
    pub guest_geometry: Geometry,
    /// A root table for each VM slot.
    pub guest_roots: TableRegion,
}

/// A physical CPU, as the others see it.
pub struct CpuInfo {
    /// Its affinity.
    pub mpidr: u64,
    /// Where the host wants it to start.
    pub pending: KMutex<PendingStart>,
}

/// One vCPU slot. Its context stays locked while it runs, so its power state has its own lock.
pub struct VcpuInfo {
    pub(crate) context: KMutex<VcpuContext>,
    pub(crate) power: KMutex<Power>,
}

/// The state that all CPUs share.
pub struct RcoreMetadata {
    pub(crate) platform: Platform,
    pub(crate) admission: KMutex<Admission>,
    pub(crate) keys: KMutex<Keys>,
    pub(crate) pmem: KMutex<PmemInfo>,
    pub(crate) pool: KMutex<Pool>,
    /// How many CPUs are in no call to the firmware that could take their power.
    #[cfg(feature = "smmu")]
    pub(crate) awake: core::sync::atomic::AtomicUsize,
    #[cfg(feature = "smmu")]
    pub(crate) gic: crate::gic::Gic,
    #[cfg(feature = "smmu")]
    pub(crate) smmus: &'static [crate::smmu::Smmu],
    pub(crate) cpus: &'static [CpuInfo],
    pub(crate) vms: &'static [KMutex<VmInfo>],
    pub(crate) vcpus: &'static [VcpuInfo],
}

impl RcoreMetadata {
    /// Checks a VM slot's number.
    pub fn vm_id(&self, slot: u64) -> Result<VmId, Error> {
        let slot = u16::try_from(slot).ok().filter(|&slot| usize::from(slot) < self.vms.len());
        slot.map(VmId::new).ok_or(Error::NoSuchVm)
    }

    /// Checks a vCPU slot's number.
    pub fn vcpu_slot(&self, slot: u64) -> Result<VcpuSlot, Error> {
        let slot = u16::try_from(slot).ok().filter(|&slot| usize::from(slot) < self.vcpus.len());
        slot.map(VcpuSlot::new).ok_or(Error::NoSuchVcpu)
    }

    /// The VM in a slot.
    pub fn vm(&self, id: VmId) -> Result<&KMutex<VmInfo>, Error> {
        self.vms.get(id.index()).ok_or(Error::NoSuchVm)
    }

    /// The vCPU in a slot.
    pub fn vcpu(&self, slot: VcpuSlot) -> Result<&VcpuInfo, Error> {
        self.vcpus.get(slot.index()).ok_or(Error::NoSuchVcpu)
    }
}

/// VMs whose slots are this far apart share an entry of [`Local::last_vcpu`].
const RECENT_VMS: usize = 256;

/// The state that belongs to one CPU.
pub struct Local {
    /// Everything else.
    pub core: &'static RcoreMetadata,
    /// This CPU's place in the boot info.
    pub index: usize,
    /// Its hardware.
    pub cpu: hardware::Cpu,
    /// Its run page.
    pub run_page: RunPage,
    /// Its copy of the virtual interrupts on that page.
    pub interrupts: Interrupts,
    /// For each VM, the vCPU that ran here last.
    last_vcpu: [Option<VcpuSlot>; RECENT_VMS],
}

impl Local {
    /// Puts the calling CPU, number `index`, under Rcore.
    pub fn join(core: &'static RcoreMetadata, index: usize) -> Option<Self> {
        let run_page = core.platform.shared.run_page(index)?;
        let stage2 = core.pmem.lock(&mut Held::nothing()).host_stage2();
        let cpu = hardware::Cpu::take_over(stage2, core.platform.flags);
        let (interrupts, last_vcpu) = (Interrupts::default(), [None; RECENT_VMS]);
        Some(Self { core, index, cpu, run_page, interrupts, last_vcpu })
    }

    /// This CPU, as the others see it.
    pub fn info(&self) -> &'static CpuInfo {
        invariant(self.core.cpus.get(self.index))
    }

    /// Notes that `vcpu` runs here now, and says whether another vCPU of its VM may have been the
    /// last to do so.
    pub fn follows_sibling(&mut self, vm: VmId, vcpu: VcpuSlot) -> bool {
        let last = self.last_vcpu.get_mut(vm.index() % RECENT_VMS);
        last.is_none_or(|last| last.replace(vcpu) != Some(vcpu))
    }
}
