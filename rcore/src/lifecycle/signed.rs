// SPDX-License-Identifier: GPL-2.0-only
//! The steps that a signed VM takes between its loading and its launch.
//!
//! They read only pages that the host has lost, and end its say over them. What is left when the
//! shim starts is the image, and a device tree that the shim does not trust.

use super::{PAGES_PER_CALL, RUNS_PER_CALL};
use crate::arch::address::{GuestPages, PAGE_SIZE};
use crate::arch::registers::Start;
use crate::format::Peers;
use crate::ids::VmHandle;
use crate::memory::{GuestMemory, RamRanges, linking};
use crate::state::Core;
use crate::sync::{Held, level};
use crate::trust::attestation::Head;
use crate::vm::{Phase, Progress, Purge};
use crate::{Error, abi, invariant, require};

/// Checks the image at the guest address `image`. Both places are only the host's hints.
pub fn verify(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    image: u64,
    tree: GuestPages,
) -> Result<(), Error> {
    let (mut slot, mut held) = core.slots.vm(handle.id())?.lock_outer(held);
    let vm = slot.protected(handle)?.in_phase(Phase::Building)?;
    let ram = vm.memory.ram();
    require(tree.size() <= abi::MAX_TRANSFER, Error::TooLarge)?;
    let head = Head::measure(|offset, bytes| {
        let page = GuestPages::new(image.saturating_add(offset), PAGE_SIZE)?;
        require(ram.contain(page), Error::NotGuestRam)?;
        let frame = core.memory.ledger.owned(&vm.memory, page);
        match frame {
            Some(frame) => frame.read(bytes),
            // The guest will find zeroes there.
            None => bytes.fill(0),
        }
        Ok(())
    })?;
    let identity = head.verify(&core.attester)?;

    let file = GuestPages::new(image, head.layout.file)?;
    let with_scratch = GuestPages::new(image, head.layout.scratch.end)?;
    require(
        ram.contain(with_scratch) && ram.contain(tree),
        Error::NotGuestRam,
    )?;
    require(!with_scratch.overlaps(tree), Error::Exists)?;
    let vcpus = vm.vcpus().slots().count();
    require(vcpus <= identity.policy().max_vcpus as usize, Error::Policy)?;
    // Otherwise the guest's keys would follow from what the host tells it.
    core.secrets.lock(&mut held).random.check_seeded()?;
    if let Some(movable) = &mut vm.movable {
        movable.take_terms(&head, identity)?;
    }
    if head.has_peers() {
        name_peers(core, &mut vm.memory, GuestPages::new(image, PAGE_SIZE)?)?;
    }

    vm.memory.devices.allowed = head.devices;

    let purge = Purge {
        file,
        tree,
        done: 0,
    };
    vm.accept_image(identity, purge);
    Ok(())
}

/// Reads the image's `first` page again, since the list would not fit on the stack beside the check
/// of the signature. The page is the VM's, so nothing has changed it.
#[inline(never)]
fn name_peers(core: &Core, memory: &mut GuestMemory, first: GuestPages) -> Result<(), Error> {
    let mut page = [0; _];
    invariant(core.memory.ledger.owned(memory, first)).read(&mut page);
    let peers = Peers::of_image(&page);
    linking::check_peers(memory, &peers)?;
    memory.links.name(&peers);
    Ok(())
}

/// Zeroes a bounded part of what was loaded beside the image and the device tree.
pub fn purge(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
) -> Result<Progress, Error> {
    let mut slot = core.slots.vm(handle.id())?.lock(held);
    let vm = slot.protected(handle)?;
    let Phase::Purging(mut purge) = vm.phase() else {
        return Err(Error::WrongState);
    };
    let mut budget = PAGES_PER_CALL;
    for _ in 0..RUNS_PER_CALL {
        let Some(gap) = next_gap(&purge, vm.memory.ram()) else {
            vm.move_to(Phase::Verified(shim_start(&purge)));
            return Ok(Progress::Done);
        };
        let Some(frames) = core.memory.ledger.owned(&vm.memory, gap) else {
            purge.done = gap.end();
            continue;
        };
        let Some(left) = budget.checked_sub(frames.pages().count()) else {
            break;
        };
        frames.zero();
        purge.done = frames.pages().end();
        budget = left;
    }
    vm.move_to(Phase::Purging(purge));
    Ok(Progress::More)
}

/// The shim finds the device tree's address in x0, with its number of pages in the low bits.
fn shim_start(purge: &Purge) -> Start {
    Start {
        pc: purge.file.start(),
        context: purge.tree.start() | (purge.tree.count() as u64),
    }
}

/// The lowest RAM that is not done and not kept.
fn next_gap(purge: &Purge, ram: &RamRanges) -> Option<GuestPages> {
    let kept = [purge.file, purge.tree];
    let is_kept = |at: u64| kept.iter().any(|pages| pages.holds(at));
    let is_left = |&at: &u64| at >= purge.done && ram.hold(at) && !is_kept(at);

    // A gap starts where RAM does, where a kept range ends, or where the last call stopped.
    let starts = ram
        .iter()
        .map(GuestPages::start)
        .chain(kept.map(GuestPages::end));
    let start = starts.chain([purge.done]).filter(is_left).min()?;
    let ends = ram
        .iter()
        .map(GuestPages::end)
        .chain(kept.map(GuestPages::start));
    let end = ends.filter(|&at| at > start).min()?;
    GuestPages::new(start, end.wrapping_sub(start)).ok()
}
