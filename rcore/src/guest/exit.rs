// SPDX-License-Identifier: GPL-2.0-only
//! All that the host learns of a protected guest.
//!
//! Each exit has room only for what the host needs to serve it, and this is the only code that
//! writes a protected guest's exit to the run page. To audit what leaks, read this file and look for
//! where each variant is made.

use crate::abi::{self, ExitReason};
use crate::arch::address::GuestPages;
use crate::arch::bits;
use crate::ids::{VcpuId, VmId};
use crate::regions::RunPage;

/// `ICH_VMCR_EL2.{VPMR, VENG1, VENG0}`: which interrupts would end a `WFI`.
const ICH_VMCR_SHOWN: u64 = bits(31, 24) | bits(1, 0);

/// Why the host gets the CPU back.
#[derive(Clone, Copy)]
pub enum Exit {
    /// The host has an interrupt of its own to take.
    Interrupt,
    Wfi,
    Wfe,
    /// This RAM needs frames.
    Fault(GuestPages),
    MmioRead {
        address: u64,
        size: u64,
    },
    MmioWrite {
        address: u64,
        size: u64,
        data: u64,
    },
    /// This page of a window needs a frame, or the right to write it.
    Window {
        page: GuestPages,
        is_write: bool,
    },
    RegisterRead {
        register: u64,
    },
    RegisterWrite {
        register: u64,
        data: u64,
    },
    /// This vCPU can now run.
    CpuOn(VcpuId),
    CpuOff,
    SystemOff,
    SystemReset,
    SError,
    /// The guest gives up this RAM.
    Relinquish(GuestPages),
    /// The shim has not started its kernel, for this reason.
    Refusal(u8),
    /// The VM's handler has chosen to tell the host these two words.
    Note {
        kind: u64,
        detail: u64,
    },
    /// This vCPU has news of a link, and is not running.
    Wake {
        vm: VmId,
        vcpu: VcpuId,
    },
}

impl Exit {
    /// Tells the host, of a vCPU whose `ICH_VMCR_EL2` is `vmcr`.
    pub fn write(self, page: RunPage, vmcr: u64) {
        let only = |reason: ExitReason| abi::Exit {
            reason: reason as u64,
            gic_vmcr: vmcr & ICH_VMCR_SHOWN,
            address: 0,
            size: 0,
            data: 0,
        };
        let with_pages = |reason, pages: GuestPages| abi::Exit {
            address: pages.start(),
            size: pages.size(),
            ..only(reason)
        };
        let with_data = |reason, data| abi::Exit {
            data,
            ..only(reason)
        };
        page.set_exit(&match self {
            Self::Interrupt => only(ExitReason::Interrupt),
            Self::Wfi => only(ExitReason::Wfi),
            Self::Wfe => only(ExitReason::Wfe),
            Self::Fault(pages) => with_pages(ExitReason::Fault, pages),
            Self::MmioRead { address, size } => abi::Exit {
                address,
                size,
                ..only(ExitReason::MmioRead)
            },
            Self::MmioWrite {
                address,
                size,
                data,
            } => abi::Exit {
                address,
                size,
                ..with_data(ExitReason::MmioWrite, data)
            },
            Self::Window { page, is_write } => abi::Exit {
                address: page.start(),
                ..with_data(ExitReason::Window, is_write.into())
            },
            Self::RegisterRead { register } => abi::Exit {
                address: register,
                ..only(ExitReason::RegRead)
            },
            Self::RegisterWrite { register, data } => abi::Exit {
                address: register,
                ..with_data(ExitReason::RegWrite, data)
            },
            Self::CpuOn(target) => with_data(ExitReason::CpuOn, target.index() as u64),
            Self::CpuOff => only(ExitReason::CpuOff),
            Self::SystemOff => only(ExitReason::SystemOff),
            Self::SystemReset => only(ExitReason::SystemReset),
            Self::SError => only(ExitReason::Serror),
            Self::Relinquish(pages) => with_pages(ExitReason::Relinquish, pages),
            Self::Refusal(reason) => with_data(ExitReason::Refusal, reason.into()),
            Self::Note { kind, detail } => abi::Exit {
                address: kind,
                ..with_data(ExitReason::Note, detail)
            },
            Self::Wake { vm, vcpu } => abi::Exit {
                address: vm.index() as u64,
                ..with_data(ExitReason::Wake, vcpu.index() as u64)
            },
        });
    }
}
