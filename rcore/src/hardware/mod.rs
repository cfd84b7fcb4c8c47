// SPDX-License-Identifier: GPL-2.0-only
//! Registers, caches and TLBs.
//!
//! Everything here does as it is told, and decides nothing. That is because `model/` stands in for
//! this module on the development machine, with the same interface: what is decided above it is
//! tested there, against caches and TLBs that forgive nothing. The code here runs only in the lab.

#[macro_use]
mod registers;

mod atomic;
mod bank;
mod cache;
mod controls;
mod counter;
mod cpu;
mod debug;
#[cfg(feature = "smmu")]
pub mod device;
mod el1;
mod features;
mod firmware;
mod fp;
mod gic;
pub mod layout;
mod lock;
mod quirks;
mod stack;
mod switch;
mod tlb;
mod window;
mod words;

pub use atomic::Atomic;
pub use bank::{Bank, copy_in_pairs};
pub use cache::{clean_area, clean_to_dram, invalidate_instruction_caches};
pub use counter::physical_count;
pub use cpu::Cpu;
pub use features::cpu_model;
pub use firmware::{call_firmware, wake_entry};
pub use lock::{TicketMutex, TicketMutexGuard};
pub use quirks::{HARDENING, set_work_arounds};
pub use stack::{on_guest_stack, wipe_guest_stacks};
pub use switch::{
    GUEST_INTERRUPT, GUEST_SERROR, GUEST_SYNCHRONOUS, Loaded, abandon_guest, syndrome,
};
pub use tlb::{invalidate_pages, invalidate_tlbs, publish_tables};
pub use window::{Cleaning, DeviceWindow, Window};
pub use words::{exchange, load, pointer, store};
