// SPDX-License-Identifier: GPL-2.0-only
//! The registers of a virtio-mmio device, by version 1.2 of the specification.

use super::link::Description;
use crate::machine::Access;
use crate::virtio::{Areas, INDIRECT_DESC, Kind, VERSION_1};

const MAGIC: u64 = 0x00;
const VERSION: u64 = 0x04;
pub const DEVICE_ID: u64 = 0x08;
const VENDOR_ID: u64 = 0x0c;
const DEVICE_FEATURES: u64 = 0x10;
const DEVICE_FEATURES_SELECT: u64 = 0x14;
const DRIVER_FEATURES: u64 = 0x20;
const DRIVER_FEATURES_SELECT: u64 = 0x24;
const QUEUE_SELECT: u64 = 0x30;
const QUEUE_SIZE_MAX: u64 = 0x34;
const QUEUE_SIZE: u64 = 0x38;
const QUEUE_READY: u64 = 0x44;
const DOORBELL: u64 = 0x50;
const INTERRUPT_STATUS: u64 = 0x60;
const INTERRUPT_ACK: u64 = 0x64;
const STATUS: u64 = 0x70;
const DESCRIPTORS: u64 = 0x80;
const DRIVER_AREA: u64 = 0x90;
const DEVICE_AREA: u64 = 0xa0;
const SHARED_MEMORY: core::ops::Range<u64> = 0xb0..0xc0;
const CONFIG: u64 = 0x100;

const STATUS_DRIVER_OK: u64 = 1 << 2;
pub const INTERRUPT_USED_BUFFER: u64 = 1 << 0;
/// Of a disk, and of a network card.
pub const QUEUES: usize = 2;
pub const MOST_ENTRIES: u16 = 256;
/// With no more, a card's whole receive queue fits in the link, though each buffer be a page.
const MOST_RECEIVE_ENTRIES: u16 = 128;

/// What the guest has said of a queue.
#[derive(Clone, Copy, Default)]
pub struct Setup {
    pub size: u16,
    pub areas: Areas,
    is_ready: bool,
}

/// What a store asks of the device.
pub enum Order {
    Reset,
    /// The driver has taken these of the first 32 features.
    Accept(u32),
    Start(usize, Setup),
    Stop(usize),
    /// Some queue may have requests.
    Look,
}

#[derive(Default)]
pub struct Transport {
    pub interrupt_status: u64,
    status: u64,
    features_select: u64,
    driver_features_select: u64,
    queue_select: usize,
    setups: [Setup; QUEUES],
}

impl Transport {
    pub fn is_driven(&self) -> bool {
        self.status & STATUS_DRIVER_OK != 0
    }

    /// Without a `device`, the slot is empty.
    #[inline]
    pub fn read(&self, device: Option<&Description>, offset: u64, size: u64) -> u64 {
        let setup = self.setups.get(self.queue_select);
        match (offset, device) {
            (INTERRUPT_STATUS, _) => self.interrupt_status,
            (MAGIC, _) => u32::from_le_bytes(*b"virt").into(),
            (VERSION, _) => 2,
            (VENDOR_ID, _) => u32::from_le_bytes(*b"KVMs").into(),
            (STATUS, _) => self.status,
            (QUEUE_READY, _) => setup.is_some_and(|setup| setup.is_ready).into(),
            (DEVICE_ID, Some(device)) => device.kind as u64,
            (DEVICE_FEATURES, Some(device)) if self.features_select < 2 => {
                let all = u64::from(device.features) | INDIRECT_DESC | VERSION_1;
                all >> (32 * self.features_select) & u64::from(u32::MAX)
            }
            (QUEUE_SIZE_MAX, Some(device)) if receives_frames(device.kind, self.queue_select) => {
                MOST_RECEIVE_ENTRIES.into()
            }
            (QUEUE_SIZE_MAX, Some(_)) if setup.is_some() => MOST_ENTRIES.into(),
            (CONFIG.., Some(device)) => {
                let bytes = device.config.iter().skip((offset - CONFIG) as usize);
                let highest_first = bytes.take(size as usize).rev();
                highest_first.fold(0, |value, &byte| value << 8 | u64::from(byte))
            }
            // This length means that there is none.
            _ if SHARED_MEMORY.contains(&offset) => u32::MAX.into(),
            _ => 0,
        }
    }

    #[inline]
    pub fn write(&mut self, offset: u64, access: Access) -> Option<Order> {
        let value = u64::from(access.data? as u32);
        match offset {
            DOORBELL => return Some(Order::Look),
            INTERRUPT_ACK => self.interrupt_status &= !value,
            STATUS if value == 0 => {
                *self = Self::default();
                return Some(Order::Reset);
            }
            STATUS => {
                self.status = value;
                return Some(Order::Look);
            }
            DEVICE_FEATURES_SELECT => self.features_select = value,
            DRIVER_FEATURES_SELECT => self.driver_features_select = value,
            DRIVER_FEATURES if self.driver_features_select == 0 => {
                return Some(Order::Accept(value as u32));
            }
            QUEUE_SELECT => self.queue_select = value as usize,
            _ => return self.set_up_queue(offset, access),
        }
        None
    }

    fn set_up_queue(&mut self, offset: u64, access: Access) -> Option<Order> {
        let (index, value) = (self.queue_select, access.data?);
        let setup = self.setups.get_mut(index)?;
        let areas = &mut setup.areas;
        match (offset, offset & !4) {
            (QUEUE_SIZE, _) => setup.size = value.min(MOST_ENTRIES.into()) as u16,
            (QUEUE_READY, _) if setup.is_ready != (value != 0) => {
                setup.is_ready = value != 0;
                return Some(match value {
                    0 => Order::Stop(index),
                    _ => Order::Start(index, *setup),
                });
            }
            (_, DESCRIPTORS) => areas.descriptors = access.applied_to(areas.descriptors),
            (_, DRIVER_AREA) => areas.driver = access.applied_to(areas.driver),
            (_, DEVICE_AREA) => areas.device = access.applied_to(areas.device),
            _ => {}
        }
        None
    }
}

/// Whether the `queue` with this index holds its buffers until a frame comes, which may be never.
pub fn receives_frames(kind: Kind, queue: usize) -> bool {
    kind == Kind::Network && queue == 0
}
