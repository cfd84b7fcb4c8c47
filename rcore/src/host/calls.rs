// SPDX-License-Identifier: GPL-2.0-only
//! The host's calls. Raw arguments become checked types here.
//!
//! This table, with the short cuts in `host::trap`, is all that the host can ask for. The numbers of
//! the kernel's EL2 stub are not in it, so EL2 cannot be taken back.

use crate::arch::address::{Frames, GuestPages, PAGE_SIZE};
use crate::arch::registers::{Registers, Start};
use crate::arch::state::Extensions;
use crate::devices::Faults;
use crate::ids::{VcpuId, VcpuSlot, VmHandle, VmId};
use crate::lifecycle::{assignment, build, links, running, sharing, signed, teardown, windows};
use crate::state::{Core, Local};
use crate::sync::{Held, level};
use crate::{Error, abi, movable, ordinary, require, trust};

/// Major, minor and patch, in 16 bits each.
const VERSION: u64 = (decimal(env!("CARGO_PKG_VERSION_MAJOR")) << 32)
    | (decimal(env!("CARGO_PKG_VERSION_MINOR")) << 16)
    | decimal(env!("CARGO_PKG_VERSION_PATCH"));

const fn decimal(digits: &str) -> u64 {
    match u64::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("the crate's version is not a number"),
    }
}

/// The values for x1 to x3.
type Results = [u64; 3];

/// The call that the host is making. As in SMCCC, the upper half of x0 is no part of its number.
#[inline(always)]
pub fn number(registers: &Registers) -> u64 {
    (registers.get(0) as u32).into()
}

/// Makes the call in `registers`.
pub fn handle(
    local: &Local,
    held: &mut Held<level::Nothing>,
    registers: &Registers,
) -> Result<Results, Error> {
    let core = local.core;
    let [_, x1, x2, x3, x4, ..] = registers.x;
    let vm = VmHandle(x1);
    match number(registers) {
        abi::CALL_INFO => Ok([
            VERSION,
            core.slots.vms().len() as u64,
            core.slots.vcpus.count(),
        ]),
        abi::CALL_POOL_INFO => Ok(pool_info(core)),
        abi::CALL_GIC_INFO => local.cpu.ich_vtr().ok_or(Error::NotSupported).map(one),
        abi::CALL_PLATFORM_KEY => half_of(&core.secrets.lock(held).platform.platform_key()?, x1),
        abi::CALL_MACHINE_KEY => half_of(&core.secrets.lock(held).platform.machine_key()?, x1),
        abi::CALL_LOG_READ => read_log(core, held, x1, Frames::new(x2, PAGE_SIZE)?).map(one),

        abi::CALL_SINK => {
            let page = Frames::new(x1, PAGE_SIZE)?;
            core.memory.ledger.host.sink(held, page).map(none)
        }
        abi::CALL_UNSINK => {
            let frames = Frames::new(x1, x2)?;
            let host = &core.memory.ledger.host;
            host.unsink(held, local.index(), frames).map(none)
        }
        abi::CALL_IS_OPEN => {
            let frames = Frames::new(x1, x2)?;
            let is_open = core.memory.ledger.is_open(frames, boolean(x3)?)?;
            Ok(one(is_open.into()))
        }

        abi::CALL_CONFINE => confine(core, held).map(none),
        abi::CALL_DMA_INFO => Ok([
            core.dma.is_protected().into(),
            core.devices.refused(held),
            0,
        ]),
        abi::CALL_DMA_FAULTS => core
            .devices
            .faults(&core.memory, held, x1)
            .map(Faults::results),
        abi::CALL_DMA_DEVICE => core.devices.outcome(x1),

        abi::CALL_VM_CREATE => Ok(one(build::create(core, held, VmId::new(x1)?)?.0)),
        abi::CALL_VM_RAM => build::add_ram(core, held, vm, GuestPages::new(x2, x3)?).map(none),
        abi::CALL_VM_VCPU => {
            build::add_vcpu(core, held, vm, VcpuId::new(x2)?, VcpuSlot::new(x3)?).map(none)
        }
        abi::CALL_VM_GICV => build::add_gicv(core, held, vm, x2).map(none),
        abi::CALL_VM_OFFER => {
            let wanted = Extensions {
                keys: boolean(x2)?,
                sve_bytes: x3,
            };
            build::set_extensions(core, held, vm, wanted).map(none)
        }
        abi::CALL_VM_LOAD => build::load(core, held, vm, GuestPages::new(x2, x4)?, x3).map(none),
        abi::CALL_VM_VERIFY => {
            signed::verify(core, held, vm, x2, GuestPages::new(x3, x4)?).map(none)
        }
        abi::CALL_VM_PURGE => Ok(one(signed::purge(core, held, vm)? as u64)),
        abi::CALL_VM_LAUNCH => {
            let start = Start {
                pc: x3,
                context: x4,
            };
            build::launch(core, held, vm, VcpuId::new(x2)?, start).map(none)
        }

        abi::CALL_VM_DONATE => {
            running::donate(core, held, vm, GuestPages::new(x2, x4)?, x3).map(none)
        }
        abi::CALL_VM_SKIP => running::skip_time(core, held, vm, x2).map(one),
        abi::CALL_VM_INFO => running::usage(core, held, vm).map(one),
        abi::CALL_TAKE_BACK => match sharing::take_back(core, held, vm, VcpuSlot::new(x2)?)? {
            Some(pages) => Ok([pages.start(), pages.size(), 0]),
            None => Ok([0; 3]),
        },
        abi::CALL_WINDOW_LEND => {
            let page = GuestPages::new(x2, PAGE_SIZE)?;
            let frame = Frames::new(x3, PAGE_SIZE)?;
            windows::lend(core, held, vm, page, frame, boolean(x4)?).map(none)
        }
        abi::CALL_WINDOW_RECALL => {
            let rest = windows::recall(core, held, vm, GuestPages::new(x2, x3)?)?;
            Ok(one(rest.map_or(0, GuestPages::start)))
        }
        abi::CALL_VM_DESTROY => Ok(one(teardown::destroy(core, held, vm)? as u64)),

        abi::CALL_VM_MOVABLE => {
            movable::make(core, held, vm, GuestPages::new(x2, x3)?, x4).map(none)
        }
        abi::CALL_VM_EVICT => {
            let [is_granted, was_granted] = movable::evict(core, held, vm, x2)?;
            Ok([is_granted.into(), was_granted.into(), 0])
        }
        abi::CALL_VM_RESTORE => movable::restore(core, held, vm, x2, x3).map(none),
        abi::CALL_VM_AWAY => {
            let bits = movable::summary(core, held, vm, x2)?;
            Ok([bits as u64, (bits >> u64::BITS) as u64, 0])
        }
        abi::CALL_VM_WRAP => Ok(one(movable::wrap(core, held, vm, x2, x3)? as u64)),
        abi::CALL_VM_UNWRAP => Ok(one(movable::unwrap(core, held, vm, x2)? as u64)),
        abi::CALL_VM_SAVE => movable::save(local, held, vm, x2, x3).map(none),
        abi::CALL_VM_RESUME => {
            let (progress, counter_offset) = movable::resume(local, held, vm, x2, x3)?;
            Ok([progress as u64, counter_offset, 0])
        }

        abi::CALL_VM_ALLOW => assignment::allow(core, held, vm, x2).map(none),
        abi::CALL_DEVICE_TAKE => assignment::take(core, held, [x1, x2, x3]).map(one),
        abi::CALL_DEVICE_RESET => Ok(one(assignment::reset(core, held, x1)? as u64)),
        abi::CALL_DEVICE_GIVE => Ok(one(assignment::give(core, held, vm, x2)? as u64)),
        abi::CALL_DEVICE_RECLAIM => Ok(one(assignment::reclaim(core, held, vm, x2)? as u64)),
        abi::CALL_DEVICE_RETURN => assignment::give_back(core, held, x1).map(none),

        abi::CALL_VM_LINK => links::connect(core, held, vm, VmHandle(x2), x3).map(none),

        abi::CALL_VM_ORDINARY => Ok(one(ordinary::create(core, held, VmId::new(x1)?)?.0)),
        abi::CALL_VM_LEND => ordinary::lend(core, held, vm, x2, x3, x4).map(none),
        abi::CALL_VM_RECALL => {
            let rest = ordinary::recall(core, held, vm, GuestPages::new(x2, x3)?)?;
            Ok(one(rest.map_or(0, GuestPages::start)))
        }

        _ => Err(Error::NotSupported),
    }
}

fn none((): ()) -> Results {
    [0; 3]
}

fn one(result: u64) -> Results {
    [result, 0, 0]
}

fn boolean(register: u64) -> Result<bool, Error> {
    require(register <= 1, Error::BadArgument)?;
    Ok(register == 1)
}

#[allow(unsafe_code)]
fn confine(core: &Core, held: &mut Held<level::Nothing>) -> Result<(), Error> {
    let take_devices = || core.devices.take_over(&core.memory, held);
    // SAFETY: `take_over` fails unless it has taken every device of the machine's state.
    unsafe { core.dma.confine(take_devices) }
}

/// Copies an entry to the host's `frame`, and gives its number.
fn read_log(
    core: &Core,
    held: &mut Held<level::Nothing>,
    wanted: u64,
    frame: Frames,
) -> Result<u64, Error> {
    let (number, entry) = core.log.lock(held).first_from(wanted)?;
    let lent = core.memory.ledger.lend(frame)?;
    lent.write(&entry);
    core.memory.ledger.end_loan(lent);
    Ok(number)
}

fn pool_info(core: &Core) -> Results {
    let pool = &core.memory.pool;
    [
        pool.size().saturating_mul(PAGE_SIZE),
        pool.unpromised().saturating_mul(PAGE_SIZE),
        0,
    ]
}

/// A key does not fit three registers, so the host asks for each `half`.
fn half_of(key: &[u8; 32], half: u64) -> Result<Results, Error> {
    let [first, second, third, fourth] = trust::words(key);
    Ok(if boolean(half)? {
        [third, fourth, 0]
    } else {
        [first, second, 0]
    })
}
