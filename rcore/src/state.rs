// SPDX-License-Identifier: GPL-2.0-only
//! All of Rcore's state, gathered from the modules below.
//!
//! What can change after boot is behind a lock, is atomic, or belongs to one CPU. Each part keeps
//! its own rules and knows nothing of this file, so only the code above sees the whole.

use crate::arch::registers::Start;
use crate::arch::world::{HostWorld, Interrupts};
use crate::devices::Devices;
use crate::dma::Confinement;
use crate::hardware::Cpu;
use crate::ids::{VcpuSlot, VmHandle, VmId};
use crate::memory::Memory;
use crate::pci::Pci;
use crate::platform::Platform;
use crate::regions::{RunPage, SharedPages};
use crate::services::Services;
use crate::sync::{Before, Held, Lock, level};
use crate::trust::Secrets;
use crate::trust::attestation::{Attester, Event, Log};
use crate::vm::{Bells, ProtectedVm, Slots};
use crate::{invariant, traps};

/// The state that all CPUs share.
pub struct Core {
    /// What never changes.
    pub platform: Platform,
    /// Who owns each frame.
    pub memory: Memory,
    /// Whether DMA is confined.
    pub dma: Confinement,
    /// The SMMUs and the GIC.
    pub devices: Devices,
    /// The host bridges, and the functions that have been taken from them.
    pub pci: Pci,
    /// The firmware's services that take messages.
    pub services: Services,
    /// The machine's part of a report.
    pub attester: Attester,
    /// The keys and the seed.
    pub secrets: Lock<level::Leaf, Secrets>,
    /// What has happened to the protected VMs.
    pub log: Lock<level::Leaf, Log>,
    /// The VMs and the vCPUs.
    pub slots: Slots,
    /// The doorbells of their links.
    pub bells: Bells,
    /// The pages that the host can write.
    pub shared: SharedPages,
    /// The physical CPUs.
    pub cpus: &'static [HostCpu],
}

impl Core {
    /// Logs an `event` of a VM, which has this `handle`.
    pub fn record(
        &self,
        held: &mut Held<impl Before<level::Leaf>>,
        event: Event,
        handle: VmHandle,
        vm: &ProtectedVm,
    ) {
        self.log.lock(held).add(event, handle, vm.signed().ok());
    }
}

/// A physical CPU, as the others see it.
pub struct HostCpu {
    /// Its affinity.
    pub mpidr: u64,
    /// Where the host wants it to start.
    pub pending: Lock<level::Leaf, PendingStart>,
}

/// Where a CPU will enter the host, when the firmware next hands it to Rcore.
#[derive(Default)]
pub struct PendingStart {
    /// Set by the CPU that turns it on.
    pub after_power_on: Option<Start>,
    /// Set by itself, as it suspends.
    pub after_suspend: Option<Start>,
}

/// The state that belongs to one CPU.
#[repr(C)]
pub struct Local {
    /// Its hardware. This comes first, for the same reason as the host's part of it.
    pub cpu: Cpu,
    /// Everything else.
    pub core: &'static Core,
    /// This CPU's place in the boot info.
    index: usize,
    /// Its run page.
    pub run_page: RunPage,
    /// Its copy of the virtual interrupts on that page.
    pub interrupts: Interrupts,
    /// Which vCPUs have run here.
    pub recent: RecentVcpus,
}

impl Local {
    /// Puts the calling CPU under Rcore.
    ///
    /// # Safety
    ///
    /// The calling CPU is number `index` in the boot info, and has no other `Local`.
    #[allow(unsafe_code)]
    pub unsafe fn join(core: &'static Core, index: usize) -> Self {
        let platform = &core.platform;
        let world = HostWorld {
            stage2: core.memory.ledger.host.stage2(),
            traps: traps::for_host(&Cpu::kernels_traps(platform.flags), platform),
            fixed_traps: traps::for_everyone(),
        };
        Self {
            core,
            index,
            run_page: invariant(core.shared.run_page(index)),
            cpu: Cpu::take_over(world, platform.flags),
            interrupts: Interrupts::default(),
            recent: RecentVcpus([None; _]),
        }
    }

    /// This CPU's place in the boot info.
    pub fn index(&self) -> usize {
        self.index
    }

    /// This CPU, as the others see it.
    pub fn host_cpu(&self) -> &'static HostCpu {
        invariant(self.core.cpus.get(self.index))
    }
}

/// VMs whose slots are this far apart share an entry of [`RecentVcpus`].
const RECENT_VMS: usize = 256;

/// For each VM, the vCPU that ran on one CPU last.
pub struct RecentVcpus([Option<VcpuSlot>; RECENT_VMS]);

impl RecentVcpus {
    /// Notes that `vcpu` runs here now, and says whether another vCPU of its VM may have been the
    /// last to do so.
    #[inline(always)]
    pub fn follows_sibling(&mut self, vm: VmId, vcpu: VcpuSlot) -> bool {
        let last = invariant(self.0.get_mut(vm.index() % RECENT_VMS));
        last.replace(vcpu) != Some(vcpu)
    }
}
