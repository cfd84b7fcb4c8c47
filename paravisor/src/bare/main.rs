// SPDX-License-Identifier: GPL-2.0-only
//! The paravisor on the bare machine.
//!
//! Its memory holds, in this order, its image, a stack for each vCPU, the heap, the pool and the
//! pages for its services.

#![no_std]
#![no_main]
#![deny(clippy::undocumented_unsafe_blocks)]

mod calls;
mod heap;
mod links;
mod vectors;
mod vm;

use core::arch::global_asm;
use core::mem::offset_of;
use core::panic::PanicInfo;

use krustvm_format::paravisor::SERVICE_HEAP_BYTES;
use krustvm_paravisor::abi::{self, Note, ParavisorHeader};
use krustvm_paravisor::{Access, Board, Paravisor, Stop, Verdict};
use spin::Once;
use vm::Vm;

/// The heap takes this part of what the image and the stacks leave, but no less than the minimum.
const HEAP_DIVISOR: u64 = 6;
const MIN_HEAP_BYTES: u64 = 1 << 20;

static PARAVISOR: Once<Paravisor<Vm>> = Once::new();

global_asm!(
    include_str!("start.S"),
    include_str!("memory.S"),
    BUG = const Note::Bug as u64,
    GUEST_PC = const offset_of!(ParavisorHeader, guest_pc),
    HEADER_BYTES = const size_of::<ParavisorHeader>(),
    IMAGE_BYTES = const abi::PARAVISOR_IMAGE_BYTES,
    NOTE = const abi::HANDLER_NOTE,
    NR_VCPUS = const offset_of!(ParavisorHeader, nr_vcpus),
    RETURN = const abi::HANDLER_RETURN,
    SET_HANDLER = const abi::GUEST_SET_HANDLER,
    STACK_SHIFT = const abi::PARAVISOR_STACK_BYTES.ilog2(),
    SYSTEM_OFF = const 0x8400_0008_u64,
    serve = sym serve,
    start = sym start,
);
const _: () = assert!(abi::EVENT_START == 0, "start.S relies on this");

#[panic_handler]
fn panic(panic: &PanicInfo) -> ! {
    calls::stop(Stop {
        note: Note::Bug,
        detail: panic.location().map_or(0, |place| place.line().into()),
    })
}

/// The arguments of Rcore's `RETURN`.
#[repr(C)]
struct Answer {
    flags: u64,
    data: u64,
}

/// Serves the first event, which comes before the guest has run.
extern "C" fn start(header: &'static ParavisorHeader) {
    let base = core::ptr::from_ref(header).addr() as u64;
    let end = base + header.size - Board::link_bytes(header);
    let stacks = base + abi::PARAVISOR_IMAGE_BYTES;
    let heap = stacks + header.nr_vcpus * abi::PARAVISOR_STACK_BYTES;
    let for_services = Board::count_services(header) * SERVICE_HEAP_BYTES;
    let pool = heap + ((end - heap) / HEAP_DIVISOR).max(MIN_HEAP_BYTES) + for_services;
    assert!(pool < end);
    // SAFETY: Rcore sends this event once. The loader has set the memory up to `end` aside, and the
    // image and the stacks lie below the heap.
    let vm = unsafe {
        heap::init(heap..pool);
        Vm::new(base..pool)
    };
    let pool = pool..end.min(pool.saturating_add(header.max_pool));
    PARAVISOR.call_once(|| Paravisor::new(vm, Board::new(header, base), pool));
}

/// Serves each later event.
extern "C" fn serve(event: u64, address: u64, size: u64, data: u64, vcpu: u64) -> Answer {
    let paravisor = PARAVISOR.get().expect("the first event has set it up");
    if event == abi::EVENT_POLL {
        paravisor.poll_services(vcpu);
    }
    let outcome = match event {
        abi::EVENT_POLL if paravisor.has_retired() => Ok(Verdict::Pass),
        abi::EVENT_POLL => paravisor.poll().map(|()| Verdict::Pass),
        _ => paravisor.access(Access {
            address,
            size,
            data: (event == abi::EVENT_WRITE).then_some(data),
        }),
    };
    let retire = if paravisor.is_finished() {
        abi::RETURN_RETIRE
    } else {
        0
    };
    match outcome {
        Ok(Verdict::Pass) => Answer {
            flags: retire | abi::RETURN_PASS,
            data: 0,
        },
        Ok(Verdict::Done(data)) => Answer {
            flags: retire,
            data,
        },
        Err(cause) => calls::stop(cause),
    }
}
