// SPDX-License-Identifier: GPL-2.0-only
//! The kernel's first and last code.
//!
//! Its memory holds, in this order, its image, its page tables, its stack, and all that it hands out.

use core::slice;

use aarch64_cpu::registers::{ELR_EL1, ESR_EL1, Readable};

use super::memory::Memory;
use super::tree::Machine;
use super::{Driver, rcore};
use crate::config::Config;

/// Makes a binary the kernel of a service with this driver.
#[macro_export]
macro_rules! kernel {
    ($driver:ty) => {
        mod start {
            use $crate::bare::kernel::start::*;

            core::arch::global_asm!(
                include_str!("../bare/kernel/start.S"),
                CPACR_FPEN = const 0b11 << 20,
                DEVICE_BLOCK = const DEVICE_BLOCK,
                MAIR = const MAIR,
                MEMORY_BLOCK = const MEMORY_BLOCK,
                MEMORY_BYTES = const MEMORY_BYTES,
                SCTLR = const SCTLR,
                SP_AT = const SP_AT,
                STACK_END = const STACK_END,
                TABLE_AT = const TABLE_AT,
                TCR = const TCR,
                VECTORS_AT = const VECTORS_AT,
                exception = sym exception,
            );
        }

        #[unsafe(no_mangle)]
        extern "C" fn kernel_main(tree: u64, start: u64, end: u64) -> ! {
            // SAFETY: start.S comes here once, with these addresses.
            unsafe { $crate::bare::kernel::start::main::<$driver>(tree, start, end) }
        }

        #[panic_handler]
        fn panic(_: &core::panic::PanicInfo) -> ! {
            $crate::bare::kernel::start::crash()
        }
    };
}

pub use super::space::{SP_AT, VECTORS_AT};

/// All that the kernel needs for the most clients.
pub const MEMORY_BYTES: u64 = 18 << 20;
/// The image ends before this offset.
pub const TABLE_AT: u64 = 512 << 10;
/// The stack grows down from this one.
pub const STACK_END: u64 = TABLE_AT + (128 << 10);

/// Attribute 0 is write-back memory, and attribute 1 is Device-nGnRE.
pub const MAIR: u64 = 0x04ff;
/// Inner shareable, accessed, and never for EL0.
pub const MEMORY_BLOCK: u64 = 0b01 | 0b11 << 8 | 1 << 10 | 1 << 54;
/// The same with attribute 1, and never executed.
pub const DEVICE_BLOCK: u64 = MEMORY_BLOCK | 1 << 2 | 1 << 53;
/// Walks of a half are cached and inner shareable.
const WALKS: u64 = 0b11_01_01 << 8;
/// 39 bits for the kernel and 25 for a sandbox, whose ASID counts. Pages have 4 KiB, and guest
/// addresses 40 bits.
pub const TCR: u64 = (25 | WALKS) | (39 | WALKS) << 16 | 1 << 22 | 0b10 << 30 | 0b010 << 32;
/// The reserved ones, and `I`, `SA0`, `SA`, `C` and `M`. So EL0 can neither wait nor maintain caches.
pub const SCTLR: u64 = 0x30d0_0800 | 1 << 12 | 0b1_1101;

/// # Safety
///
/// The shim's `tree` is at that address, and the kernel runs from `start` to `end`, with its MMU on.
pub unsafe fn main<D: Driver>(tree: u64, start: u64, end: u64) -> ! {
    // SAFETY: the tree lies beyond the kernel's memory, and has its size in its second word. The signed
    // image has the configuration after the kernel, and Rcore has zeroed what follows the image.
    let (blob, config, memory) = unsafe {
        let size = u32::from_be((tree as *const u32).add(1).read());
        (
            slice::from_raw_parts(tree as *const u8, size as usize),
            &*(end as *const Config),
            Memory::new(start + STACK_END..start + MEMORY_BYTES),
        )
    };
    // The host has chosen the place, and start.S has mapped only one gigabyte as memory.
    let last = (start + MEMORY_BYTES).max(tree + blob.len() as u64) - 1;
    if start >> 30 != last >> 30 {
        rcore::power_off();
    }
    let Some(machine) = Machine::read(blob) else {
        fail!("its machine needs a GICv3 with an ITS, and a PCI bus");
    };
    super::run::<D>(&machine, config, memory)
}

/// Restarts the service after a bug of the kernel's.
pub fn crash() -> ! {
    say!("restarting after a crash");
    rcore::restart()
}

/// The same after an exception.
pub extern "C" fn exception() -> ! {
    let (class, address) = (ESR_EL1.read(ESR_EL1::EC), ELR_EL1.get());
    say!("restarting after a crash: exception class {class:#x} at {address:#x}");
    rcore::restart()
}
