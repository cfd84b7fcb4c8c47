// SPDX-License-Identifier: GPL-2.0-only
//! Chooses how an image's kernel reaches its devices, and refuses a policy under which it cannot.

use krustvm_format::{PAGE, Policy, calls};

use super::kernel::Kernel;

const DEFAULT_POOL: u64 = 16 << 20;
/// The interrupt controller's tables, a few rings and some buffers need about this much.
const LEAST_FOR_DEVICES: u64 = 2 << 20;
/// The paravisor keeps half of what may be granted for its pool, which has a reserve for each use.
const LEAST_FOR_PARAVISOR: u64 = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum IoPath {
    /// The kernel grants for itself, if need be from a DMA pool of so many bytes.
    Direct {
        dma_pool: u64,
    },
    Paravisor,
}

/// `pool` is the policy's `dma_pool`. An error is about the policy.
pub fn choose(
    policy: &Policy,
    pool: Option<u64>,
    kernel: &Kernel,
    shim_has_paravisor: bool,
) -> Result<IoPath, String> {
    let allows = |call| policy.calls & call != 0;
    let (has_driver, is_linux) = (kernel.has_driver(), kernel.is_linux());
    let wants_devices = is_linux && policy.max_granted != 0;
    let wants_pool = pool.is_some() || (allows(calls::SHARE) && !allows(calls::GRANT));
    if wants_devices && !has_driver && !wants_pool && shim_has_paravisor {
        check(policy, (calls::GRANT, "grant"), LEAST_FOR_PARAVISOR)?;
        return Ok(IoPath::Paravisor);
    }

    if wants_devices && has_driver {
        check(policy, (calls::GRANT, "grant"), LEAST_FOR_DEVICES)?;
    } else if wants_devices {
        check(policy, (calls::SHARE, "share"), LEAST_FOR_DEVICES)?;
        if pool == Some(0) {
            return Err(no_devices("leave out dma_pool"));
        }
    }
    // The rest of what may be granted is for the interrupt controller's tables.
    let usual_pool = DEFAULT_POOL.min((policy.max_granted / 2) & !(PAGE as u64 - 1));
    let needs_pool = allows(calls::SHARE) && !has_driver;
    Ok(IoPath::Direct {
        dma_pool: pool.unwrap_or(if needs_pool { usual_pool } else { 0 }),
    })
}

fn check(policy: &Policy, (call, name): (u32, &str), least: u64) -> Result<(), String> {
    if policy.calls & call == 0 {
        return Err(no_devices(&format!("add \"{name}\" to calls")));
    }
    if policy.max_granted < least {
        let cure = format!("raise max_granted to \"{}M\" or more", least >> 20);
        return Err(no_devices(&cure));
    }
    Ok(())
}

fn no_devices(cure: &str) -> String {
    format!(
        "under it this kernel's disks, network and balloon cannot work; {cure}, \
         or set max_granted = 0 for a guest without them"
    )
}
