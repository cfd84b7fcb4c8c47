// SPDX-License-Identifier: GPL-2.0-only
//! An Intel 82576, with one ring each way. Rcore has just reset it, so it verifies checksums.

use crate::bare::kernel::memory::{Buffer, Memory, order_device_reads};
use crate::bare::kernel::mmio::Registers;
use crate::bare::kernel::pci::Function;
use crate::bare::kernel::time;

const CTRL: u64 = 0x0000;
const STATUS: u64 = 0x0008;
const MDIC: u64 = 0x0020;
const RCTL: u64 = 0x0100;
const TCTL: u64 = 0x0400;
const GPIE: u64 = 0x1514;
const EIMS: u64 = 0x1524;
const EIMC: u64 = 0x1528;
const EICR: u64 = 0x1580;
const IVAR: u64 = 0x1700;
const RECEIVE_RING: u64 = 0xc000;
const SEND_RING: u64 = 0xe000;
const REGISTER_BYTES: u64 = 0x1_0000;

// Within the registers of either ring.
const BASE: u64 = 0x00;
const LENGTH: u64 = 0x08;
const SRRCTL: u64 = 0x0c;
const TAIL: u64 = 0x18;
const CONTROL: u64 = 0x28;
const CONTROL_ENABLE: u32 = 1 << 25;

const CTRL_LINK_UP: u32 = 1 << 6;
const STATUS_LINK_UP: u32 = 1 << 1;
/// The control register of the card's own PHY.
const MDIC_PHY_CONTROL: u32 = 1 << 21;
const MDIC_WRITE: u32 = 1 << 26;
const MDIC_READ: u32 = 1 << 27;
const MDIC_READY: u32 = 1 << 28;
/// It negotiates the link, and starts that now.
const PHY_NEGOTIATE: u32 = 1 << 12 | 1 << 9;
const PHY_POWER_DOWN: u32 = 1 << 11;
/// Every frame, whoever it is for, and without its checksum.
const RCTL_ALL: u32 = 1 << 1 | 1 << 3 | 1 << 4 | 1 << 15 | 1 << 26;
/// Short frames are padded.
const TCTL_ENABLE: u32 = 1 << 1 | 1 << 3;
/// One buffer of 2 KiB for each frame, and a frame that finds none is dropped.
const SRRCTL_ONE_BUFFER: u32 = 2 | 1 << 25 | 1 << 31;
const GPIE_MSI_X: u32 = 1 << 0 | 1 << 4 | 1 << 31;
/// Receive queue 0 raises vector 0.
const IVAR_RECEIVE: u32 = 0x80;
const VECTOR: u32 = 1 << 0;

// The second word of a descriptor.
const RECEIVED_DONE: u64 = 1 << 0;
const RECEIVED_LAST: u64 = 1 << 1;
const RECEIVED_IGNORE_CHECKSUMS: u64 = 1 << 2;
/// It has verified a UDP or a TCP checksum.
const RECEIVED_CHECKED: u64 = 1 << 4 | 1 << 5;
/// That or the IP header's is wrong.
const RECEIVED_WRONG_CHECKSUM: u64 = 1 << 29 | 1 << 30;
const RECEIVED_DAMAGED: u64 = 1 << 31;
/// An advanced descriptor of a whole frame, which gets a checksum and whose end is reported.
const SEND: u64 = 3 << 20 | 1 << 24 | 1 << 25 | 1 << 27 | 1 << 29;
const SENT: u64 = 1 << 32;

const LEAST_FRAME_BYTES: usize = 60;
const ENTRIES: usize = 256;
const BUFFER_BYTES: usize = 2048;

struct Ring {
    /// The offset of its registers.
    registers: u64,
    descriptors: Buffer,
    buffers: Buffer,
    /// The oldest entry that the card has, and the first that it has not.
    head: usize,
    tail: usize,
    announced_tail: usize,
}

impl Ring {
    fn start(card: Registers, memory: &mut Memory, registers: u64) -> Self {
        let bytes = ENTRIES * size_of::<[u64; 2]>();
        let descriptors = memory.take(bytes);
        card.write(registers + CONTROL, 0);
        card.write_wide(registers + BASE, descriptors.address());
        card.write(registers + LENGTH, bytes as u32);
        card.write(registers + CONTROL, CONTROL_ENABLE);
        if !time::wait_for(1, || card.read(registers + CONTROL) & CONTROL_ENABLE != 0) {
            fail!("its card does not start");
        }
        Self {
            registers,
            descriptors,
            buffers: memory.take(ENTRIES * BUFFER_BYTES),
            head: 0,
            tail: 0,
            announced_tail: 0,
        }
    }

    fn buffer(&self, entry: usize) -> Buffer {
        self.buffers.part(entry * BUFFER_BYTES, BUFFER_BYTES)
    }

    fn is_full(&self) -> bool {
        (self.tail + 1) % ENTRIES == self.head
    }

    /// The second word of the oldest entry, if the card has any.
    fn status(&self) -> Option<u64> {
        (self.head != self.tail).then(|| self.descriptors.get(2 * self.head + 1))
    }

    fn push(&mut self, command: u64) {
        self.descriptors
            .set(self.tail, [self.buffer(self.tail).address(), command]);
        self.tail = (self.tail + 1) % ENTRIES;
    }

    fn pop(&mut self) {
        self.head = (self.head + 1) % ENTRIES;
    }

    fn announce(&mut self, card: Registers) {
        if self.announced_tail != self.tail {
            self.announced_tail = self.tail;
            card.write(self.registers + TAIL, self.tail as u32);
        }
    }
}

pub struct Card {
    registers: Registers,
    receiving: Ring,
    sending: Ring,
}

impl Card {
    pub fn start(device: &Function, memory: &mut Memory) -> Self {
        let registers = device.registers(REGISTER_BYTES);
        registers.write(CTRL, registers.read(CTRL) | CTRL_LINK_UP);
        if registers.read(STATUS) & STATUS_LINK_UP == 0 {
            start_phy(registers);
        }
        registers.write(GPIE, GPIE_MSI_X);
        registers.write(IVAR, IVAR_RECEIVE);
        registers.write(RECEIVE_RING + SRRCTL, SRRCTL_ONE_BUFFER);
        let mut card = Self {
            registers,
            receiving: Ring::start(registers, memory, RECEIVE_RING),
            sending: Ring::start(registers, memory, SEND_RING),
        };
        while !card.receiving.is_full() {
            card.receiving.push(0);
        }
        registers.write(RCTL, RCTL_ALL);
        registers.write(TCTL, registers.read(TCTL) | TCTL_ENABLE);
        // A card may ignore a tail that is written before it is enabled.
        card.announce();
        card
    }

    pub fn has_link(&self) -> bool {
        self.registers.read(STATUS) & STATUS_LINK_UP != 0
    }

    /// The buffer of the next frame to send, and whether the ring has room for that frame.
    #[inline]
    pub fn next_to_send(&mut self) -> (Buffer, bool) {
        let ring = &mut self.sending;
        while ring.is_full() && ring.status().is_some_and(|status| status & SENT != 0) {
            ring.pop();
        }
        (ring.buffer(ring.tail), !ring.is_full())
    }

    /// Sends so many `bytes` of that buffer, after [`Self::announce`].
    #[inline]
    pub fn send(&mut self, bytes: usize) {
        // The card's own padding does not take the shortest frames.
        let buffer = self.sending.buffer(self.sending.tail);
        (bytes..LEAST_FRAME_BYTES).for_each(|index| buffer.set(index, 0_u8));
        let bytes = bytes.max(LEAST_FRAME_BYTES) as u64;
        self.sending.push(SEND | bytes | bytes << 46);
    }

    pub fn has_received(&self) -> bool {
        let status = self.receiving.status();
        status.is_some_and(|status| status & RECEIVED_DONE != 0)
    }

    /// Has `take` look at the next frame, unless that is damaged, and tells it whether the frame's
    /// checksum is known to be right. Says whether there was one.
    #[inline]
    pub fn receive(&mut self, take: impl FnOnce(Buffer, bool)) -> bool {
        let ring = &mut self.receiving;
        let Some(status) = ring.status().filter(|status| status & RECEIVED_DONE != 0) else {
            return false;
        };
        order_device_reads();
        let bytes = usize::from((status >> 32) as u16);
        if status & (RECEIVED_LAST | RECEIVED_DAMAGED) == RECEIVED_LAST && bytes <= BUFFER_BYTES {
            let is_checked = status & RECEIVED_CHECKED != 0
                && status & (RECEIVED_IGNORE_CHECKSUMS | RECEIVED_WRONG_CHECKSUM) == 0;
            take(ring.buffer(ring.head).part(0, bytes), is_checked);
        }
        ring.pop();
        ring.push(0);
        true
    }

    #[inline]
    pub fn announce(&mut self) {
        self.sending.announce(self.registers);
        self.receiving.announce(self.registers);
    }

    /// Whether a frame that arrives from now on raises the interrupt.
    pub fn set_interrupt(&self, is_on: bool) {
        self.registers.write(EICR, VECTOR);
        self.registers
            .write(if is_on { EIMS } else { EIMC }, VECTOR);
        // The writes have arrived when this has.
        self.registers.read(STATUS);
    }
}

/// The host's driver may have left it off, or have had it stop negotiating.
fn start_phy(registers: Registers) {
    let access = |command| {
        registers.write(MDIC, MDIC_PHY_CONTROL | command);
        time::wait_for(1, || registers.read(MDIC) & MDIC_READY != 0);
        registers.read(MDIC) & 0xffff
    };
    let control = access(MDIC_READ);
    access(MDIC_WRITE | (control & !PHY_POWER_DOWN) | PHY_NEGOTIATE);
}
