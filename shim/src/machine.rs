// SPDX-License-Identifier: GPL-2.0-only
//! Calls to Rcore, the caches, and the way out to Linux.

use core::arch::asm;

use krustvm_format::PAGE;
use krustvm_format::shim::{CALL_RAM, CALL_REFUSE, Refusal};
use krustvm_shim::Span;

const SET_WINDOW: u64 = 0xc600_4b8c;
const TRNG_RND64: u64 = 0xc400_0053;
/// `SCTLR_EL1.{I, C, M}`.
pub const MMU_AND_CACHES: u64 = 1 << 12 | 1 << 2 | 1;

macro_rules! read {
    ($register:literal) => {{
        let value: u64;
        // SAFETY: reading an ID register has no effect.
        unsafe { asm!(concat!("mrs {}, ", $register), out(reg) value, options(nomem, nostack)) };
        value
    }};
}

fn call(function: u64, arguments: [u64; 3]) -> Option<[u64; 3]> {
    let (status, x1, x2, x3): (u64, _, _, _);
    // SAFETY: the calls that the shim makes change only these registers.
    unsafe {
        asm!("hvc #0", inout("x0") function => status, inout("x1") arguments[0] => x1,
             inout("x2") arguments[1] => x2, inout("x3") arguments[2] => x3,
             options(nomem, nostack));
    }
    (status == 0).then_some([x1, x2, x3])
}

pub fn refuse(reason: Refusal) -> ! {
    loop {
        call(CALL_REFUSE, [reason as u64, 0, 0]);
    }
}

pub fn ram() -> impl Iterator<Item = Span> {
    (0..)
        .map_while(|index| call(CALL_RAM, [index, 0, 0]))
        .map(|[_, start, size]| start..start + size)
}

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    for part in bytes.chunks_mut(size_of::<[u64; 3]>()) {
        let words = call(TRNG_RND64, [192, 0, 0]).unwrap_or_else(|| refuse(Refusal::Bug));
        part.copy_from_slice(&words.map(u64::to_le_bytes).as_flattened()[..part.len()]);
    }
    bytes
}

/// Whether every access to `span` will reach the VM's handler.
///
/// The host chooses where a GICv2's CPU interface lies, whatever its tree says. That never traps, and
/// the host can read and set its registers. Rcore refuses a window there, so this tries one.
pub fn traps(span: Span) -> bool {
    let start = span.start - span.start % PAGE as u64;
    let size = span.end.next_multiple_of(PAGE as u64) - start;
    call(SET_WINDOW, [0, start, size]).is_some() && call(SET_WINDOW, [0; 3]).is_some()
}

pub fn has_sha2() -> bool {
    read!("id_aa64isar0_el1") >> 12 & 0xf != 0
}

/// Writes `span` to DRAM, and drops it from the data caches.
pub fn clean(span: Span) {
    let line = 4 << (read!("ctr_el0") >> 16 & 0xf);
    for address in (span.start & !(line - 1)..span.end).step_by(line as usize) {
        // SAFETY: this changes no value.
        unsafe { asm!("dc civac, {}", in(reg) address, options(nostack)) };
    }
}

/// Zeroes whole `pages`, in DRAM too. QEMU's tree has a megabyte of them.
pub fn scrub(pages: &mut [u8]) {
    let span = pages.as_mut_ptr_range();
    let span = span.start.expose_provenance() as u64..span.end.expose_provenance() as u64;
    assert!((span.start | span.end).is_multiple_of(PAGE as u64));
    let block = 4 << (read!("dczid_el0") & 0xf);
    for address in span.clone().step_by(block) {
        // SAFETY: the block divides a page, so it lies in `pages`.
        unsafe { asm!("dc zva, {}", in(reg) address, options(nostack)) };
    }
    clean(span);
}

/// Starts Linux as its boot protocol asks, or a paravisor that hands the same state on to it.
///
/// It first wipes the shim's `stack` and the registers. They have held secrets, and Linux takes the
/// stack for free RAM.
///
/// # Safety
///
/// The code at `entry`, the kernel and the tree are in DRAM, and not only in a cache. None of them
/// lies in `stack`, which is whole pages.
pub unsafe fn start_linux(entry: u64, tree: u64, stack: Span) -> ! {
    // SAFETY: this never returns, so nothing uses the stack again. No memory is used after the MMU
    // is off.
    unsafe {
        asm!("2: stp xzr, xzr, [x1]", "dc civac, x1", "add x1, x1, #16", "cmp x1, x2", "b.lo 2b",
             "dsb sy", "mrs x6, sctlr_el1", "bic x6, x6, x5", "msr sctlr_el1, x6", "isb",
             "tlbi vmalle1", "ic iallu", "dsb nsh", "isb",
             ".irp n, 1,2,3,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
             r"mov x\n, xzr", ".endr",
             ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
             r"movi d\n, #0", ".endr",
             "br x4",
             in("x0") tree, in("x1") stack.start, in("x2") stack.end, in("x4") entry,
             in("x5") MMU_AND_CACHES, options(noreturn, nostack));
    }
}
