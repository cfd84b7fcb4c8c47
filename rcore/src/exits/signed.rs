// SPDX-License-Identifier: GPL-2.0-only
//! The calls that only a signed guest has: its shim's, its report and its sealing key.

use super::{Exit, Guest};
use crate::arch::address::{GuestPages, PAGE_SIZE};
use crate::arch::smccc::{INVALID_PARAMETER, SUCCESS};
use crate::format::{Manifest, calls, shim};
use crate::trust::{self, Report};
use crate::{Error, abi, invariant, require};

pub(super) const RAM: u32 = abi::GUEST_RAM as u32;
const REFUSE: u32 = abi::GUEST_REFUSE as u32;
const REPORT: u32 = abi::GUEST_REPORT as u32;
pub(super) const SEALING_KEY: u32 = abi::GUEST_SEALING_KEY as u32;

const _: () = {
    assert!(shim::CALL_RAM == abi::GUEST_RAM && shim::CALL_REFUSE == abi::GUEST_REFUSE);
    assert!(shim::Refusal::Bug as u32 == abi::Refusal::Bug as u32);
    assert!(u32::from_le_bytes(Manifest::MARK) as u64 == abi::SIGNED_MARK);
    assert!(u64::from_le_bytes(Manifest::MAGIC) == abi::SIGNED_MAGIC);
};

impl Guest<'_, '_> {
    #[inline(never)]
    pub(super) fn signed_call(&mut self, function: u32) -> Option<Exit> {
        self.try_signed_call(function).unwrap_or_else(|error| {
            self.registers().reply([INVALID_PARAMETER, error as u64]);
            None
        })
    }

    fn try_signed_call(&mut self, function: u32) -> Result<Option<Exit>, Error> {
        let (core, registers) = (self.core, &mut self.state.registers);
        let [_, x1, x2, ..] = registers.x;
        let (mut info, mut held) = core.vm(self.handle.id())?.lock_outer(self.held);
        let vm = info.of_caller(self.handle)?;
        let (who, memory) = ((vm.identity()?, &core.platform.trust), vm.memory());
        let allowed = |call| require(vm.policy().calls & call != 0, Error::Policy);
        match function {
            RAM => {
                let range = memory.ram().iter().nth(x1 as usize).ok_or(Error::NotGuestRam)?;
                registers.reply([SUCCESS, 0, range.start(), range.size()]);
            }
            REFUSE => return Ok(Some(Exit::Refusal(x1.try_into().or(Err(Error::BadArgument))?))),
            REPORT => {
                allowed(calls::REPORT)?;
                let page = GuestPages::new(x1, PAGE_SIZE)?;
                require(memory.ram().contain(page), Error::NotGuestRam)?;
                let Some(frame) = memory.frame(&core.platform.ram, page) else {
                    registers.repeat_call();
                    return Ok(Some(Exit::Fault(page)));
                };
                let mut data = [0; 64];
                for (bytes, word) in
                    data.as_chunks_mut().0.iter_mut().zip(invariant(registers.x.get(2..)))
                {
                    *bytes = word.to_le_bytes();
                }
                let report = Report::new(&core.keys.lock(&mut held), who, memory.ram(), &data)?;
                frame.write(report.bytes());
                registers.reply([SUCCESS, 0, report.bytes().len() as u64]);
            }
            _ => {
                allowed(calls::SEALING_KEY)?;
                let known = abi::SEAL_OWN_VERSION | abi::SEAL_WITHOUT_DMA;
                require(x2 & !known == 0, Error::BadArgument)?;
                let version = u32::try_from(x1).or(Err(Error::BadArgument))?;
                let version = (x2 & abi::SEAL_OWN_VERSION == 0).then_some(version);
                let without_dma = x2 & abi::SEAL_WITHOUT_DMA != 0;
                let (key, version, dma) =
                    core.keys.lock(&mut held).sealing_key(who, version, without_dma)?;
                let [a, b, c, d] = trust::words(&key);
                registers.reply([SUCCESS, 0, a, b, c, d, version.into(), dma.into()]);
            }
        }
        Ok(None)
    }
}
