// SPDX-License-Identifier: GPL-2.0-only
//! A guest's stage 2 aborts.
//!
//! Inside RAM, the host learns the page and nothing else. Only a plain load or store outside RAM
//! becomes MMIO, so the host can never supply an instruction, a page table or a word of RAM.

use super::{Exit, Guest};
use crate::arch::address::{GuestPages, PAGE_SIZE};
use crate::arch::syndrome::{Syndrome, class, esr};
use crate::vm::Pending;

impl Guest<'_, '_> {
    pub(super) fn abort(&mut self, abort: &Syndrome) -> Option<Exit> {
        let place = abort.unmapped_address();
        let place =
            place.and_then(|address| Some((address, GuestPages::containing(address).ok()?)));
        let by_data_access = abort.class() == class::DATA_ABORT
            && !abort.has(esr::S1PTW)
            && !self.state.registers.in_aarch32();
        match place {
            Some((_, page)) if self.online.ram.contain(page) => return Some(Exit::Fault(page)),
            // There is nothing cached to maintain outside RAM.
            Some(_) if by_data_access && abort.has(esr::CM) => self.registers().skip_instruction(),
            Some((address, _)) if by_data_access && is_plain(abort, address) => {
                return Some(self.mmio(abort, address));
            }
            _ => self.external_abort(abort),
        }
        None
    }

    fn mmio(&mut self, access: &Syndrome, address: u64) -> Exit {
        self.online.pending = Some(Pending::Mmio(*access));
        let size = 1 << access.get(esr::SAS);
        if !access.has(esr::WNR) {
            return Exit::MmioRead { address, size };
        }
        let register = self.registers().get(access.get(esr::SRT));
        Exit::MmioWrite { address, size, data: register & (u64::MAX >> unused_bits(access)) }
    }

    pub(super) fn finish_mmio(&mut self, access: &Syndrome, data: u64) {
        if !access.has(esr::WNR) {
            let unused = unused_bits(access);
            let value = if access.has(esr::SSE) {
                ((data << unused).cast_signed() >> unused).cast_unsigned()
            } else {
                (data << unused) >> unused
            };
            let value = if access.has(esr::SF) { value } else { (value as u32).into() };
            self.registers().set(access.get(esr::SRT), value);
        }
        self.registers().skip_instruction();
    }
}

/// Whether the syndrome describes the access, and it ends in the page that it starts in. The next
/// page may be RAM.
fn is_plain(access: &Syndrome, address: u64) -> bool {
    let last = address.wrapping_add(1 << access.get(esr::SAS)).wrapping_sub(1);
    access.has(esr::ISV) && last / PAGE_SIZE == address / PAGE_SIZE
}

/// How many of a register's 64 bits the access leaves out.
fn unused_bits(access: &Syndrome) -> u32 {
    u64::BITS.saturating_sub(u8::BITS << access.get(esr::SAS))
}
