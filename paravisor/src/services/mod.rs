// SPDX-License-Identifier: GPL-2.0-only
//! The virtio devices that service VMs provide to a signed guest.
//!
//! To the guest each is a virtio-mmio device, which the paravisor itself plays. Its requests are
//! copied to pages that are granted to that service alone, and its doorbells and its interrupt pass
//! through Rcore. So the host has no part in any of it.
//!
//! ```text
//! transport (the registers) --> device (the guest's rings) --> link (the service's, and its life)
//! ```

mod device;
mod disk;
mod interrupt;
mod link;
mod parts;
mod request;
mod room;
mod transport;

use alloc::vec::Vec;

use krustvm_format::paravisor::SERVICE_REGISTER_BYTES;
use krustvm_format::ring::LINK_BYTES;

use crate::abi::{Note, Part};
use crate::board::{Board, Region};
use crate::context::Context;
use crate::machine::{Access, Machine, Verdict};
use crate::sync::Mutex;
use device::Device;
use interrupt::Interrupt;

/// How long a guest's first look at a device waits for its service. Linux reports a stall at 21 s.
const PATIENCE_SECONDS: u64 = 15;

pub struct Services {
    devices: Vec<Mutex<Device>>,
    interrupt: Mutex<Interrupt>,
}

impl Services {
    pub fn new(board: &Board) -> Self {
        let pages = board.links().step_by(LINK_BYTES);
        let device = |(number, start)| Mutex::new(Device::new(number, start));
        Self {
            devices: pages.enumerate().map(device).collect(),
            interrupt: Mutex::new(Interrupt::new(board.service_interrupt)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.devices.is_empty()
    }

    /// Gives `None` if the region is none of the services' concern.
    #[inline]
    pub fn serve(
        &self,
        context: &Context<impl Machine>,
        region: &Region,
        access: Access,
    ) -> Option<Verdict> {
        let offset = access.address - region.span.start;
        match region.part {
            Part::Services => Some(Verdict::Done(self.access(context, offset, access))),
            Part::Distributor => {
                let mut interrupt = self.interrupt.lock();
                if let Some(listener) = interrupt.follow(offset, access, context.board.vcpus()) {
                    context.machine.listen(listener);
                }
                Some(Verdict::Pass)
            }
            _ => None,
        }
    }

    /// Gives the guest all that its services have finished, if it is this `vcpu` that listens.
    #[inline(never)]
    pub fn poll(&self, context: &Context<impl Machine>, vcpu: u64) {
        let machine = &context.machine;
        let interrupt = *self.interrupt.lock();
        if interrupt.vcpu != vcpu {
            return;
        }
        let changed = machine.take_changed_links();
        let mut is_asserted = false;
        for (number, device) in self.devices.iter().enumerate() {
            is_asserted |= with(machine, device, |device| {
                if changed >> number & 1 != 0 {
                    device.follow_link(context);
                }
                device.catch_up(context);
                device.transport.interrupt_status != 0
            });
        }
        if is_asserted && interrupt.is_enabled {
            machine.interrupt(interrupt.id, interrupt.priority);
        }
    }

    fn access(&self, context: &Context<impl Machine>, offset: u64, access: Access) -> u64 {
        let number = (offset / SERVICE_REGISTER_BYTES) as usize;
        let (device, offset) = (&self.devices[number], offset % SERVICE_REGISTER_BYTES);
        if offset == transport::DEVICE_ID && !await_service(context, device) {
            context.machine.note(Note::NoService, number as u64);
        }
        let (data, has_failed_a_request) = with(&context.machine, device, |device| {
            let before = device.transport.interrupt_status;
            let data = device.access(context, offset, access);
            (data, device.transport.interrupt_status > before)
        });
        if has_failed_a_request {
            // Only a poll raises the interrupt, and no service will ring for this request.
            context.machine.listen(self.interrupt.lock().vcpu);
        }
        data
    }
}

/// Runs `action`, and then rings if that is due. The host may hold a ring up, so the lock is free by then.
#[inline]
fn with<T>(
    machine: &impl Machine,
    device: &Mutex<Device>,
    action: impl FnOnce(&mut Device) -> T,
) -> T {
    let mut device = device.lock();
    let result = action(&mut device);
    let due = device.take_ring();
    drop(device);
    if let Some(link) = due {
        machine.ring(link);
    }
    result
}

/// Waits until the service has said what it is, and says whether it has.
#[cold]
fn await_service(context: &Context<impl Machine>, device: &Mutex<Device>) -> bool {
    let machine = &context.machine;
    let deadline = machine.seconds() + PATIENCE_SECONDS;
    loop {
        let is_known = with(machine, device, |device| {
            device.follow_link(context);
            device.catch_up(context);
            device.is_known()
        });
        if is_known || machine.seconds() >= deadline {
            return is_known;
        }
        machine.pause();
    }
}
