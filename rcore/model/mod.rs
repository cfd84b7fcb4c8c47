// SPDX-License-Identifier: GPL-2.0-only
//! A model of the hardware, which stands in for `src/hardware` on the development machine.
//!
//! Wherever the architecture leaves a choice, it takes the one that hurts most: TLBs hold all that
//! they ever could, and caches write nothing back until told to. It shares no constant with the code
//! under test, so that a wrong bit there cannot cancel out here.
//!
//! This file is what Rcore calls. [`Machine`] is what a test calls.

#![allow(
    missing_docs,
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::unwrap_used
)]

mod access;
mod area;
mod atomic;
mod bank;
mod bus;
mod controls;
mod cpu;
pub mod device;
mod firmware;
mod gic;
mod guest;
mod interleave;
mod lock;
mod machine;
mod mmu;
pub mod pci;
mod probe;
mod ram;
mod rules;
mod services;
mod smmu;
mod walker;

use std::marker::PhantomData;
use std::ops::Range;

pub use access::Access;
pub use atomic::Atomic;
pub use bank::{Bank, copy_in_pairs};
pub use bus::Fault;
pub use controls::{Controls, Facility};
pub use cpu::{Cpu, Loaded, Processor};
pub use firmware::{FirmwareCall, POWER_DOWN};
pub use gic::GicConfig;
pub use guest::{Op, register_trap, trap};
pub use interleave::{Event, aside, interleave};
pub use lock::{TicketMutex, TicketMutexGuard};
pub use machine::{Alias, Config, Machine, Work};
pub use mmu::TlbEntry;
pub use probe::Moment;
pub use rules::{Defect, Violation};
pub use services::{DeviceWindow, SecureWorld};
pub use smmu::{Dma, SmmuConfig};
pub use walker::Mapping;

use crate::arch::address::Frames;
use crate::arch::world::Stage2;
use interleave::notify;
use machine::{State, current};

const PAGE: u64 = 0x1000;
const CACHE_LINE: u64 = 64;
const WINDOW_SIZE: u64 = 2 << 20;

/// Changes the machine's state in one step, and then lets the rest of the machine act.
fn step<T>(event: Event, change: impl FnOnce(&mut State, usize) -> T) -> T {
    let result = current(|machine, cpu| change(&mut machine.state(), cpu));
    notify(event);
    result
}

/// A pointer to an address in the Rcore area.
pub fn pointer(address: u64) -> *mut u8 {
    current(|machine, _| machine.area.pointer(address))
}

/// Reads a word that the MMU or the host may also use.
///
/// # Safety
///
/// No reference points to `address`.
pub unsafe fn load(address: u64) -> u64 {
    let value = current(|machine, _| machine.area.load(address));
    notify(Event::Load(address));
    value
}

/// Writes a word that the MMU or the host may also use.
///
/// # Safety
///
/// As for [`load`].
pub unsafe fn store(address: u64, value: u64) {
    step(Event::Store(address), |state, cpu| {
        let result = state.mmu.store(cpu, address, value);
        state.rules.check(result);
    });
}

/// Writes `new` only if the word is `old`, in one step, and says whether it has.
///
/// # Safety
///
/// As for [`load`].
pub unsafe fn exchange(address: u64, old: u64, new: u64) -> bool {
    notify(Event::Atomic);
    step(Event::Store(address), |state, cpu| {
        let is_old = state.area.load(address) == old;
        if is_old {
            let result = state.mmu.store(cpu, address, new);
            state.rules.check(result);
        }
        is_old
    })
}

/// Makes this CPU's earlier writes visible to every walk.
pub fn publish_tables() {
    step(Event::Publish, |state, cpu| {
        if !state.rules.has(Defect::NoBarrier) {
            state.mmu.publish(cpu);
        }
    });
}

/// Removes everything that any CPU has cached under the VMID of `target`.
pub fn invalidate_tlbs(target: Stage2) {
    invalidate(target, |state, cpus, vmid| state.mmu.invalidate(cpus, vmid));
}

/// Removes the entries of stage 2 alone for the pages at `addresses`, and then all of stage 1.
pub fn invalidate_pages(target: Stage2, addresses: &[u64]) {
    invalidate(target, |state, cpus, vmid| {
        state.mmu.invalidate_pages(cpus, vmid, addresses);
        if !state.rules.has(Defect::NoCombinedInvalidation) {
            state.mmu.invalidate_stage1(cpus, vmid);
        }
    });
}

/// Runs `operation` on the CPUs and the VMID that an invalidation reaches.
fn invalidate(target: Stage2, operation: impl FnOnce(&mut State, u64, u16)) {
    step(Event::InvalidateTlbs, |state, cpu| {
        state.mmu.publish(cpu);
        let vmid = state.mmu.watch(target);
        let vmid = if state.rules.has(Defect::InvalidationOfWrongVmid) {
            !vmid
        } else {
            vmid
        };
        let cpus = if state.rules.has(Defect::LocalInvalidation) {
            1 << cpu
        } else {
            u64::MAX
        };
        let skipped = state.rules.has(Defect::NoSecondInvalidation) && state.mmu.is_second(vmid);
        if !state.rules.has(Defect::NoInvalidation) && !skipped {
            operation(state, cpus, vmid);
        }
    });
}

/// Empties every CPU's instruction cache.
pub fn invalidate_instruction_caches() {
    step(Event::InvalidateInstructions, |state, _| {
        if !state.rules.has(Defect::NoInstructionInvalidation) {
            state
                .cpus
                .iter_mut()
                .for_each(|cpu| cpu.instructions.clear());
        }
    });
}

/// Makes DRAM hold what `value`, which is in the Rcore area, now does.
pub fn clean_to_dram<T>(value: &T) {
    step(Event::Clean, |state, _| {
        let start = state.area.address_of(std::ptr::from_ref(value).cast());
        if !state.rules.has(Defect::NoClean) {
            state.area.clean(start..start + size_of::<T>() as u64);
        }
    });
}

/// Makes DRAM hold what these addresses of the Rcore area now do.
pub fn clean_area(addresses: Range<u64>) {
    step(Event::Clean, |state, _| {
        if !state.rules.has(Defect::NoClean) {
            state.area.clean(addresses);
        }
    });
}

/// The model has no stack of its own.
///
/// # Safety
///
/// Any call is safe here.
pub unsafe fn on_guest_stack<T>(mut job: impl FnMut() -> T) -> T {
    job()
}

/// See [`on_guest_stack`].
///
/// # Safety
///
/// Any call is safe here.
pub unsafe fn wipe_guest_stacks(_own: usize, _cpus: usize) {
    notify(Event::WipeStacks);
}

/// Time passes only when a test or a guest's script says so.
pub fn physical_count() -> u64 {
    current(|machine, _| machine.state().count)
}

/// The calling CPU's `MIDR_EL1`, `CTR_EL0`, `DCZID_EL0` and `CNTFRQ_EL0`.
pub fn cpu_model() -> [u64; 4] {
    current(|machine, _| machine.config.cpu_model)
}

/// Where the firmware must start a CPU. It is in the image, at the start of the area.
pub fn wake_entry() -> u64 {
    current(|machine, _| machine.wake_entry())
}

/// Calls the firmware. If the CPU loses power, this unwinds to [`Machine::at_el2`].
///
/// # Safety
///
/// Any call is safe here.
pub unsafe fn call_firmware(function: u32, arguments: [u64; 3]) -> [u64; 4] {
    let call = FirmwareCall {
        function,
        arguments,
    };
    step(Event::Firmware, |state, cpu| state.call_firmware(cpu, call))
        .unwrap_or_else(|| std::panic::resume_unwind(Box::new(machine::PowerLost)))
}

/// Frames that are mapped for this CPU alone, until this is dropped.
pub struct Window {
    frames: Range<u64>,
    this_cpu: PhantomData<*mut ()>,
}

impl Window {
    /// Maps `frames`.
    ///
    /// # Safety
    ///
    /// The frames are RAM outside the Rcore area, and 2 MiB at most.
    pub unsafe fn open(frames: Frames) -> Self {
        let frames = frames.start()..frames.end();
        current(|machine, cpu| {
            let Config { banks, area, .. } = &machine.config;
            let ram = banks
                .iter()
                .any(|bank| bank.start <= frames.start && frames.end <= bank.end);
            assert!(ram && !overlap(&frames, area), "a window onto {frames:x?}");
            assert!(
                frames.end - frames.start <= WINDOW_SIZE,
                "{frames:x?} overflows the window"
            );
            let was_open = std::mem::replace(&mut machine.state().cpus[cpu].window_open, true);
            assert!(!was_open, "two windows on one CPU");
        });
        Self {
            frames,
            this_cpu: PhantomData,
        }
    }

    /// Maps the frame at `address`.
    ///
    /// # Safety
    ///
    /// As for [`Self::open`].
    pub unsafe fn open_page(address: u64) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::open(Frames::new(address, PAGE).unwrap()) }
    }

    /// Reads the word of the first page that holds `offset`.
    pub fn load(&self, offset: u64) -> u64 {
        let address = self.frames.start + offset % PAGE / 8 * 8;
        step(Event::Load(address), |state, _| {
            state.bus_read(address, true)
        })
    }

    /// Writes that word.
    pub fn store(&self, offset: u64, value: u64) {
        let address = self.frames.start + offset % PAGE / 8 * 8;
        step(Event::Store(address), |state, _| {
            state.bus_write(address, value, true)
        });
    }

    /// Writes the 32 bits of the first page that hold `offset`.
    pub fn store_half(&self, offset: u64, value: u32) {
        let address = self.frames.start + offset % PAGE / 4 * 4;
        step(Event::Store(address), |state, _| {
            (address..)
                .zip(value.to_le_bytes())
                .for_each(|(at, byte)| state.ram.write(at, byte, true));
        });
    }

    /// Zeroes the frames, as far as the cache.
    pub fn zero(&self) {
        step(Event::Zero, |state, _| {
            state.check_unreachable(&self.frames);
            state.work.bytes_zeroed += self.frames.end - self.frames.start;
            if !state.rules.has(Defect::NoZeroing) {
                state.ram.zero(self.frames.clone());
            }
        });
    }

    /// Zeroes the frames, in DRAM too.
    pub fn zero_and_clean(&self) {
        self.zero();
        self.clean_and_invalidate();
    }

    /// Has `change` work on the first page, through the cache.
    ///
    /// # Safety
    ///
    /// Any call is safe here.
    pub unsafe fn change_page<T>(&mut self, change: impl FnOnce(&mut [u8]) -> T) -> T {
        step(Event::Zero, |state, _| {
            state.check_unreachable(&self.frames)
        });
        let mut page = [0; PAGE as usize];
        self.read(&mut page);
        let result = change(&mut page);
        self.write(&page);
        result
    }

    /// Copies the first bytes, through the cache.
    pub fn read(&self, to: &mut [u8]) {
        current(|machine, _| {
            let ram = &mut machine.state().ram;
            to.iter_mut()
                .zip(self.frames.clone())
                .for_each(|(to, at)| *to = ram.read(at, true));
        });
    }

    /// Overwrites the first bytes, as far as the cache.
    pub fn write(&self, from: &[u8]) {
        current(|machine, _| {
            let ram = &mut machine.state().ram;
            self.frames
                .clone()
                .zip(from)
                .for_each(|(at, &byte)| ram.write(at, byte, true));
        });
    }

    /// Writes the frames to DRAM, and drops them from the data cache.
    pub fn clean_and_invalidate(&self) {
        step(Event::Clean, |state, _| {
            state.work.bytes_cleaned += self.frames.end - self.frames.start;
            if !state.rules.has(Defect::NoClean) {
                state.ram.clean_and_invalidate(self.frames.clone());
            }
        });
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        current(|machine, cpu| machine.state().cpus[cpu].window_open = false);
    }
}

/// Cleans scattered frames, and as late as it may: when it is dropped.
#[derive(Default)]
pub struct Cleaning(Vec<Frames>);

impl Cleaning {
    /// Has `frames` cleaned too.
    ///
    /// # Safety
    ///
    /// As for [`Window::open`].
    pub unsafe fn add(&mut self, frames: Frames) {
        self.0.push(frames);
    }
}

impl Drop for Cleaning {
    fn drop(&mut self) {
        for &frames in self.0.iter().filter(|_| !std::thread::panicking()) {
            // SAFETY: the promise made to `add`.
            unsafe { Window::open(frames) }.clean_and_invalidate();
        }
    }
}

impl State {
    fn check_unreachable(&mut self, frames: &Range<u64>) {
        let reachable =
            self.mmu.reaches(frames) || self.smmus.iter().any(|smmu| smmu.has_cached(frames));
        self.rules.check(if reachable {
            Err(Violation::ScrubOfReachableFrame)
        } else {
            Ok(())
        });
    }
}

/// Whether two ranges have an address in common.
pub fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}
