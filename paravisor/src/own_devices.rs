// SPDX-License-Identifier: GPL-2.0-only
//! The devices that the paravisor itself is, in a signed guest.
//!
//! The guest trusts them with its secrets. So no access to one is ever passed to the host, and a
//! paravisor that has any goes on serving them after it has retired.

use crate::abi::Part;
use crate::board::{Board, Region};
use crate::console::Console;
use crate::machine::{Access, Machine};
use crate::mailbox::Mailbox;
use crate::sync::Mutex;

pub struct OwnDevices {
    mailbox: Option<Mutex<Mailbox>>,
    console: Option<Mutex<Console>>,
}

impl OwnDevices {
    pub fn new(machine: &impl Machine, board: &Board) -> Self {
        let first = |part| board.regions_of(part).next();
        let console = |uart: &Region| Console::new(machine, uart.span.start, &board.console_keys);
        Self {
            mailbox: first(Part::Mailbox).map(|_| Mutex::new(Mailbox::new())),
            console: first(Part::Console).map(console).map(Mutex::new),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.mailbox.is_none() && self.console.is_none()
    }

    /// Gives what a load has read, or `None` if the region is not one of these devices.
    #[inline]
    pub fn serve(&self, machine: &impl Machine, region: &Region, access: Access) -> Option<u64> {
        const MADE: &str = "each region has its device";
        let offset = access.address - region.span.start;
        match region.part {
            Part::Mailbox => {
                let mailbox = self.mailbox.as_ref().expect(MADE);
                Some(mailbox.lock().access(machine, offset, access))
            }
            Part::Console => {
                let console = self.console.as_ref().expect(MADE);
                Some(console.lock().access(machine, offset, access))
            }
            _ => None,
        }
    }
}
