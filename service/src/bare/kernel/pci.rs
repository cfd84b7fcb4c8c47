// SPDX-License-Identifier: GPL-2.0-only
//! The service's own PCI function.
//!
//! The host plays its configuration space and routes its interrupt. All that the service believes
//! comes from Rcore, by the function's tag.

use super::mmio::Registers;
use super::rcore;
use super::tree::Machine;

const SLOTS: u64 = 32;
const SLOT_BYTES: u64 = 0x8000;
const BARS: usize = 6;

const ID: u64 = 0x00;
const COMMAND: u64 = 0x04;
const CLASS: u64 = 0x08;
const BAR_0: u64 = 0x10;
const TAG: u64 = 0x28;
const CAPABILITIES: u64 = 0x34;

const COMMAND_MEMORY_AND_DMA: u32 = 0b110;
const BAR_WIDE: u32 = 1 << 2;
const BAR_FLAGS: u32 = 0xf;
const MSI_X: u8 = 0x11;
const MSI_X_ENABLE: u32 = 1 << 31;

pub struct Function {
    tag: u32,
    /// Its place on the bus, by which the ITS knows it too.
    pub requester: u64,
    /// Its configuration space, as the host plays it.
    hosts: Registers,
    /// Each one's address and bytes.
    bars: [Option<(u64, u64)>; BARS],
}

impl Function {
    /// Finds it on the first bus, maps its BARs, and lets it do DMA.
    pub fn find(machine: &Machine) -> Self {
        let in_slot = |slot: u64| {
            // SAFETY: the bus has that many slots.
            let hosts = unsafe { Registers::at(machine.bus.address() + slot * SLOT_BYTES) };
            let tag = hosts.read(TAG);
            rcore::device_config(tag, ID).map(|_| Self {
                tag,
                requester: slot << 3,
                hosts,
                bars: [None; _],
            })
        };
        let Some(mut function) = (0..SLOTS).find_map(in_slot) else {
            fail!("it has no device of its own on its first PCI bus");
        };
        function.map_bars(machine);
        function.hosts.write(COMMAND, COMMAND_MEMORY_AND_DMA);
        rcore::start_dma(function.tag);
        function
    }

    /// Its class, subclass and programming interface.
    pub fn class(&self) -> u32 {
        self.read(CLASS) >> 8
    }

    /// The registers in its first BAR, of which the caller uses so many `bytes`.
    pub fn registers(&self, bytes: u64) -> Registers {
        self.in_bar(0, 0, bytes)
    }

    /// Has its first vector of MSI-X write 0 to `address`. Rcore puts the real address there.
    pub fn enable_interrupt(&self, address: u64) {
        let next = |word: u32| Some(u64::from(word & 0xfc)).filter(|&at| at != 0);
        let first = next(self.read(CAPABILITIES));
        let all = core::iter::successors(first, |&at| next(self.read(at) >> 8));
        let Some(capability) = all.take(48).find(|&at| self.read(at) as u8 == MSI_X) else {
            fail!("its device has no MSI-X");
        };
        let place = self.read(capability + 4);
        let entry = self.in_bar(place as usize & 7, u64::from(place & !7), 16);
        self.hosts.write(capability, MSI_X_ENABLE);
        entry.write_wide(0, address);
        // The data, and then no mask.
        entry.write_wide(8, 0);
    }

    fn in_bar(&self, number: usize, offset: u64, bytes: u64) -> Registers {
        match self.bars.get(number) {
            // SAFETY: Rcore has mapped the BAR there, and would not have in RAM.
            Some(&Some((address, size))) if offset + bytes <= size => unsafe {
                Registers::at(address + offset)
            },
            _ => fail!("its device lacks the registers that its driver needs"),
        }
    }

    /// A function that the host has taken away reads as all ones.
    fn read(&self, offset: u64) -> u32 {
        rcore::device_config(self.tag, offset).unwrap_or(u32::MAX)
    }

    fn map_bars(&mut self, machine: &Machine) {
        let (mut free, mut number) = (machine.window.start, 0);
        while number < BARS {
            let offset = BAR_0 + 4 * number as u64;
            // Rcore gives each one's size, as if all ones had been written. None exceeds 1 GiB.
            let mask = self.read(offset);
            let bytes = u64::from((mask & !BAR_FLAGS).wrapping_neg());
            if bytes != 0 {
                let address = free.next_multiple_of(bytes);
                free = address + bytes;
                let fits = free <= machine.window.end;
                if !fits || !rcore::map_bar(self.tag, number as u64, address, bytes) {
                    fail!("there is no room for its device's registers");
                }
                let on_bus = address - machine.window.start + machine.window_on_bus;
                self.hosts.write(offset, on_bus as u32);
                self.bars[number] = Some((address, bytes));
            }
            number += if mask & BAR_WIDE != 0 { 2 } else { 1 };
        }
    }
}
