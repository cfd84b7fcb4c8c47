// SPDX-License-Identifier: GPL-2.0-only
//! The one interrupt that all services share.
//!
//! Rcore delivers it, and the host's distributor never does. So the paravisor notes what the guest
//! tells that distributor about it.

use crate::machine::Access;

const SET_ENABLE: u64 = 0x100;
const CLEAR_ENABLE: u64 = 0x180;
const PRIORITY: u64 = 0x400;
const ROUTER: u64 = 0x6000;

#[derive(Clone, Copy)]
pub struct Interrupt {
    pub id: u64,
    pub is_enabled: bool,
    pub priority: u8,
    /// The id of the vCPU to which it is routed.
    pub vcpu: u64,
}

impl Interrupt {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            is_enabled: false,
            priority: 0,
            vcpu: 0,
        }
    }

    /// Follows an access at `offset` of the distributor. Gives the vCPU that must now look for news.
    pub fn follow(&mut self, offset: u64, access: Access, vcpus: u64) -> Option<u64> {
        let data = access.data?;
        let byte = |at: u64| {
            let index = at.checked_sub(offset).filter(|&index| index < access.size);
            index.map(|index| (data >> (8 * index)) as u8)
        };
        let has_bit = |registers| {
            byte(registers + self.id / 8).is_some_and(|bits| bits >> (self.id % 8) & 1 != 0)
        };
        if let Some(priority) = byte(PRIORITY + self.id) {
            self.priority = priority;
        } else if has_bit(CLEAR_ENABLE) {
            self.is_enabled = false;
        } else if has_bit(SET_ENABLE) {
            self.is_enabled = true;
            return Some(self.vcpu);
        } else if offset == ROUTER + 8 * self.id {
            // Rcore puts 16 vCPUs in each cluster.
            let vcpu = (data >> 8 & 0xff) * 16 + (data & 0xf);
            self.vcpu = if vcpu < vcpus { vcpu } else { 0 };
            return Some(self.vcpu);
        }
        None
    }
}
