// SPDX-License-Identifier: GPL-2.0-only
//! All that a function says of itself: its identity, its ranges, and what lies where in those.
//!
//! Each word of that is read from the host once, checked, and frozen for the guest. A function is
//! hidden unless every block of registers lies within a BAR and apart from the others. So no table
//! can lead a driver into RAM, and no write can mean one thing to the guest and another to the
//! paravisor.

use alloc::vec::Vec;

use super::bars::Bars;
use super::config::{self, Bits, Config, Frozen};
use super::identity::{Identity, Role};
use super::owned;
use crate::abi::{self, Note};
use crate::context::Context;
use crate::machine::{Machine, Span, overlap};
use crate::virtio::registers::Layout;

const BRIDGE_BARS: usize = 2;
const DEVICE_BARS: usize = 6;
const MULTI_FUNCTION: u8 = 1 << 7;
const MAX_CAPABILITIES: usize = (config::BYTES - config::HEADER_END) / 4;

const POWER_MANAGEMENT: u8 = 0x01;
const VENDOR_SPECIFIC: u8 = 0x09;
const EXPRESS: u8 = 0x10;
const MSI_X: u8 = 0x11;
const ADVANCED_FEATURES: u8 = 0x13;
/// This would give the function addresses that the guest has not chosen.
const ENHANCED_ALLOCATION: u8 = 0x14;

// Where in their capabilities these bits lie.
const EXPRESS_RESET: Bits = Bits::new(9, 1 << 7);
const ADVANCED_FEATURES_RESET: Bits = Bits::new(4, 1 << 0);
const POWER_D3_HOT: Bits = Bits::new(4, 0b11);
const POWER_NO_SOFT_RESET: Bits = Bits::new(4, 1 << 3);
const POWER_RESERVED: Bits = Bits::new(4, 1 << 2);
const MSI_X_ENABLE: Bits = Bits::new(3, 1 << 7);

const MSI_X_TABLE_SIZE: u64 = 0x7ff;
const MSI_X_BAR: u64 = 0x7;
const MSI_X_ENTRY_BYTES: u64 = 16;

// The types of virtio's capabilities.
const VIRTIO_COMMON: u64 = 1;
const VIRTIO_NOTIFY: u64 = 2;
const VIRTIO_ISR: u64 = 3;
const VIRTIO_DEVICE: u64 = 4;
const VIRTIO_PCI_CFG: u64 = 5;
const VIRTIO_SHARED_MEMORY: u64 = 8;
/// A driver ignores a type that is reserved.
const VIRTIO_RESERVED: u64 = 0xff;
const VIRTIO_PCI_CFG_DATA: usize = 16;
/// The registers that every driver uses, whatever length the capability gives.
const VIRTIO_COMMON_BYTES: u64 = 0x38;
const VIRTIO_LEGACY_BYTES: u64 = 0x14;
const DOORBELL_BYTES: u64 = 2;

/// A block of registers within a BAR.
#[derive(Clone, PartialEq, Eq)]
pub struct Block {
    pub bar: usize,
    pub span: Span,
    /// If the paravisor follows any of them.
    pub layout: Option<Layout>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Shape {
    pub role: Role,
    pub frozen: Frozen,
    pub bars: Bars,
    pub blocks: Vec<Block>,
    /// The highest offset that a queue's doorbell may have.
    pub last_doorbell: u64,
    /// A write that sets any one of these resets the function.
    pub resets: Vec<Bits>,
    pub msi_x_enable: Option<Bits>,
}

/// Reads each word from the host at most once, and freezes what the caller asks for.
struct Reader<'a, M> {
    machine: &'a M,
    config: Config,
    /// If the VM owns the function. Rcore is then asked in the host's place.
    tag: Option<u32>,
    frozen: Frozen,
}

impl<M: Machine> Reader<'_, M> {
    fn read(&self, offset: usize) -> u32 {
        match self.tag {
            Some(tag) => owned::read(self.machine, self.config, tag, offset),
            None => self.config.read(self.machine, offset),
        }
    }

    /// Gives those `bits` of the word at `offset`, which is a multiple of 4.
    fn freeze(&mut self, offset: usize, bits: u64) -> Result<u64, Note> {
        if offset >= config::BYTES {
            return Err(Note::MalformedPci);
        }
        let value = self.read(offset);
        self.frozen.add(offset, bits, value.into());
        Ok(self.frozen.values(offset) & bits)
    }

    fn freeze_word(&mut self, offset: usize) -> Result<u64, Note> {
        self.freeze(offset, u32::MAX.into())
    }
}

impl Shape {
    /// Reads the function that has this `id`. An error is the note that says why it must be hidden.
    pub fn read(context: &Context<impl Machine>, config: Config, id: u32) -> Result<Self, Note> {
        let machine = &context.machine;
        let mut reader = Reader {
            machine,
            config,
            tag: owned::tag_at(machine, config),
            frozen: Frozen::NOTHING,
        };
        reader.frozen.add(config::ID, u32::MAX.into(), id.into());
        let role = match reader.tag {
            Some(tag) => Role::Owned { tag },
            None => read_identity(&mut reader, id)?
                .role()
                .ok_or(Note::HiddenPci)?,
        };
        if matches!(role, Role::Virtio { kind, .. } if context.board.hides(kind)) {
            return Err(Note::HostsIo);
        }
        let bars = match role {
            Role::Owned { .. } => {
                Bars::from_answers(DEVICE_BARS, config::ROM, |offset, _| reader.read(offset))
            }
            Role::Bridge => Bars::measure(machine, config, BRIDGE_BARS, config::BRIDGE_ROM),
            _ => Bars::measure(machine, config, DEVICE_BARS, config::ROM),
        };
        let mut shape = Self {
            role,
            frozen: Frozen::NOTHING,
            bars: bars.ok_or(Note::MalformedPci)?,
            blocks: Vec::new(),
            last_doorbell: u16::MAX.into(),
            resets: Vec::new(),
            msi_x_enable: None,
        };
        if let Role::Virtio {
            is_transitional: true,
            ..
        } = role
        {
            let size = shape.bars.size(0).max(VIRTIO_LEGACY_BYTES);
            shape.add_block(0, 0, size, Some(Layout::LegacyPci))?;
        }
        shape.read_capabilities(&mut reader)?;
        shape.frozen = reader.frozen;
        Ok(shape)
    }

    fn read_capabilities(&mut self, reader: &mut Reader<impl Machine>) -> Result<(), Note> {
        let status_shift = 8 * (config::STATUS - config::COMMAND);
        if reader.freeze(config::COMMAND, config::STATUS_CAPABILITIES << status_shift)? == 0 {
            reader.frozen.add(config::CAPABILITIES, 0xff, 0);
        }
        let mut next = reader.freeze(config::CAPABILITIES, 0xff)?;
        for _ in 0..=MAX_CAPABILITIES {
            let offset = next as usize;
            if offset == 0 {
                return Ok(());
            }
            if offset < config::HEADER_END || !offset.is_multiple_of(4) {
                break;
            }
            let head = reader.freeze(offset, 0xffff)?;
            let is_virtio = matches!(self.role, Role::Virtio { .. });
            match head as u8 {
                ENHANCED_ALLOCATION => break,
                MSI_X => self.read_msi_x(reader, offset)?,
                POWER_MANAGEMENT if is_virtio => self.read_power(reader, offset)?,
                EXPRESS if is_virtio => self.add_reset(EXPRESS_RESET.after(offset))?,
                ADVANCED_FEATURES if is_virtio => {
                    self.add_reset(ADVANCED_FEATURES_RESET.after(offset))?;
                }
                VENDOR_SPECIFIC if is_virtio => self.read_virtio(reader, offset)?,
                _ => {}
            }
            next = head >> 8;
        }
        Err(Note::MalformedPci)
    }

    /// A function loses its state in D3hot, unless it says otherwise.
    fn read_power(&mut self, reader: &mut Reader<impl Machine>, offset: usize) -> Result<(), Note> {
        // If this register read as all ones, Linux would take the function for one that has no
        // power, and leave its bus mastering on at a kexec.
        let reserved = POWER_RESERVED.after(offset);
        reader.frozen.add(reserved.byte, reserved.mask.into(), 0);
        let keeps_state = POWER_NO_SOFT_RESET.after(offset);
        if reader.freeze(keeps_state.byte, keeps_state.mask.into())? == 0 {
            self.add_reset(POWER_D3_HOT.after(offset))?;
        }
        Ok(())
    }

    fn add_reset(&mut self, bits: Bits) -> Result<(), Note> {
        // A write to the extended part is not followed.
        if bits.byte >= config::BYTES {
            return Err(Note::MalformedPci);
        }
        self.resets.push(bits);
        Ok(())
    }

    fn read_msi_x(&mut self, reader: &mut Reader<impl Machine>, offset: usize) -> Result<(), Note> {
        self.msi_x_enable.get_or_insert(MSI_X_ENABLE.after(offset));
        let vectors = (reader.freeze(offset, MSI_X_TABLE_SIZE << 16)? >> 16) + 1;
        let table = (offset + 4, vectors * MSI_X_ENTRY_BYTES);
        let pending_bits = (offset + 8, vectors.div_ceil(64) * 8);
        for (register, size) in [table, pending_bits] {
            let place = reader.freeze_word(register)?;
            self.add_block(place & MSI_X_BAR, place & !MSI_X_BAR, size, None)?;
        }
        Ok(())
    }

    fn read_virtio(
        &mut self,
        reader: &mut Reader<impl Machine>,
        offset: usize,
    ) -> Result<(), Note> {
        let mut kind = u64::from(reader.read(offset) >> 24);
        // That is a second way to the registers, which would pass the paravisor by. It stays shut
        // even if the host has aimed it already, and is not read, since that would use it.
        if kind == VIRTIO_PCI_CFG {
            let data = offset + VIRTIO_PCI_CFG_DATA;
            if data >= config::BYTES {
                return Err(Note::MalformedPci);
            }
            reader.frozen.add(data, u32::MAX.into(), 0);
        }
        // A driver would map shared memory as if it were RAM, and it gets no window.
        if matches!(kind, VIRTIO_PCI_CFG | VIRTIO_SHARED_MEMORY) {
            kind = VIRTIO_RESERVED;
        }
        reader.frozen.add(offset + 3, 0xff, kind);
        let kind = reader.freeze_word(offset)? >> 24;
        let bar = reader.freeze_word(offset + 4)? & 0xff;
        let start = reader.freeze_word(offset + 8)?;
        let size = reader.freeze_word(offset + 12)?;
        let (layout, least) = match kind {
            VIRTIO_COMMON => (Some(Layout::PciCommon), VIRTIO_COMMON_BYTES),
            VIRTIO_NOTIFY => (Some(Layout::PciDoorbells), DOORBELL_BYTES),
            VIRTIO_ISR => (Some(Layout::PciInterrupt), 1),
            VIRTIO_DEVICE => (Some(Layout::PciDevice), 0),
            VIRTIO_PCI_CFG | VIRTIO_SHARED_MEMORY => return Err(Note::MalformedPci),
            _ => return Ok(()),
        };
        if size < least {
            return Err(Note::MalformedPci);
        }
        if kind == VIRTIO_NOTIFY {
            let spacing = reader.freeze_word(offset + 16)?;
            let last = (size - DOORBELL_BYTES).checked_div(spacing);
            self.last_doorbell = self.last_doorbell.min(last.unwrap_or(u64::MAX));
        }
        self.add_block(bar, start, size, layout)
    }

    fn add_block(
        &mut self,
        bar: u64,
        start: u64,
        size: u64,
        layout: Option<Layout>,
    ) -> Result<(), Note> {
        let block = Block {
            bar: bar as usize,
            span: start..start + size,
            layout,
        };
        let meets = |other: &Block| other.bar == block.bar && overlap(&other.span, &block.span);
        if block.span.end > self.bars.size(block.bar) || self.blocks.iter().any(meets) {
            return Err(Note::MalformedPci);
        }
        if size != 0 {
            self.blocks.push(block);
        }
        Ok(())
    }
}

fn read_identity(reader: &mut Reader<impl Machine>, id: u32) -> Result<Identity, Note> {
    let class = (reader.freeze_word(config::CLASS_AND_REVISION)? >> 16) as u16;
    let header_word = config::HEADER_TYPE & !3;
    let header_type = (reader.freeze(header_word, 0xff << 16)? >> 16) as u8 & !MULTI_FUNCTION;
    // A bridge has one of its windows in these two words.
    let mut subsystem = 0;
    if header_type == 0 {
        subsystem = (reader.freeze_word(config::SUBSYSTEM)? >> 16) as u16;
        // So the guest can tell that this one is not its own.
        reader
            .frozen
            .add(abi::TAG_OFFSET as usize, u32::MAX.into(), 0);
    }
    Ok(Identity {
        vendor: id as u16,
        device: (id >> 16) as u16,
        subsystem,
        class,
        header_type,
    })
}
