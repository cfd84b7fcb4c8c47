// SPDX-License-Identifier: GPL-2.0-only
//! The virtio-mmio transports. Each is empty, or has the same device for as long as the VM runs.

use alloc::vec::Vec;

use super::device::Device;
use super::kind::Kind;
use super::registers::{Layout, Registers};
use crate::abi::Note;
use crate::context::Context;
use crate::machine::{Access, Machine, Stop, Verdict};

const VERSION: u64 = 0x04;
const DEVICE_ID: u64 = 0x08;
const LEGACY_VERSION: u64 = 1;
const MODERN_VERSION: u64 = 2;

struct Slot {
    registers: Registers,
    kind: Kind,
    device: Device,
}

/// The transports that the guest has looked at.
#[derive(Default)]
pub struct Slots {
    occupied: Vec<Slot>,
    /// The addresses of those that are empty, or whose device is hidden.
    empty: Vec<u64>,
}

impl Slots {
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.occupied.iter().map(|slot| &slot.device)
    }

    /// Serves an access to the transport at `base` that changes no set-up.
    #[inline]
    pub fn serve(
        &self,
        context: &Context<impl Machine>,
        base: u64,
        access: Access,
    ) -> Result<Option<Verdict>, Stop> {
        match self.position(base) {
            Some(index) if access.address - base >= DEVICE_ID + 4 => {
                let slot = &self.occupied[index];
                slot.device.serve(context, slot.registers, access)
            }
            _ => Ok(None),
        }
    }

    /// Serves any access to it.
    pub fn configure(
        &mut self,
        context: &Context<impl Machine>,
        base: u64,
        access: Access,
    ) -> Result<Verdict, Stop> {
        if self.position(base).is_none() && !self.empty.contains(&base) {
            self.discover(context, base);
        }
        let slot = self.position(base).map(|index| &mut self.occupied[index]);
        let register = (access.address - base) & !3;
        Ok(match (slot, register) {
            (_, 0) if access.data.is_none() && access.size <= 4 => Verdict::Pass,
            (Some(slot), VERSION) if slot.registers.layout == Layout::LegacyMmio => {
                Verdict::Done(LEGACY_VERSION)
            }
            (_, VERSION) => Verdict::Done(MODERN_VERSION),
            (Some(slot), DEVICE_ID) => Verdict::Done(slot.kind as u64),
            (Some(slot), 1..) => slot.device.configure(context, slot.registers, access)?,
            _ => Verdict::Done(0),
        })
    }

    fn position(&self, base: u64) -> Option<usize> {
        self.occupied
            .iter()
            .position(|slot| slot.registers.base == base)
    }

    fn discover(&mut self, context: &Context<impl Machine>, base: u64) {
        let machine = &context.machine;
        let number = machine.read_register(base + DEVICE_ID, 4);
        let Some(kind) = Kind::from_number(number) else {
            if number != 0 {
                machine.note(Note::HiddenMmio, base << 16 | number & 0xffff);
            }
            self.empty.push(base);
            return;
        };
        if context.board.hides(kind) {
            machine.note(Note::HostsIo, 0);
            self.empty.push(base);
            return;
        }
        let layout = match machine.read_register(base + VERSION, 4) {
            LEGACY_VERSION => Layout::LegacyMmio,
            _ => Layout::Mmio,
        };
        self.occupied.push(Slot {
            registers: Registers { base, layout },
            kind,
            device: Device::new(kind, 0),
        });
    }
}
