// SPDX-License-Identifier: GPL-2.0-only
//! The pages that Rcore shares with the host.
//!
//! The host may write them at any time, from any CPU. A value that was checked and then read again
//! could have changed in between. So no reference points into these pages. Each word is read once for
//! each use, into a copy, and counts as the host's even if Rcore wrote it last.

use core::mem::offset_of;

use crate::arch::address::{Frames, PAGE_SIZE};
use crate::hardware::Bank;
use crate::{abi, hardware, invariant};

/// A run page for each CPU, and then the sink page.
#[derive(Clone, Copy)]
pub struct SharedPages(Frames);

impl SharedPages {
    /// # Safety
    ///
    /// The frames are in the Rcore area, and no reference ever points into them.
    pub(super) unsafe fn new(frames: Frames) -> Self {
        Self(frames)
    }

    /// All of the pages.
    pub fn frames(self) -> Frames {
        self.0
    }

    /// The page that the host gets in place of one that it may not touch. Rcore never uses it.
    pub fn sink(self) -> Frames {
        invariant(Frames::containing(self.0.end().wrapping_sub(1)).ok())
    }

    /// The run page of a CPU.
    pub fn run_page(self, cpu: usize) -> Option<RunPage> {
        let offset = (cpu as u64).checked_mul(PAGE_SIZE)?;
        let address = self.0.start().checked_add(offset)?;
        (address < self.sink().start()).then_some(RunPage(address))
    }
}

/// One CPU's `struct krustvm_run_page`.
#[derive(Clone, Copy)]
pub struct RunPage(u64);

/// The index of the word at which a field starts.
macro_rules! word {
    ($($field:ident).+) => {
        const { offset_of!(abi::RunPage, $($field).+) / size_of::<u64>() }
    };
}

const _: () = assert!(offset_of!(abi::RunPage, state).is_multiple_of(16));

impl RunPage {
    fn address(self, word: usize) -> u64 {
        self.0.wrapping_add(((word as u64) << 3) % PAGE_SIZE)
    }

    fn read(self, word: usize) -> u64 {
        // SAFETY: the address is aligned and in a shared page, which no reference points into.
        unsafe { hardware::load(self.address(word)) }
    }

    fn write(self, word: usize, value: u64) {
        // SAFETY: the address is aligned and in a shared page, which no reference points into.
        unsafe { hardware::store(self.address(word), value) }
    }

    /// Copies in the host's request.
    pub fn entry(self) -> abi::Entry {
        abi::Entry {
            flags: self.read(word!(entry.flags)),
            answer: self.read(word!(entry.answer)),
            data: self.read(word!(entry.data)),
            gic_hcr: self.read(word!(entry.gic_hcr)),
            nr_lrs: self.read(word!(entry.nr_lrs)),
        }
    }

    /// Copies in as many list registers as `lrs` holds.
    pub fn lrs(self, lrs: &mut [u64]) {
        for (word, lr) in (word!(lrs)..word!(panic)).zip(lrs) {
            *lr = self.read(word);
        }
    }

    /// Copies out list registers.
    pub fn set_lrs(self, lrs: &[u64]) {
        for (word, lr) in (word!(lrs)..word!(panic)).zip(lrs) {
            self.write(word, *lr);
        }
    }

    /// Copies in what the host asks for an ordinary vCPU.
    pub fn controls(self) -> abi::Controls {
        abi::Controls {
            hcr: self.read(word!(controls.hcr)),
            mdcr: self.read(word!(controls.mdcr)),
            hcrx: self.read(word!(controls.hcrx)),
            vmpidr: self.read(word!(controls.vmpidr)),
            vsesr: self.read(word!(controls.vsesr)),
            zcr: self.read(word!(controls.zcr)),
        }
    }

    /// Copies in an ordinary vCPU's `PSTATE`, the one register of its that needs a check.
    pub fn pstate(self) -> u64 {
        self.read(word!(state.pstate))
    }

    /// Copies in its x0.
    pub fn x0(self) -> u64 {
        self.read(word!(state.x))
    }

    /// Copies out its x0.
    pub fn set_x0(self, value: u64) {
        self.write(word!(state.x), value);
    }

    /// Where its registers are.
    pub fn bank(self) -> Bank<'static> {
        // SAFETY: this is the `state` of a run page, which no reference points into.
        unsafe { Bank::shared(self.address(word!(state))) }
    }

    /// Copies out its `HCR_EL2`.
    pub fn set_hcr(self, hcr: u64) {
        self.write(word!(controls.hcr), hcr);
    }

    /// Copies out its `ICH_HCR_EL2`.
    pub fn set_gic_hcr(self, hcr: u64) {
        self.write(word!(entry.gic_hcr), hcr);
    }

    /// Tells the host that its call of `function` has not reached the firmware.
    pub fn set_refused_call(self, function: u32) {
        self.write(word!(refused_call), function.into());
    }

    /// Copies out why it has stopped.
    pub fn set_trap(self, reason: abi::ExitReason, trap: &abi::Trap) {
        self.write(word!(exit.reason), reason as u64);
        self.write(word!(trap.esr), trap.esr);
        self.write(word!(trap.far), trap.far);
        self.write(word!(trap.hpfar), trap.hpfar);
        self.write(word!(trap.serror), trap.serror);
    }

    /// Copies out a protected vCPU's exit.
    pub fn set_exit(self, exit: &abi::Exit) {
        self.write(word!(exit.reason), exit.reason);
        self.write(word!(exit.address), exit.address);
        self.write(word!(exit.size), exit.size);
        self.write(word!(exit.data), exit.data);
        self.write(word!(exit.gic_vmcr), exit.gic_vmcr);
    }

    /// Copies out the place of a panic.
    pub fn set_panic(self, panic: &abi::Panic) {
        self.write(word!(panic.kind), panic.kind);
        self.write(word!(panic.offset), panic.offset);
        self.write(word!(panic.class), panic.class);
        self.write(word!(panic.line), panic.line);
        for (word, bytes) in (word!(panic.file)..).zip(panic.file.as_chunks().0) {
            self.write(word, u64::from_le_bytes(*bytes));
        }
    }
}
