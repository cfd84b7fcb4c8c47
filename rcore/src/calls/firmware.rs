// SPDX-License-Identifier: GPL-2.0-only
//! The host's calls to the firmware.
//!
//! Firmware runs above Rcore, and starts CPUs at EL2. So only listed calls reach it, none of which
//! takes an address from the host, and every CPU that it starts or wakes enters Rcore first.

use super::devices;
use crate::arch::smccc::*;
use crate::arch::state::{Registers, Start};
use crate::metadata::{Local, RcoreMetadata};
use crate::sync::{Held, Nothing};
use crate::{abi, hardware, invariant, vm};

/// Where a CPU will enter the host, when the firmware next hands it to Rcore.
#[derive(Default)]
pub struct PendingStart {
    after_power_on: Option<Start>,
    after_suspend: Option<Start>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Policy {
    /// It takes no address and starts no CPU.
    Forward,
    /// It asks whether another call exists.
    Features,
    CpuOn,
    CpuOff,
    CpuSuspend,
    SystemSuspend,
    /// It ends Rcore, and DRAM may outlive that.
    Shutdown,
    Refuse,
}

fn policy(core: &RcoreMetadata, function: u32) -> Policy {
    match function {
        SMCCC_VERSION
        | SMCCC_ARCH_SOC_ID
        | SMCCC_ARCH_WORKAROUND_1
        | SMCCC_ARCH_WORKAROUND_2
        | SMCCC_ARCH_WORKAROUND_3
        | PSCI_VERSION
        | AFFINITY_INFO
        | MIGRATE_INFO_TYPE
        | MIGRATE_INFO_UP_CPU
        | PSCI_SET_SUSPEND_MODE
        | TRNG_VERSION
        | TRNG_GET_UUID
        | TRNG_RND32
        | TRNG_RND64 => Policy::Forward,
        SMCCC_ARCH_FEATURES | PSCI_FEATURES | TRNG_FEATURES => Policy::Features,
        CPU_ON => Policy::CpuOn,
        CPU_OFF => Policy::CpuOff,
        CPU_SUSPEND => Policy::CpuSuspend,
        SYSTEM_SUSPEND if !devices::any(core) => Policy::SystemSuspend,
        SYSTEM_OFF | SYSTEM_RESET | SYSTEM_RESET2 => Policy::Shutdown,
        _ => Policy::Refuse,
    }
}

/// Handles an `SMC` with x0 to x3, and returns their new values, or nothing if it is to run again.
pub fn relay(
    local: &mut Local,
    held: &mut Held<Nothing>,
    [x0, x1, x2, x3]: [u64; 4],
) -> Option<[u64; 4]> {
    let core = local.core;
    let function = function(x0);
    let forward = || Some(hardware::call_firmware(function, [x1, x2, x3]));
    // With no firmware to answer it, an SMC would be an undefined instruction at EL2.
    let has_firmware = core.platform.flags & abi::BOOT_PSCI != 0;
    let result = match if has_firmware { policy(core, function) } else { Policy::Refuse } {
        Policy::Forward => return forward(),
        Policy::Features if policy(core, x1 as u32) != Policy::Refuse => return forward(),
        Policy::Features | Policy::Refuse => NOT_SUPPORTED,
        Policy::CpuOn => cpu_on(core, held, x1, Start { pc: x2, context: x3 }),
        // Linux cannot go on after a refusal. The CPU that waits for this one soon wakes.
        Policy::CpuOff => return devices::unless_last(core, forward)?,
        Policy::CpuSuspend => {
            suspend(local, held, Start { pc: x2, context: x3 }, |entry, index| {
                hardware::call_firmware(function, [x1, entry, index])
            })
        }
        Policy::SystemSuspend => {
            suspend(local, held, Start { pc: x1, context: x2 }, |entry, index| {
                hardware::call_firmware(function, [entry, index, 0])
            })
        }
        Policy::Shutdown => {
            let (_closed, mut held) = core.admission.lock_outer(held);
            vm::destroy_all(core, &mut held);
            core.keys.lock(&mut held).wipe();
            hardware::wipe_guest_stacks(local.index, core.cpus.len());
            return forward();
        }
    };
    Some([result, 0, 0, 0])
}

fn cpu_on(core: &RcoreMetadata, held: &mut Held<Nothing>, mpidr: u64, start: Start) -> u64 {
    // A CPU that was offline at the hand-over has no stack here, and stays off.
    let Some((index, cpu)) = (0..).zip(core.cpus).find(|(_, cpu)| cpu.mpidr == mpidr) else {
        return INVALID_PARAMETERS;
    };
    // The new CPU waits for this lock, so it finds its start even if it comes up at once.
    let mut pending = cpu.pending.lock(held);
    if pending.after_power_on.is_some() {
        return ON_PENDING;
    }
    let [result, ..] = hardware::call_firmware(CPU_ON, [mpidr, hardware::wake_entry(), index]);
    if result as u32 == SUCCESS as u32 {
        pending.after_power_on = Some(start);
    }
    result
}

/// Suspends through `call`, which returns unless the CPU loses its state.
fn suspend(
    local: &Local,
    held: &mut Held<Nothing>,
    start: Start,
    call: impl FnOnce(u64, u64) -> [u64; 4],
) -> u64 {
    let pending = &local.info().pending;
    pending.lock(held).after_suspend = Some(start);
    let [result, ..] = devices::sleep(local, || call(hardware::wake_entry(), local.index as u64));
    pending.lock(held).after_suspend = None;
    result
}

/// Sets up a CPU that the firmware has started or woken, and returns the host's first registers.
pub fn wake(local: &mut Local) -> Registers {
    local.cpu.set_up_again();
    #[cfg(feature = "smmu")]
    devices::count_awake(local.core);
    let held = &mut Held::nothing();
    let mut pending = local.info().pending.lock(held);
    let start = pending.after_suspend.take().or_else(|| pending.after_power_on.take());
    Registers::at(invariant(start))
}
