// SPDX-License-Identifier: GPL-2.0-only
//! The shim on the bare machine.

#![no_std]
#![no_main]
#![deny(clippy::undocumented_unsafe_blocks)]

extern crate alloc;

mod machine;
mod seal;

use alloc::vec::Vec;
use core::arch::global_asm;
use core::convert::Infallible;
use core::panic::PanicInfo;
use core::slice;

use krustvm_format::command_line::{has_debug_console, has_word};
use krustvm_format::paravisor::{HOST_DEVICES, Header, SHIM_MARK, console};
use krustvm_format::shim::{self, Refusal};
use krustvm_format::{
    COMMAND_LINE, Digest, Layout, Manifest, PAGE, Peer, Peers, check_payload, until_nul,
};
use krustvm_shim::paravisor::Plan;
use krustvm_shim::{Span, devices, tree};
use linked_list_allocator::LockedHeap;

const STACK_BYTES: u64 = 64 << 10;
const TABLE_BYTES: u64 = 3 * PAGE as u64;

#[global_allocator]
static HEAP: LockedHeap = LockedHeap::empty();

global_asm!(
    include_str!("start.S"),
    // With attribute 0, inner shareable and accessed.
    BLOCK = const 0b01 | 0b11 << 8 | 1 << 10,
    BUG = const Refusal::Bug as u64,
    CALL_RAM = const shim::CALL_RAM,
    CALL_REFUSE = const shim::CALL_REFUSE,
    CPACR_FPEN = const 0b11 << 20,
    // Attribute 0 is write-back.
    MAIR = const 0xff,
    MMU_AND_CACHES = const machine::MMU_AND_CACHES,
    PAGE = const PAGE,
    SHIM_MARK = const u32::from_le_bytes(SHIM_MARK),
    SYSTEM_OFF = const 0x8400_0008_u64,
    TABLE = const 0b11,
    TABLE_BYTES = const TABLE_BYTES,
    // 40-bit addresses both ways, 4 KiB pages, uncached walks, and no upper half.
    TCR = const 24_u64 | 1 << 23 | 0b10 << 30 | 0b010 << 32,
    main = sym main,
);

#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    machine::refuse(Refusal::Bug)
}

extern "C" fn main(image: u64, tree: u64) -> ! {
    let (start, pages) = (tree - tree % PAGE as u64, tree % PAGE as u64);
    let Err(refusal) = boot(image, start..start + pages * PAGE as u64);
    machine::refuse(refusal)
}

fn boot(image: u64, hosts_tree: Span) -> Result<Infallible, Refusal> {
    // SAFETY: Rcore has checked this page, and nothing writes to it.
    let first = unsafe { &*(image as *const [u8; PAGE]) };
    let head = first.first_chunk().ok_or(Refusal::Bug)?;
    let (manifest, layout) = Manifest::parse(head).or(Err(Refusal::Bug))?;
    let placed = |part: &Span| image + part.start..image + part.end;
    let (memory, scratch) = (placed(&(0..layout.scratch.end)), placed(&layout.scratch));
    let kernel = placed(&layout.kernel).start;
    if image % Layout::KERNEL_ALIGNMENT != layout.text_offset {
        return Err(Refusal::Placement);
    }
    let heap = scratch.start..scratch.end - STACK_BYTES - TABLE_BYTES;
    let stack = heap.end..heap.end + STACK_BYTES;
    // SAFETY: Rcore has checked that the image's memory and the tree are RAM and apart, and has
    // zeroed the scratch space. Its three parts are apart, and the payload is not in it.
    let (payload, blob) = unsafe {
        HEAP.lock()
            .init(heap.start as *mut u8, (heap.end - heap.start) as usize);
        (
            bytes(&placed(&(layout.shim.end..layout.file))),
            bytes(&hosts_tree),
        )
    };
    check_payload(payload, (&manifest, &layout), sha256)?;

    let ram: Vec<Span> = machine::ram().collect();
    let mut devices = devices::read(blob, &ram).ok_or(Refusal::DeviceTree)?;
    // Linux takes these pages for free RAM, and none of it may hold what the host chose.
    machine::scrub(blob);

    let command_line = until_nul(&first[COMMAND_LINE]);
    let paravisor = paravisor_in(placed(&layout.shim));
    let is_sealed = console::is_asked_for(command_line);
    if is_sealed && (paravisor.is_none() || has_debug_console(command_line)) {
        return Err(Refusal::Console);
    }
    let sealed_uart = is_sealed.then(|| devices.keep_first_uart()).flatten();

    let peers = manifest.has_peers.then(|| Peers::of_image(first));
    let peers = peers.unwrap_or_default();
    let services = peers.iter().take_while(|peer| peer.role == Peer::SERVICE);
    if peers.iter().any(|peer| peer.role == Peer::CLIENT) {
        devices.keep_only_uarts();
    }

    let mut plan = None;
    if let Some(code) = paravisor {
        let count = services.count() as u64;
        let plan = plan.insert(Plan::new(&devices, &ram, &memory, sealed_uart, count)?);
        // SAFETY: the plan's memory is RAM apart from the image's, and the host's tree is done with.
        let header = unsafe { load_paravisor(plan, code)? };
        plan.describe(header, kernel, manifest.policy.max_granted);
        header.hides_hosts_io = (count != 0 && !has_word(command_line, HOST_DEVICES)).into();
        if is_sealed {
            seal::agree(&manifest.signer, header)?;
        }
        machine::clean(plan.memory.start..plan.memory.start + code.len() as u64);
    }
    let ram = plan.as_ref().map_or(ram, Plan::guests_ram);
    let transports = plan.as_ref().and_then(|plan| plan.services.clone());
    let entry = plan.as_ref().map_or(kernel, |plan| plan.memory.start);

    let trusted = tree::Trusted {
        ram: &ram,
        command_line,
        initrd: placed(&layout.initrd),
        pool: tree::place_pool(&ram, &memory, manifest.dma_pool).ok_or(Refusal::Pool)?,
        services: transports.map(|transports| (transports, &peers)),
        mailbox: plan.map(|plan| plan.mailbox),
        rng_seed: machine::random_bytes(),
        kaslr_seed: u64::from_le_bytes(machine::random_bytes()),
    };
    // The allocator aligns every block to 8 bytes, which Linux needs.
    let fresh = tree::write(&devices, &trusted).leak().as_ptr_range();
    machine::clean(fresh.start as u64..fresh.end as u64);
    // SAFETY: the tree and the paravisor have been cleaned, and the kernel is as Rcore left it in DRAM.
    // The tree is on the heap.
    unsafe { machine::start_linux(entry, fresh.start as u64, stack) }
}

/// The paravisor that follows this code in the image's `shim`, if there is one.
fn paravisor_in(shim: Span) -> Option<&'static [u8]> {
    unsafe extern "C" {
        safe static shim_end: [u8; 0];
    }
    let start = shim_end.as_ptr().addr() as u64;
    // SAFETY: Rcore has checked these pages with the shim's own, and nothing writes to them.
    (start < shim.end).then(|| unsafe { &*bytes(&(start..shim.end)) })
}

/// Copies the paravisor to its place, and gives its header there.
///
/// # Safety
///
/// There is no reference to the plan's memory.
unsafe fn load_paravisor(plan: &Plan, code: &[u8]) -> Result<&'static mut Header, Refusal> {
    let ranges = plan.regions.iter().map(|region| region.range);
    let mut spans = ranges.map(|range| range.base..range.base + range.size);
    if !spans.all(machine::traps) {
        return Err(Refusal::DeviceTree);
    }
    // SAFETY: by the caller.
    let memory = unsafe { bytes(&plan.memory) };
    memory[..code.len()].copy_from_slice(code);
    // SAFETY: the memory is aligned, it is larger than a header, and any bytes are a valid one.
    Ok(unsafe { &mut *memory.as_mut_ptr().cast() })
}

/// # Safety
///
/// `span` is mapped RAM to which there is no other reference.
unsafe fn bytes(span: &Span) -> &'static mut [u8] {
    // SAFETY: by the caller.
    unsafe { slice::from_raw_parts_mut(span.start as *mut u8, (span.end - span.start) as usize) }
}

fn sha256(bytes: &[u8]) -> Digest {
    if machine::has_sha2() {
        <sha2::Sha256 as sha2::Digest>::digest(bytes).into()
    } else {
        <sha2_soft::Sha256 as sha2_soft::Digest>::digest(bytes).into()
    }
}
