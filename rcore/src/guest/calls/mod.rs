// SPDX-License-Identifier: GPL-2.0-only
//! The calls that a protected guest can make, with `hvc #0`.
//!
//! This table is all of them, but for three that only a VM's handler has. Rcore sets every result
//! itself, so the host can neither forge an answer nor see a call that needs nothing of it. Every
//! argument is in a register, so no call reads memory that another vCPU could change meanwhile.

#[cfg_attr(not(feature = "assign"), path = "../../absent/device_calls.rs")]
mod device;
mod discovery;
mod handler;
#[cfg_attr(not(feature = "links"), path = "../../absent/link_calls.rs")]
mod link;
mod long_grant;
mod memory;
mod power;
mod random;
#[cfg_attr(not(feature = "attestation"), path = "../../absent/signed_calls.rs")]
mod signed;
mod status;
mod window;

use super::exit::Exit;
use super::running::Guest;
use crate::abi;
use crate::arch::smccc::{self, kvm, psci, trng};

const GRANT_MEM: u32 = abi::GRANT_MEM as u32;
const REVOKE_MEM: u32 = abi::REVOKE_MEM as u32;
const INFO: u32 = abi::GUEST_INFO as u32;
const GRANT: u32 = abi::GUEST_GRANT as u32;
const REVOKE: u32 = abi::GUEST_REVOKE as u32;
const GRANT_MEM_GOES_ON: u32 = GRANT_MEM | abi::UNDER_WAY as u32;
const REVOKE_MEM_GOES_ON: u32 = REVOKE_MEM | abi::UNDER_WAY as u32;
const GRANT_GOES_ON: u32 = GRANT | abi::UNDER_WAY as u32;
const REVOKE_GOES_ON: u32 = REVOKE | abi::UNDER_WAY as u32;
const RELINQUISH: u32 = abi::GUEST_RELINQUISH as u32;
const SET_HANDLER: u32 = abi::GUEST_SET_HANDLER as u32;
const SET_WINDOW: u32 = abi::GUEST_SET_WINDOW as u32;
const RESUMES: u32 = abi::GUEST_RESUMES as u32;
const DEVICE_CONFIG: u32 = abi::GUEST_DEVICE_CONFIG as u32;
const DEVICE_DMA: u32 = abi::GUEST_DEVICE_DMA as u32;
const MAP_BAR: u32 = abi::GUEST_MAP_BAR as u32;
const UNMAP_BAR: u32 = abi::GUEST_UNMAP_BAR as u32;
const LINK_GRANT: u32 = abi::GUEST_LINK_GRANT as u32;
const LINK_ACCEPT: u32 = abi::GUEST_LINK_ACCEPT as u32;
const LINK_REVOKE: u32 = abi::GUEST_LINK_REVOKE as u32;
const LINK_STATE: u32 = abi::GUEST_LINK_STATE as u32;
const LINK_RING: u32 = abi::GUEST_LINK_RING as u32;
const LINK_EVENTS: u32 = abi::GUEST_LINK_EVENTS as u32;
const LINK_LISTEN: u32 = abi::GUEST_LINK_LISTEN as u32;
const LINK_INTERRUPT: u32 = abi::GUEST_LINK_INTERRUPT as u32;
const RAM: u32 = abi::GUEST_RAM as u32;
const REFUSE: u32 = abi::GUEST_REFUSE as u32;
const REPORT: u32 = abi::GUEST_REPORT as u32;
const SEALING_KEY: u32 = abi::GUEST_SEALING_KEY as u32;

#[inline(always)]
pub fn handle(guest: &mut Guest) -> Option<Exit> {
    let function = smccc::function(guest.registers().get(0));
    match function {
        smccc::VERSION => guest.reply([smccc::VERSION_1_2]),
        smccc::ARCH_FEATURES => discovery::arch_features(guest),
        // Coming here has done what these ask for. The vector answers them, but for SVE's hint.
        smccc::ARCH_WORKAROUND_1 | smccc::ARCH_WORKAROUND_3 => guest.reply([smccc::SUCCESS]),

        psci::VERSION => guest.reply([smccc::VERSION_1_0]),
        psci::FEATURES => discovery::psci_features(guest),
        psci::MIGRATE_INFO_TYPE => guest.reply([psci::NO_TRUSTED_OS]),
        psci::AFFINITY_INFO | psci::AFFINITY_INFO_32 => power::affinity_info(guest, function),
        psci::CPU_SUSPEND | psci::CPU_SUSPEND_32 => return power::cpu_suspend(guest),
        psci::CPU_ON | psci::CPU_ON_32 => return power::cpu_on(guest, function),
        psci::CPU_OFF => return Some(Exit::CpuOff),
        psci::SYSTEM_OFF => return Some(Exit::SystemOff),
        psci::SYSTEM_RESET => return Some(Exit::SystemReset),

        trng::VERSION | trng::FEATURES | trng::GET_UUID | trng::RND32 | trng::RND64 => {
            random::handle(guest, function);
        }

        kvm::GET_UID => guest.reply(kvm::UID),
        kvm::FEATURES => discovery::kvm_features(guest),
        kvm::HYP_MEMINFO => discovery::kvm_memory_info(guest),
        kvm::MEM_SHARE => return status::alone(guest, memory::share_page),
        kvm::MEM_UNSHARE => return status::alone(guest, memory::unshare_page),
        kvm::MEM_RELINQUISH => return status::alone(guest, memory::relinquish_page),

        GRANT_MEM | GRANT_MEM_GOES_ON => return status::alone(guest, memory::grant_bytes),
        REVOKE_MEM | REVOKE_MEM_GOES_ON => return status::alone(guest, memory::revoke_bytes),
        INFO => discovery::krustvm_info(guest),
        GRANT | GRANT_GOES_ON => return status::with_reason(guest, memory::grant_batch),
        REVOKE | REVOKE_GOES_ON => return status::with_reason(guest, memory::revoke_batch),
        RELINQUISH => return status::with_reason(guest, memory::relinquish_range),
        SET_HANDLER => return status::with_reason(guest, handler::set),
        SET_WINDOW => return status::with_reason(guest, window::set),
        RESUMES => return status::with_reason(guest, random::count_resumes),

        DEVICE_CONFIG => return device::config(guest),
        DEVICE_DMA => return device::set_dma(guest),
        MAP_BAR => return device::map_bar(guest),
        UNMAP_BAR => return device::unmap_bar(guest),

        LINK_GRANT => return link::grant(guest),
        LINK_ACCEPT => return link::accept(guest),
        LINK_REVOKE => return link::revoke(guest),
        LINK_STATE => return link::state(guest),
        LINK_RING => return link::ring(guest),
        LINK_EVENTS => return link::events(guest),
        LINK_LISTEN => return link::listen(guest),
        LINK_INTERRUPT => return link::interrupt(guest),

        RAM => return signed::ram(guest),
        REFUSE => return signed::refuse(guest),
        REPORT => return signed::report(guest),
        SEALING_KEY => return signed::sealing_key(guest),

        _ => guest.reply([smccc::NOT_SUPPORTED]),
    }
    None
}
