// SPDX-License-Identifier: GPL-2.0-only
//! The registers that the host sees. Of what it writes, the hardware gets only the acknowledgement
//! of an error, and an MSI that any device could send.

use super::{Reply, SmmuInfo, commands};
use crate::arch::address::Frames;
use crate::arch::smmu::register::*;
use crate::arch::smmu::*;
use crate::arch::{bits, flag};
use crate::metadata::RcoreMetadata;
use crate::sync::Held;
use crate::{Error, invariant};

/// The values of the registers up to `EVENTQ_IRQ_CFG1`. All others read as zero.
pub struct HostRegisters([u32; EVENTQ_IRQ_CFG1 as usize / 4 + 1]);

impl HostRegisters {
    pub fn new() -> Self {
        Self([0; _])
    }

    #[inline(always)]
    pub fn get(&self, offset: u64) -> u64 {
        self.0.get(offset as usize / 4).map_or(0, |&value| value.into())
    }

    #[inline(always)]
    pub fn get_wide(&self, offset: u64) -> u64 {
        self.get(offset) | (self.get(offset | 4) << 32)
    }

    #[inline(always)]
    pub fn set(&mut self, offset: u64, value: u64) {
        if let Some(register) = self.0.get_mut(offset as usize / 4) {
            *register = value as u32;
        }
    }

    /// Whether `CR0` enables `part`.
    pub fn has(&self, part: u64) -> bool {
        self.get(CR0) & part != 0
    }
}

/// A queue of the host's, by the size of its entries. A position in it is an index and, above that,
/// a wrap bit.
#[derive(Clone, Copy)]
pub struct Ring<const LOG2_BYTES: u32> {
    pub base: u64,
    /// The bits of an index, and of a position.
    index: u64,
    position: u64,
}

impl<const LOG2_BYTES: u32> Ring<LOG2_BYTES> {
    /// From its `BASE` register, and the most entries that the host was offered.
    pub fn new(register: u64, log2_most: u64) -> Self {
        let position = bits((register & queue::LOG2SIZE).min(log2_most) as u32, 0);
        let index = position >> 1;
        // An SMMU aligns a queue's base to its size.
        Self { base: register & queue::ADDR & !(index << LOG2_BYTES), index, position }
    }

    /// Drops the other bits of a `PROD` or `CONS` register.
    pub fn position(self, register: u64) -> u64 {
        register & self.position
    }

    pub fn next(self, position: u64) -> u64 {
        self.position(position.wrapping_add(1))
    }

    pub fn is_full(self, produced: u64, consumed: u64) -> bool {
        self.position(produced ^ consumed) == self.position ^ self.index
    }

    pub fn address(self, position: u64) -> u64 {
        self.base | ((position & self.index) << LOG2_BYTES)
    }
}

/// The errors that are the host's to see. Those of the real command queue are Rcore's.
const HOSTS_ERRORS: u64 = bits(31, 0) & !GERROR_CMDQ_ERR;

impl SmmuInfo {
    /// Takes a write to `CMDQ_PROD`, which comes for each buffer that the host unmaps. Returns
    /// whether that was all there is to do.
    #[inline(always)]
    pub(super) fn ring_doorbell(&mut self, value: u32) -> bool {
        if self.outdated.is_empty() {
            self.host.set(CMDQ_PROD, value.into());
            self.forward_commands();
        }
        self.outdated.is_empty()
    }

    /// Reads a register, or writes it with `stored`.
    pub(super) fn access(
        &mut self,
        core: &RcoreMetadata,
        held: &mut Held<Self>,
        offset: u64,
        stored: Option<u32>,
    ) -> Reply {
        let offset = match offset ^ PAGE_1 {
            alias @ (EVENTQ_PROD | EVENTQ_CONS) => alias,
            _ => offset,
        };
        if let Some(value) = stored {
            self.write(core, held, offset, value.into());
        }
        // A long job goes on while the host polls for its end.
        self.advance(core, held);
        match offset {
            // The host need not poll for its commands.
            CMDQ_PROD if stored.is_some() && self.has_commands() => return Reply::Again,
            GERROR | GERRORN => {
                return Reply::Done((self.region.read(offset) & HOSTS_ERRORS) as u32);
            }
            EVENTQ_PROD => self.collect_events(core, held),
            _ => {}
        }
        Reply::Done(self.host.get(offset) as u32)
    }

    fn write(&mut self, core: &RcoreMetadata, held: &mut Held<Self>, offset: u64, value: u64) {
        let host = &mut self.host;
        let mut unless = |guard: u64| {
            if !host.has(guard) {
                host.set(offset, value);
            }
        };
        match (offset, offset & !4) {
            (CR0, _) => self.write_cr0(core, held, value),
            (CR1 | CR2 | CMDQ_PROD | EVENTQ_CONS | GERROR_IRQ_CFG1 | EVENTQ_IRQ_CFG1, _)
            | (_, GERROR_IRQ_CFG0 | EVENTQ_IRQ_CFG0) => host.set(offset, value),
            (STRTAB_BASE_CFG, _) | (_, STRTAB_BASE) => unless(cr0::SMMUEN),
            (CMDQ_CONS, _) | (_, CMDQ_BASE) => unless(cr0::CMDQEN),
            (EVENTQ_PROD, _) | (_, EVENTQ_BASE) => unless(cr0::EVENTQEN),
            (IRQ_CTRL, _) => self.write_irq_ctrl(core, held, value),
            (GBPA, _) if value & GBPA_UPDATE != 0 => {
                host.set(GBPA, value & (GBPA_UPDATE | GBPA_ABORT));
                self.outdated = 0..self.streams.leaves();
            }
            (GERRORN, _) => {
                let old = self.region.read(GERRORN);
                let active = (self.region.read(GERROR) ^ old) & HOSTS_ERRORS;
                self.region.write(GERRORN, old ^ ((old ^ value) & active));
            }
            _ => {}
        }
    }

    fn write_cr0(&mut self, core: &RcoreMetadata, held: &mut Held<Self>, value: u64) {
        let changed = self.host.get(CR0) ^ value;
        self.host.set(CR0, value & (cr0::SMMUEN | cr0::EVENTQEN | cr0::CMDQEN));
        if changed & cr0::SMMUEN != 0 {
            self.outdated = 0..self.streams.leaves();
        }
        if changed & cr0::CMDQEN != 0 {
            let mut pmem = core.pmem.lock(held);
            self.host_commands.take().into_iter().for_each(|(old, _)| pmem.recall(old));
            if self.host.has(cr0::CMDQEN) {
                let ring = Ring::new(self.host.get_wide(CMDQ_BASE), commands::LOG2_ENTRIES);
                let page = Frames::containing(ring.base);
                let region = page.and_then(|page| core.platform.ram.region(page));
                let lent = region.and_then(|region| pmem.lend(region));
                self.host_commands = lent.ok().map(|lent| (lent, ring));
                self.refused = self.refused.wrapping_add(flag(self.host_commands.is_none(), 1));
            }
        }
    }

    /// Sets the interrupts up as the host's registers say, if they send no MSI into memory.
    fn write_irq_ctrl(&mut self, core: &RcoreMetadata, held: &mut Held<Self>, value: u64) {
        invariant(self.enable_interrupts(0).ok());
        let messages = [GERROR_IRQ_CFG0, EVENTQ_IRQ_CFG0].into_iter();
        for cfg0 in messages.filter(|_| self.region.read(IDR0) & idr0::MSI != 0) {
            let address = self.host.get_wide(cfg0) & IRQ_CFG0_ADDR;
            let allowed = core.pmem.lock(held).is_open_device(address);
            self.region.write_wide(cfg0, flag(allowed, address));
            self.region.write(cfg0.wrapping_add(8), self.host.get(cfg0.wrapping_add(8)));
            self.region.write(cfg0.wrapping_add(12), IRQ_CFG2_DEVICE);
        }
        let value = value & (IRQ_CTRL_GERROR | IRQ_CTRL_EVENTQ);
        invariant(self.enable_interrupts(value).ok());
        [IRQ_CTRL, IRQ_CTRLACK].into_iter().for_each(|offset| self.host.set(offset, value));
    }

    pub(super) fn enable_interrupts(&self, value: u64) -> Result<(), Error> {
        self.region.write(IRQ_CTRL, value);
        self.region.wait(IRQ_CTRLACK, |seen| seen == value)
    }
}
