// SPDX-License-Identifier: GPL-2.0-only
//! What crosses the run page, in each direction.

use crate::abi::{self, ExitReason};
use crate::arch::address::GuestPages;
use crate::arch::bits;
use crate::metadata::Local;
use crate::regions::RunPage;
use crate::vm::VcpuId;
use crate::{Error, require};

pub const PROTECTED_FLAGS: u64 =
    abi::ENTRY_TRAP_WFI | abi::ENTRY_TRAP_WFE | abi::ENTRY_IRQ | abi::ENTRY_FIQ;
/// `ICH_HCR_EL2.En` and the maintenance interrupts.
const ICH_HCR_ALLOWED: u64 = bits(7, 0);
/// `ICH_VMCR_EL2.{VPMR, VENG1, VENG0}`: which interrupts would end a `WFI`.
const ICH_VMCR_SHOWN: u64 = bits(31, 24) | bits(1, 0);

/// The host's answer to an access that it emulates.
#[derive(Clone, Copy)]
pub enum Answer {
    /// Run the instruction again.
    Retry,
    /// It is done, and a read gave this.
    Done(u64),
    /// It aborts, or is undefined.
    Refuse,
}

/// A checked copy of the host's request.
pub struct Entry {
    pub flags: u64,
    pub answer: Answer,
}

impl Entry {
    /// Reads the request, and its interrupts into `local`. It may have these `flags`, and set these
    /// `traps` in `ICH_HCR_EL2`.
    #[inline(always)]
    pub fn read(local: &mut Local, flags: u64, traps: u64) -> Result<Self, Error> {
        let entry = local.run_page.entry();
        require(entry.flags & !flags == 0, Error::BadRunPage)?;
        require(entry.gic_hcr & !(ICH_HCR_ALLOWED | traps) == 0, Error::BadRunPage)?;
        require(entry.nr_lrs <= local.cpu.list_registers() as u64, Error::BadRunPage)?;
        let answer = match entry.answer {
            abi::ANSWER_RETRY => Answer::Retry,
            abi::ANSWER_DONE => Answer::Done(entry.data),
            abi::ANSWER_REFUSE => Answer::Refuse,
            _ => return Err(Error::BadRunPage),
        };
        (local.interrupts.hcr, local.interrupts.count) = (entry.gic_hcr, entry.nr_lrs as usize);
        local.run_page.lrs(local.interrupts.used_mut());
        Ok(Self { flags: entry.flags, answer })
    }
}

/// Why the host gets the CPU back, with the least that it needs to know.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "attestation"), allow(dead_code, reason = "only a shim refuses"))]
pub enum Exit {
    Interrupt,
    Wfi,
    Wfe,
    Fault(GuestPages),
    MmioRead { address: u64, size: u64 },
    MmioWrite { address: u64, size: u64, data: u64 },
    RegisterRead { register: u64 },
    RegisterWrite { register: u64, data: u64 },
    CpuOn(VcpuId),
    CpuOff,
    SystemOff,
    SystemReset,
    SError,
    Relinquish(GuestPages),
    Refusal(u8),
}

impl Exit {
    /// Tells the host.
    pub fn write(self, page: RunPage, vmcr: u64) {
        let (reason, address, size, data) = match self {
            Self::Interrupt => (ExitReason::Interrupt, 0, 0, 0),
            Self::Wfi => (ExitReason::Wfi, 0, 0, 0),
            Self::Wfe => (ExitReason::Wfe, 0, 0, 0),
            Self::Fault(pages) => (ExitReason::Fault, pages.start(), pages.size(), 0),
            Self::MmioRead { address, size } => (ExitReason::MmioRead, address, size, 0),
            Self::MmioWrite { address, size, data } => (ExitReason::MmioWrite, address, size, data),
            Self::RegisterRead { register } => (ExitReason::RegRead, register, 0, 0),
            Self::RegisterWrite { register, data } => (ExitReason::RegWrite, register, 0, data),
            Self::CpuOn(target) => (ExitReason::CpuOn, 0, 0, target.index() as u64),
            Self::CpuOff => (ExitReason::CpuOff, 0, 0, 0),
            Self::SystemOff => (ExitReason::SystemOff, 0, 0, 0),
            Self::SystemReset => (ExitReason::SystemReset, 0, 0, 0),
            Self::SError => (ExitReason::Serror, 0, 0, 0),
            Self::Relinquish(pages) => (ExitReason::Relinquish, pages.start(), pages.size(), 0),
            Self::Refusal(reason) => (ExitReason::Refusal, 0, 0, reason.into()),
        };
        let gic_vmcr = vmcr & ICH_VMCR_SHOWN;
        page.set_exit(&abi::Exit { reason: reason as u64, address, size, data, gic_vmcr });
    }
}
