// SPDX-License-Identifier: GPL-2.0-only
//! The calls that only a signed guest has: its shim's, its report and its sealing key.
//!
//! Each starts from the VM's verified identity, so an unsigned guest is refused them all. None checks
//! the VM's phase: the host can begin a teardown and go on running a vCPU, and a refusal then would
//! hide RAM from the shim.

use super::status::{self, Ending};
use crate::arch::address::{GuestPages, PAGE_SIZE};
use crate::arch::registers::Registers;
use crate::arch::smccc::SUCCESS;
use crate::format::{Manifest, calls, shim};
use crate::guest::exit::Exit;
use crate::guest::running::Guest;
use crate::trust::attestation::{Claims, Report, SealingScope};
use crate::{Error, abi, invariant, require, trust};

// The shim and the kernel each have these from their own side.
const _: () = {
    assert!(shim::CALL_RAM == abi::GUEST_RAM && shim::CALL_REFUSE == abi::GUEST_REFUSE);
    assert!(shim::Refusal::Bug as u32 == abi::Refusal::Bug as u32);
    assert!(u32::from_le_bytes(Manifest::MARK) as u64 == abi::SIGNED_MARK);
    assert!(u64::from_le_bytes(Manifest::MAGIC) == abi::SIGNED_MAGIC);
};

/// `RAM`: gives RAM range number x1. The shim trusts this, and not the host's device tree.
pub fn ram(guest: &mut Guest) -> Option<Exit> {
    status::with_reason(guest, |guest| {
        check_signed(guest)?;
        let index = guest.registers().get(1) as usize;
        let range = guest
            .online
            .ram
            .iter()
            .nth(index)
            .ok_or(Error::NotGuestRam)?;
        guest.reply([SUCCESS, 0, range.start(), range.size()]);
        Ok(Ending::Done)
    })
}

/// `REFUSE`: ends the guest, and tells the host the reason in x1.
pub fn refuse(guest: &mut Guest) -> Option<Exit> {
    status::with_reason(guest, |guest| {
        check_signed(guest)?;
        let reason = u8::try_from(guest.registers().get(1)).or(Err(Error::BadArgument))?;
        Ok(Ending::Exit(Exit::Refusal(reason)))
    })
}

/// `REPORT`: writes a report, with the guest's data from x2 to x9, to the page at x1.
pub fn report(guest: &mut Guest) -> Option<Exit> {
    status::with_reason(guest, |guest| {
        let core = guest.core;
        let registers = &mut guest.state.registers;
        let (mut slot, mut held) = core.slots.vm(guest.handle.id())?.lock_outer(guest.held);
        let vm = slot.protected(guest.handle)?;
        let identity = vm.signed()?;
        vm.check_allowed(calls::REPORT)?;
        let page = GuestPages::new(registers.get(1), PAGE_SIZE)?;
        require(vm.memory.ram().contain(page), Error::NotGuestRam)?;
        let Some(frame) = core.memory.ledger.owned(&vm.memory, page) else {
            registers.repeat_call();
            return Ok(Ending::Exit(Exit::Fault(page)));
        };

        let claims = Claims {
            attester: &core.attester,
            dma: &core.dma,
            identity,
            ram: vm.memory.ram(),
            is_movable: vm.movable.is_some(),
            devices: &vm.memory.devices,
            log: core.log.lock(&mut held).position(),
            data: &report_data(registers),
        };
        let report = Report::new(&core.secrets.lock(&mut held).platform, &claims)?;
        frame.write(report.bytes());
        registers.reply([SUCCESS, 0, report.bytes().len() as u64]);
        Ok(Ending::Done)
    })
}

/// `SEALING_KEY`: gives the key for the version in x1 and the flags in x2, and what it is for.
pub fn sealing_key(guest: &mut Guest) -> Option<Exit> {
    status::with_reason(guest, |guest| {
        let core = guest.core;
        let registers = &mut guest.state.registers;
        let (mut slot, mut held) = core.slots.vm(guest.handle.id())?.lock_outer(guest.held);
        let vm = slot.protected(guest.handle)?;
        let identity = vm.signed()?;
        vm.check_allowed(calls::SEALING_KEY)?;
        let [_, version, flags, ..] = registers.x;
        require(
            flags & !(abi::SEAL_OWN_VERSION | abi::SEAL_WITHOUT_DMA) == 0,
            Error::BadArgument,
        )?;
        let version = u32::try_from(version).or(Err(Error::BadArgument))?;

        let scope = SealingScope {
            version: if flags & abi::SEAL_OWN_VERSION != 0 {
                identity.version()
            } else {
                version
            },
            dma_protected: flags & abi::SEAL_WITHOUT_DMA == 0 && core.dma.is_protected(),
        };
        let key = core
            .secrets
            .lock(&mut held)
            .platform
            .sealing_key(identity, &core.dma, scope)?;
        let [x2, x3, x4, x5] = trust::words(&key);
        registers.reply([
            SUCCESS,
            0,
            x2,
            x3,
            x4,
            x5,
            scope.version.into(),
            scope.dma_protected.into(),
        ]);
        Ok(Ending::Done)
    })
}

fn check_signed(guest: &mut Guest) -> Result<(), Error> {
    let mut slot = guest.core.slots.vm(guest.handle.id())?.lock(guest.held);
    slot.protected(guest.handle)?.signed()?;
    Ok(())
}

fn report_data(registers: &Registers) -> [u8; 64] {
    let mut data = [0; 64];
    let words = invariant(registers.x.get(2..));
    for (bytes, word) in data.as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = word.to_le_bytes();
    }
    data
}
