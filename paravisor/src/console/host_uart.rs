// SPDX-License-Identifier: GPL-2.0-only
//! Drives the host's PL011, only to send.

use super::pl011;
use crate::machine::Machine;

pub struct HostUart {
    base: u64,
}

impl HostUart {
    pub fn start(machine: &impl Machine, base: u64) -> Self {
        machine.write_register(base + pl011::LINE_CONTROL, 4, pl011::EIGHT_BITS_WITH_FIFO);
        machine.write_register(base + pl011::CONTROL, 4, pl011::ON_AND_SENDING);
        Self { base }
    }

    /// Each access is an exit, so this asks for room only once for each FIFO's worth. A host that
    /// never has room stalls the vCPU, as it can anyway.
    pub fn send(&self, machine: &impl Machine, bytes: &[u8]) {
        for burst in bytes.chunks(pl011::FIFO_BYTES) {
            while machine.read_register(self.base + pl011::FLAGS, 4) & pl011::SEND_EMPTY == 0 {}
            for &byte in burst {
                machine.write_register(self.base + pl011::DATA, 4, byte.into());
            }
        }
    }
}
