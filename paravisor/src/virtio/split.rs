// SPDX-License-Identifier: GPL-2.0-only
//! A split ring of the guest's, from the device's side.

use core::sync::atomic::{Ordering, fence};

use super::chain::{BadDriver, Buffer, Chain, DESCRIPTOR_BYTES, INDIRECT, NEXT, Ticket, WRITE};
use crate::context::Context;
use crate::machine::Machine;

/// Where the index and the entries lie, in the available and in the used ring.
pub const INDEX: u64 = 2;
pub const ENTRIES: u64 = 4;
pub const AVAILABLE_ENTRY_BYTES: u64 = 2;
pub const USED_ENTRY_BYTES: u64 = 8;
const EVENT_BYTES: u64 = 2;
const AVAILABLE_NO_INTERRUPT: u16 = 1 << 0;

/// Where the three parts of a ring are.
#[derive(Clone, Copy, Default)]
pub struct Areas {
    pub descriptors: u64,
    pub driver: u64,
    pub device: u64,
}

impl Areas {
    /// Those of a legacy ring of `size` entries at `start`, whose used ring has this `alignment`.
    pub fn legacy(start: u64, size: u16, alignment: u64) -> Option<Self> {
        let size = u64::from(size);
        let driver = start.checked_add(size * DESCRIPTOR_BYTES)?;
        let end = driver.checked_add(ENTRIES + size * AVAILABLE_ENTRY_BYTES + EVENT_BYTES)?;
        Some(Self {
            descriptors: start,
            driver,
            device: end.checked_next_multiple_of(alignment)?,
        })
    }

    /// Where the device names the request for which it wants a doorbell.
    pub fn available_event(&self, size: u16) -> u64 {
        self.device + ENTRIES + u64::from(size) * USED_ENTRY_BYTES
    }

    /// Where the driver names the finished request for which it wants an interrupt.
    pub fn used_event(&self, size: u16) -> u64 {
        self.driver + ENTRIES + u64::from(size) * AVAILABLE_ENTRY_BYTES
    }
}

/// The bytes of a used ring of `size` entries.
pub fn used_ring_bytes(size: u16) -> u64 {
    ENTRIES + u64::from(size) * USED_ENTRY_BYTES + EVENT_BYTES
}

pub struct SplitRing {
    areas: Areas,
    /// A power of two.
    size: u16,
    pub has_event_index: bool,
    next_available: u16,
    next_used: u16,
}

impl SplitRing {
    pub fn new(
        context: &Context<impl Machine>,
        areas: Areas,
        size: u16,
        has_event_index: bool,
    ) -> Result<Self, BadDriver> {
        let board = &context.board;
        let entries = u64::from(size);
        let is_valid = size.is_power_of_two()
            && board.is_guests(areas.descriptors, entries * DESCRIPTOR_BYTES)
            && board.is_guests(areas.driver, ENTRIES + entries * AVAILABLE_ENTRY_BYTES)
            && board.is_guests(areas.device, used_ring_bytes(size));
        if !is_valid {
            return Err(BadDriver);
        }
        Ok(Self {
            areas,
            size,
            has_event_index,
            next_available: 0,
            next_used: 0,
        })
    }

    /// Copies the next request into `chain`, and says whether there was one.
    #[inline]
    pub fn pop(
        &mut self,
        context: &Context<impl Machine>,
        chain: &mut Chain,
    ) -> Result<bool, BadDriver> {
        let machine = &context.machine;
        let mut waiting = self.waiting(machine);
        if waiting == 0 && self.has_event_index {
            // Asks for a doorbell. The driver may have added a request without having seen that.
            machine.store16(self.areas.available_event(self.size), self.next_available);
            fence(Ordering::SeqCst);
            waiting = self.waiting(machine);
        }
        if waiting == 0 {
            return Ok(false);
        }
        if waiting > self.size {
            return Err(BadDriver);
        }
        fence(Ordering::Acquire);
        let entry = self.slot(self.next_available) * AVAILABLE_ENTRY_BYTES;
        let head = machine.load16(self.areas.driver + ENTRIES + entry);
        self.next_available = self.next_available.wrapping_add(1);
        self.read_chain(context, head, chain)?;
        Ok(true)
    }

    /// Gives a request back. The guest sees it after [`Self::publish`].
    #[inline]
    pub fn push(&mut self, machine: &impl Machine, ticket: Ticket, written: u32) {
        let entry = self.areas.device + ENTRIES + self.slot(self.next_used) * USED_ENTRY_BYTES;
        machine.store64(entry, u64::from(ticket.id) | u64::from(written) << 32);
        self.next_used = self.next_used.wrapping_add(1);
    }

    #[inline]
    pub fn publish(&mut self, machine: &impl Machine) {
        fence(Ordering::Release);
        machine.store16(self.areas.device + INDEX, self.next_used);
    }

    /// Whether a driver without an event index asks to be told of what has been published.
    #[inline]
    pub fn wants_interrupt(&self, machine: &impl Machine) -> bool {
        fence(Ordering::SeqCst);
        machine.load16(self.areas.driver) & AVAILABLE_NO_INTERRUPT == 0
    }

    fn waiting(&self, machine: &impl Machine) -> u16 {
        let index = machine.load16(self.areas.driver + INDEX);
        index.wrapping_sub(self.next_available)
    }

    fn slot(&self, index: u16) -> u64 {
        (index & (self.size - 1)).into()
    }

    fn read_chain(
        &self,
        context: &Context<impl Machine>,
        head: u16,
        chain: &mut Chain,
    ) -> Result<(), BadDriver> {
        chain.ticket.id = head;
        let mut table = self.areas.descriptors;
        let mut length = u64::from(self.size);
        let mut is_indirect = false;
        let mut index = u64::from(head);
        while index < length {
            let descriptor = table + index * DESCRIPTOR_BYTES;
            let rest = context.machine.load64(descriptor + 8);
            let flags = (rest >> 32) as u16;
            let buffer = Buffer {
                address: context.machine.load64(descriptor),
                size: rest as u32,
                is_writable: flags & WRITE != 0,
            };
            if flags & INDIRECT == 0 {
                chain.add(buffer)?;
                if flags & NEXT == 0 {
                    return Ok(());
                }
                index = rest >> 48;
            } else if is_indirect {
                break;
            } else {
                table = buffer.address;
                length = buffer.table_length(context)?;
                is_indirect = true;
                index = 0;
            }
        }
        Err(BadDriver)
    }
}
