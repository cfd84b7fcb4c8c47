// SPDX-License-Identifier: GPL-2.0-only
//! The sealed console: a PL011 for the guest, whose output only the image's signer can read.
//!
//! It lies where the host's UART does, so the guest cannot reach that one at all. The host's gets
//! one fixed line, and after that only records. Nothing that the host answers reaches the guest, so
//! the host can type nothing, and send no break.
//!
//! To the guest, this UART has always sent everything and never received anything. A driver
//! therefore needs no interrupt from it.

mod host_uart;
mod pl011;
mod records;

use crate::board::ConsoleKeys;
use crate::machine::{Access, Machine};
use host_uart::HostUart;
use records::Records;

const NOTICE: &[u8] = b"krustvm: this guest's console is sealed, and takes no input; \
    its owner can read a copy with `krustvm image log FILE --key KEY`\r\n";

pub struct Console {
    uart: HostUart,
    records: Records,
    /// The registers that choose speeds and modes. They only read back.
    settings: [u16; SETTINGS],
}

const SETTINGS: usize = (pl011::INTERRUPT_MASK - pl011::FIRST_SETTING) as usize / 4 + 1;

impl Console {
    /// `base` is the address of both UARTs.
    pub fn new(machine: &impl Machine, base: u64, keys: &ConsoleKeys) -> Self {
        let uart = HostUart::start(machine, base);
        uart.send(machine, NOTICE);
        Self {
            uart,
            records: Records::new(keys),
            settings: [0; SETTINGS],
        }
    }

    /// Gives what a load has read.
    #[inline(never)]
    pub fn access(&mut self, machine: &impl Machine, offset: u64, access: Access) -> u64 {
        match (offset, access.data) {
            (pl011::DATA, Some(data)) => {
                if let Some(line) = self.records.push(data as u8) {
                    self.uart.send(machine, &line);
                }
                0
            }
            (pl011::FLAGS, None) => pl011::SEND_EMPTY | pl011::RECEIVE_EMPTY | pl011::PEER_READY,
            (pl011::FIRST_SETTING..=pl011::INTERRUPT_MASK, data) => {
                let setting = &mut self.settings[(offset - pl011::FIRST_SETTING) as usize / 4];
                *setting = data.map_or(*setting, |data| data as u16);
                u64::from(*setting)
            }
            (pl011::FIRST_ID..pl011::END, None) => {
                pl011::IDS[(offset - pl011::FIRST_ID) as usize / 4].into()
            }
            _ => 0,
        }
    }
}
