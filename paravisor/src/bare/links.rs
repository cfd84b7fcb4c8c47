// SPDX-License-Identifier: GPL-2.0-only
//! The real VM's links. docs/reference/guest-interface.md describes the calls.

use core::arch::asm;

use aarch64_cpu::registers::{CNTFRQ_EL0, CNTVCT_EL0, Readable};
use krustvm_paravisor::{LinkState, Links, Span, abi};

use crate::calls::call;
use crate::vm::Vm;

impl Links for Vm {
    fn link_state(&self, link: usize) -> LinkState {
        match call(abi::GUEST_LINK_STATE, [link as u64, 0, 0]) {
            [0, _, abi::LINK_UP] => LinkState::Up,
            [0, _, abi::LINK_GRANTED | abi::LINK_ACCEPTED] => LinkState::Granted,
            _ => LinkState::Down,
        }
    }

    fn grant_to_service(&self, link: usize, pages: Span) -> bool {
        let size = pages.end - pages.start;
        self.check(pages.start, size);
        let [status, ..] = call(abi::GUEST_LINK_GRANT, [link as u64, pages.start, size]);
        status == 0
    }

    fn revoke_from_service(&self, link: usize) {
        call(abi::GUEST_LINK_REVOKE, [link as u64, 0, 0]);
    }

    // Rcore releases this CPU's stores as it sets the news.
    fn ring(&self, link: usize) {
        call(abi::GUEST_LINK_RING, [link as u64, 0, 0]);
    }

    fn take_changed_links(&self) -> u64 {
        let changed;
        // SAFETY: the call changes only x0 to x3.
        unsafe {
            asm!("hvc #0", inout("x0") abi::GUEST_LINK_EVENTS => _, out("x1") _, out("x2") _,
                 out("x3") changed, options(nostack));
        }
        changed
    }

    fn listen(&self, vcpu: u64) {
        call(abi::GUEST_LINK_LISTEN, [vcpu, 0, 0]);
    }

    fn interrupt(&self, id: u64, priority: u8) {
        call(abi::GUEST_LINK_INTERRUPT, [id, priority.into(), 0]);
    }

    fn seconds(&self) -> u64 {
        CNTVCT_EL0.get() / CNTFRQ_EL0.get()
    }

    fn pause(&self) {
        aarch64_cpu::asm::wfe();
    }
}
