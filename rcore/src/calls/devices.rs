// SPDX-License-Identifier: GPL-2.0-only
//! The host's way to the SMMUs and the GIC, once Rcore has taken their registers.
//!
//! An SMMU or a GIC that has lost power wakes up confining nothing. What a power state turns off is
//! the firmware's secret, but the system stays on while one CPU does. So with those, one always does.

use core::sync::atomic::Ordering;

use crate::arch::smccc::SUCCESS;
use crate::arch::state::Registers;
use crate::arch::syndrome::{Syndrome, esr};
use crate::metadata::{Local, RcoreMetadata};
use crate::smmu::Reply;
use crate::sync::{Held, Nothing};
use crate::{Error, gic, smmu};

/// Whether Rcore has been given any device.
pub fn any(core: &RcoreMetadata) -> bool {
    !core.smmus.is_empty() || core.gic.is_present()
}

/// Makes a `call` that may take this CPU's power, unless it is the one that must stay awake.
pub fn unless_last<T>(core: &RcoreMetadata, call: impl FnOnce() -> T) -> Option<T> {
    let one_less = |count: usize| count.checked_sub(1).filter(|&n| n != 0 || !any(core));
    core.awake.fetch_update(Ordering::AcqRel, Ordering::Acquire, one_less).ok()?;
    let result = call();
    count_awake(core);
    Some(result)
}

/// Suspends through `call`. The last CPU only waits: PSCI lets a shallower state stand in.
pub fn sleep(local: &Local, call: impl FnOnce() -> [u64; 4]) -> [u64; 4] {
    unless_last(local.core, call).unwrap_or_else(|| {
        local.cpu.wait_for_interrupt();
        [SUCCESS; _]
    })
}

/// Notes that this CPU is back from the firmware.
pub fn count_awake(core: &RcoreMetadata) {
    core.awake.fetch_add(1, Ordering::AcqRel);
}

/// Takes every device. This waits until all CPUs have joined, since only then do they all trap.
pub fn confine(core: &RcoreMetadata, held: &mut Held<Nothing>) -> Result<(), Error> {
    core.platform.trust.confine(|| {
        smmu::take_over(core, held)?;
        gic::take_over(core, held)
    })
}

/// How many of the host's commands have not been passed on.
pub fn refused(core: &RcoreMetadata, held: &mut Held<Nothing>) -> u64 {
    smmu::refused(core, held).wrapping_add(gic::refused(core, held))
}

/// Completes the store in `abort`, if it gives an SMMU quick commands.
#[inline(always)]
pub fn ring_doorbell(
    core: &RcoreMetadata,
    held: &mut Held<Nothing>,
    registers: &mut Registers,
    abort: &Syndrome,
) -> bool {
    let done = abort.is_word_store()
        && !registers.in_aarch32()
        && abort.unmapped_address().is_some_and(|address| {
            smmu::ring_doorbell(core, held, address, registers.get(abort.get(esr::SRT)) as u32)
        });
    if done {
        registers.skip_instruction();
    }
    done
}

/// Deals with the access in `abort`, if it is a plain one of 32 or 64 bits to such a device.
pub fn emulate(
    core: &RcoreMetadata,
    held: &mut Held<Nothing>,
    registers: &mut Registers,
    abort: &Syndrome,
) -> Option<()> {
    let (address, size) = (abort.unmapped_address()?, abort.access_size());
    let plain = abort.is_load_or_store() && !registers.in_aarch32();
    (plain && size >= 4 && address.is_multiple_of(size)).then_some(())?;

    // Every one of these registers can be reached in halves.
    let mut value = 0;
    for offset in (0..size).step_by(4) {
        let (address, shift) = (address | offset, offset << 3);
        let stored = abort.has(esr::WNR).then(|| (registers.stored(abort) >> shift) as u32);
        let half = match smmu::access(core, held, address, stored) {
            Some(Reply::Done(half)) => half,
            Some(Reply::Again) => return Some(()),
            None => gic::access(core, held, address, stored)?,
        };
        value |= u64::from(half) << shift;
    }
    registers.complete_memory_access(abort, value);
    Some(())
}
