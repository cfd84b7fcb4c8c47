// SPDX-License-Identifier: GPL-2.0-only
//! Rcore's part of one link to a service.

use krustvm_paravisor::{LinkState, Links, Span};

use super::LINK;
use super::vm::Vm;

pub struct Link {
    pub state: LinkState,
    pub has_changed: bool,
    pub grants: u64,
    pub rings: u64,
    pub listener: u64,
    /// The id and the priority of each that has been raised.
    pub interrupts: Vec<(u64, u8)>,
    seconds: u64,
}

impl Default for Link {
    fn default() -> Self {
        Self {
            state: LinkState::Down,
            has_changed: false,
            grants: 0,
            rings: 0,
            listener: 0,
            interrupts: Vec::new(),
            seconds: 0,
        }
    }
}

impl Links for Vm {
    fn link_state(&self, link: usize) -> LinkState {
        assert_eq!(link, 0);
        self.link.borrow().state
    }

    fn grant_to_service(&self, _: usize, pages: Span) -> bool {
        assert_eq!(pages, LINK);
        let mut link = self.link.borrow_mut();
        assert_eq!(link.state, LinkState::Up);
        link.state = LinkState::Granted;
        link.grants += 1;
        true
    }

    fn revoke_from_service(&self, _: usize) {
        let mut link = self.link.borrow_mut();
        if link.state == LinkState::Granted {
            link.state = LinkState::Up;
        }
    }

    fn ring(&self, _: usize) {
        self.link.borrow_mut().rings += 1;
    }

    fn take_changed_links(&self) -> u64 {
        std::mem::take(&mut self.link.borrow_mut().has_changed).into()
    }

    fn listen(&self, vcpu: u64) {
        self.link.borrow_mut().listener = vcpu;
    }

    fn interrupt(&self, id: u64, priority: u8) {
        self.link.borrow_mut().interrupts.push((id, priority));
    }

    fn seconds(&self) -> u64 {
        self.link.borrow().seconds
    }

    fn pause(&self) {
        self.link.borrow_mut().seconds += 1;
    }
}
