// SPDX-License-Identifier: GPL-2.0-only
//! A guest's stage 2 aborts.
//!
//! Inside RAM, the host learns the page and nothing else. Only a plain load or store outside RAM
//! becomes MMIO, so the host can never supply an instruction, a page table or a word of RAM. No
//! syndrome shows an unaligned access that began in RAM, so a guest maps all else as Device memory.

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
        let size = access.access_size();
        if !access.has(esr::WNR) {
            return Exit::MmioRead { address, size };
        }
        Exit::MmioWrite { address, size, data: self.registers().stored(access) }
    }
}

/// Whether the syndrome describes the access, and it ends in the page that it starts in. The next
/// page may be RAM.
fn is_plain(access: &Syndrome, address: u64) -> bool {
    let last = address.wrapping_add(access.access_size()).wrapping_sub(1);
    access.has(esr::ISV) && last / PAGE_SIZE == address / PAGE_SIZE
}
