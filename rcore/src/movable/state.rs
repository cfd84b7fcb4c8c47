// SPDX-License-Identifier: GPL-2.0-only
//! Saves all of a VM but its pages, and resumes it. docs/reference/formats.md has the pieces.
//!
//! A VM is saved only while it has no frame. Its vCPUs can then run no instruction, so the pieces
//! fit together however far apart the host asks for them. Saving changes nothing, and the VM goes on
//! as soon as it gets a page back. That ends any saving which is under way.

use super::cpu::CpuView;
use super::locked::{movable, with_vm};
use super::{vcpu_piece, vm_piece};
use crate::arch::address::{Frames, PAGE_SIZE};
use crate::cipher::Tag;
use crate::fields::{Reader, Writer};
use crate::ids::VmHandle;
use crate::memory::Lent;
use crate::memory::eviction::Label;
use crate::state::{Core, Local};
use crate::sync::{Held, level};
use crate::trust::attestation::Event;
use crate::trust::attestation::charter::{Charter, CharterBytes};
use crate::vm::movable::Transfer;
use crate::vm::{Phase, Progress, ProtectedVm, Vcpu, VmClock};
use crate::{Error, abi, invariant, require};

const MAGIC: [u8; 8] = *b"KrustSAV";
/// In format 2, a guest may be in the middle of a long grant, which an Rcore of format 1 cannot finish.
const FORMAT: u64 = 2;
/// Those two, the state's label and the charter. The rest of that page is unused.
const FIRST_PIECE_BYTES: usize = 32 + size_of::<CharterBytes>();

/// The first piece is in the clear. Each other one ends with its tag.
type Piece = [u8; PAGE_SIZE as usize];

/// Writes the piece with this `number` to the host's `frame`. The first begins a new state.
pub fn save(
    local: &Local,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    number: u64,
    frame: u64,
) -> Result<(), Error> {
    let core = local.core;
    with_vm(core, held, handle, |vm, held| {
        let root = vm.in_phase(Phase::Running)?.memory.away()?.root();
        require(root.is_some() && !vm.memory.has_frames(), Error::Exists)?;
        let mut piece = [0; _];
        let state = if number == abi::PIECE_CHARTER {
            write_charter(&mut piece, vm)?
        } else {
            let is_due = |begun: &Transfer| begun.next_piece == number && begun.root == root;
            let state = movable(vm)?
                .transfer
                .filter(is_due)
                .ok_or(Error::WrongState)?
                .state;
            let (body, tag) = split(&mut piece);
            write_body(local, held, vm, number, &mut Writer(body))?;
            *tag = vm
                .memory
                .away()?
                .key
                .encrypt(&state.nonce(number), &FORMAT.to_le_bytes(), body);
            state
        };
        with_frame(core, frame, |frame| frame.write(&piece))?;
        movable(vm)?.transfer = Some(Transfer {
            state,
            format: FORMAT,
            next_piece: number.wrapping_add(1),
            root,
        });
        if number == abi::PIECE_VM {
            core.record(held, Event::Save, handle, vm);
        }
        Ok(())
    })
}

/// Gives the label of the new state.
fn write_charter(piece: &mut Piece, vm: &mut ProtectedVm) -> Result<Label, Error> {
    let state = vm.memory.away()?.new_state();
    let mut out = Writer(piece);
    out.bytes(&MAGIC);
    out.word(FORMAT);
    out.bytes(&state.0.to_le_bytes());
    out.bytes(&movable(vm)?.charter.encode());
    Ok(state)
}

fn write_body(
    local: &Local,
    held: &mut Held<level::Vm>,
    vm: &mut ProtectedVm,
    number: u64,
    out: &mut Writer,
) -> Result<(), Error> {
    if number == abi::PIECE_VM {
        let cpu = view(local, vm);
        return vm_piece::write(out, vm, &cpu);
    }
    let (id, vcpu) = vcpu_of(local.core, vm, number).ok_or(Error::NoSuchVcpu)?;
    let mut context = vcpu.context.try_lock().ok_or(Error::Busy)?;
    out.words([id, context.clock.hold()]);
    vcpu_piece::write(out, *vcpu.power.lock(held), &mut context);
    Ok(())
}

/// Does a bounded part of taking the piece with this `number` from the host's `frame`. The last piece
/// lets the VM run, and gives the offset of its counter.
pub fn resume(
    local: &Local,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    number: u64,
    frame: u64,
) -> Result<(Progress, u64), Error> {
    let core = local.core;
    if number == abi::PIECE_CHARTER {
        return begin_resume(core, held, handle, frame).map(|progress| (progress, 0));
    }
    with_vm(core, held, handle, |vm, held| {
        let transfer = invariant(movable(vm.in_phase(Phase::Resuming)?)?.transfer);
        require(number == transfer.next_piece, Error::WrongState)?;
        let mut piece = [0; _];
        with_frame(core, frame, |frame| frame.read(&mut piece))?;
        let (body, tag) = split(&mut piece);
        // From format 2 on the tag covers the format, so the host cannot pass a state off as an older one.
        let format = transfer.format.to_le_bytes();
        let public: &[u8] = if transfer.format == 1 { &[] } else { &format };
        vm.memory
            .away()?
            .key
            .decrypt(&transfer.state.nonce(number), public, body, tag)?;
        read_body(local, held, vm, number, &mut Reader(body))?;

        let next_piece = number.wrapping_add(1);
        if vcpu_of(core, vm, next_piece).is_some() {
            movable(vm)?.transfer = Some(Transfer {
                next_piece,
                ..transfer
            });
            return Ok((Progress::Done, 0));
        }
        movable(vm)?.transfer = None;
        vm.move_to(Phase::Running);
        core.record(held, Event::Resume, handle, vm);
        Ok((Progress::Done, vm.clock.offset()))
    })
}

/// Nothing here is secret, and a signature would not fit on the guests' stack beside a piece.
#[inline(never)]
fn begin_resume(
    core: &Core,
    held: &mut Held<level::Nothing>,
    handle: VmHandle,
    frame: u64,
) -> Result<Progress, Error> {
    let mut slot = core.slots.vm(handle.id())?.lock(held);
    let vm = slot.protected(handle)?.in_phase(Phase::Building)?;
    movable(vm)?;
    // A page that the host has loaded would take the place of the one that is away.
    require(!vm.memory.has_frames(), Error::Exists)?;
    let mut piece = [0; FIRST_PIECE_BYTES];
    with_frame(core, frame, |frame| frame.read(&mut piece))?;
    let mut from = Reader(&piece);
    require(from.bytes() == MAGIC, Error::BadTag)?;
    let format = from.word();
    require((1..=FORMAT).contains(&format), Error::NewerState)?;
    let state = Label(u128::from_le_bytes(from.bytes()));
    require(state.is_for_pieces(), Error::BadTag)?;
    let bytes = invariant(from.0.first_chunk());
    let verifier = &mut movable(vm)?.verifier;
    let Some(charter) = Charter::decode(bytes, &core.attester, &core.dma, verifier)? else {
        return Ok(Progress::More);
    };
    let identity = charter.identity();
    require(
        identity.is_some() || !core.platform.signed_only,
        Error::Unsigned,
    )?;

    // Nothing below can fail.
    vm.begin_resume(identity);
    let movable = invariant(vm.movable.as_mut());
    movable.charter = charter;
    movable.transfer = Some(Transfer {
        state,
        format,
        next_piece: abi::PIECE_VM,
        root: None,
    });
    Ok(Progress::Done)
}

fn read_body(
    local: &Local,
    held: &mut Held<level::Vm>,
    vm: &mut ProtectedVm,
    number: u64,
    from: &mut Reader,
) -> Result<(), Error> {
    if number == abi::PIECE_VM {
        let cpu = view(local, vm);
        return vm_piece::read(from, vm, &cpu);
    }
    let (id, vcpu) = invariant(vcpu_of(local.core, vm, number));
    let mut context = vcpu.context.try_lock().ok_or(Error::Busy)?;
    require(from.word() == id, Error::OtherShape)?;
    let seen = from.word();
    *vcpu.power.lock(held) = vcpu_piece::read(from, &mut context, vm, &local.core.platform)?;
    vm.clock = VmClock::resumed(vm.clock.count(), vm.clock.start().max(seen));
    Ok(())
}

fn split(piece: &mut Piece) -> (&mut [u8], &mut Tag) {
    invariant(piece.split_last_chunk_mut())
}

fn view(local: &Local, vm: &ProtectedVm) -> CpuView<'static> {
    CpuView {
        platform: &local.core.platform,
        extensions: vm.extensions,
        ich_vtr: local.cpu.ich_vtr(),
    }
}

/// The vCPU that has the piece with this `number`, after its id.
fn vcpu_of(core: &Core, vm: &ProtectedVm, number: u64) -> Option<(u64, &'static Vcpu)> {
    let index = number.checked_sub(abi::PIECE_VCPUS)?;
    let (id, slot) = vm.vcpus().iter().nth(index as usize)?;
    Some((id as u64, invariant(core.slots.vcpus.get(slot).ok())))
}

/// Runs `action` on the frame at `address`, if that is the host's own.
fn with_frame(core: &Core, address: u64, action: impl FnOnce(&Lent)) -> Result<(), Error> {
    let ledger = &core.memory.ledger;
    let frame = ledger.lend(Frames::new(address, PAGE_SIZE)?)?;
    action(&frame);
    ledger.end_loan(frame);
    Ok(())
}
