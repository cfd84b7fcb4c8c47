// SPDX-License-Identifier: GPL-2.0-only
//! Finds room for an image's paravisor, and tells it of the machine.
//!
//! The paravisor's regions and Linux's tree are made from the same checked numbers. So every device
//! that Linux could hand its memory to is one that the paravisor stands in front of.

use alloc::vec::Vec;

use krustvm_format::paravisor::{
    Header, MAX_REGIONS, Part, Range, Region, SERVICE_HEAP_BYTES, SERVICE_REGISTER_BYTES,
    STACK_BYTES,
};
use krustvm_format::ring::LINK_BYTES;
use krustvm_format::shim::Refusal;

use crate::devices::{ADDRESS_LIMIT, Devices, Kind, PCI_IO};
use crate::{Span, overlap};

/// As beside an unsigned guest, the paravisor takes this part of the RAM, within these limits.
const RAM_DIVISOR: u64 = 32;
const MIN_BYTES: u64 = 4 << 20;
const MAX_BYTES: u64 = 64 << 20;
const HUGE_PAGE: u64 = 2 << 20;

/// The configuration space of one bus, and a window of the same size.
const MAILBOX_BYTES: u64 = 2 << 20;
/// Linux takes a resource at address 0 for one that has no place yet.
const LOWEST_MAILBOX: u64 = 16 << 20;

/// QEMU's GIC has more SPIs than this, and its board uses only the lower ones.
const SPIS_FOR_SERVICES: u32 = 224;
const FIRST_SPI: u32 = 32;

/// A virtio-mmio transport for each service, one after the other.
#[derive(Clone)]
pub struct Transports {
    /// Their addresses.
    pub span: Span,
    /// The number of the SPI that they share.
    pub interrupt: u32,
}

/// Where the paravisor goes, and what it serves.
pub struct Plan {
    /// Its part of the RAM.
    pub memory: Span,
    /// The addresses of its own PCI bridge.
    pub mailbox: Span,
    /// The transports of its services, if it has any.
    pub services: Option<Transports>,
    /// All that it stands in front of.
    pub regions: Vec<Region>,
    ram: Vec<Span>,
    vcpus: u64,
}

impl Plan {
    /// `image` is the memory that the image takes. The paravisor will be the `sealed_uart`.
    pub fn new(
        devices: &Devices,
        ram: &[Span],
        image: &Span,
        sealed_uart: Option<Span>,
        services: u64,
    ) -> Result<Self, Refusal> {
        let vcpus = devices.cpus as u64;
        let memory = place(ram, image, vcpus, services).ok_or(Refusal::Paravisor)?;
        let mailbox = find_gap(devices, ram, &(0..0)).ok_or(Refusal::DeviceTree)?;
        let transports = || place_services(devices, ram, &mailbox, services);
        let services = (services != 0).then(|| transports().ok_or(Refusal::DeviceTree));
        let services = services.transpose()?;
        let mut regions = hosts_regions(devices);
        regions.push(region(Part::Mailbox, &mailbox));
        regions.extend(sealed_uart.map(|span| region(Part::Console, &span)));
        if let Some(transports) = &services {
            regions.push(region(Part::Services, &transports.span));
            regions.push(region(Part::Distributor, &devices.gic.registers[0]));
        }
        if regions.len() > MAX_REGIONS {
            return Err(Refusal::DeviceTree);
        }
        Ok(Self {
            memory,
            mailbox,
            services,
            regions,
            ram: ram.to_vec(),
            vcpus,
        })
    }

    /// The RAM that is left for Linux.
    pub fn guests_ram(&self) -> Vec<Span> {
        let shortened = |ram: &Span| match overlap(ram, &self.memory) {
            true => ram.start..self.memory.start,
            false => ram.clone(),
        };
        self.ram.iter().map(shortened).collect()
    }

    /// Fills in the paravisor's header, for a `kernel` at that address.
    pub fn describe(&self, header: &mut Header, kernel: u64, max_granted: u64) {
        header.size = self.memory.end - self.memory.start;
        // The other half is for large buffers, which are granted where they lie.
        header.max_pool = max_granted / 2;
        header.guest_pc = kernel;
        header.nr_vcpus = self.vcpus;
        header.nr_ram = self.ram.len() as u64;
        for (index, ram) in self.ram.iter().enumerate() {
            header.ram[index] = range(ram);
        }
        if let Some(transports) = &self.services {
            header.service_interrupt = (FIRST_SPI + transports.interrupt).into();
        }
        header.nr_regions = self.regions.len() as u64;
        header.regions[..self.regions.len()].copy_from_slice(&self.regions);
    }
}

/// The end of the highest range of RAM that has room, in whole huge pages.
fn place(ram: &[Span], image: &Span, vcpus: u64, services: u64) -> Option<Span> {
    let round_down = |bytes: u64| bytes - bytes % HUGE_PAGE;
    let total: u64 = ram.iter().map(|ram| ram.end - ram.start).sum();
    let share = (total / RAM_DIVISOR).clamp(MIN_BYTES, MAX_BYTES);
    let links = (services * (LINK_BYTES as u64 + SERVICE_HEAP_BYTES)).next_multiple_of(HUGE_PAGE);
    let size = round_down(share) + round_down(vcpus * STACK_BYTES) + links;
    ram.iter()
        .filter(|ram| ram.end - ram.start >= 2 * size)
        .map(|ram| round_down(ram.end - size)..ram.end)
        .filter(|memory| !overlap(memory, image))
        .max_by_key(|memory| memory.start)
}

/// Their interrupt goes through a GICv3's list register, and is none of the host's devices'.
fn place_services(
    devices: &Devices,
    ram: &[Span],
    mailbox: &Span,
    count: u64,
) -> Option<Transports> {
    let start = find_gap(devices, ram, mailbox)?.start;
    let pins = devices.pci.iter().flat_map(|pci| &pci.pins);
    let simple = devices.simple.iter().map(|(.., [number, _])| *number);
    let used: Vec<u32> = simple
        .chain(pins.map(|(.., [number, _])| *number))
        .collect();
    let interrupt = (0..SPIS_FOR_SERVICES).rfind(|number| !used.contains(number))?;
    devices.gic.v3.then_some(Transports {
        span: start..start + count * SERVICE_REGISTER_BYTES,
        interrupt,
    })
}

/// The lowest place for a mailbox that is neither RAM, nor a device, nor `other`.
fn find_gap(devices: &Devices, ram: &[Span], other: &Span) -> Option<Span> {
    let taken = || devices.spans().chain(ram).chain([other]);
    let ends = taken().map(|span| span.end.next_multiple_of(MAILBOX_BYTES));
    ends.chain([LOWEST_MAILBOX])
        .map(|start| start..start + MAILBOX_BYTES)
        .filter(|place| place.start >= LOWEST_MAILBOX && place.end <= ADDRESS_LIMIT)
        .filter(|place| !taken().any(|span| overlap(span, place)))
        .min_by_key(|place| place.start)
}

/// The host's devices that would otherwise be told of private memory.
fn hosts_regions(devices: &Devices) -> Vec<Region> {
    let mut regions = Vec::new();
    let gic = &devices.gic;
    if gic.v3 {
        let redistributors = gic.registers[1..].iter();
        regions.extend(redistributors.map(|span| region(Part::Redistributors, span)));
        regions.extend(gic.msi.iter().map(|span| region(Part::Its, span)));
    }
    if let Some(pci) = &devices.pci {
        regions.push(region(Part::PciConfig, &pci.ecam));
        for (space, bus_address, span) in &pci.windows {
            let part = match *space {
                PCI_IO => Part::PciIo,
                _ => Part::PciMemory,
            };
            regions.push(Region {
                bus_address: *bus_address,
                ..region(part, span)
            });
        }
    }
    for (kind, span, _) in &devices.simple {
        if *kind == Kind::Virtio {
            regions.push(region(Part::VirtioMmio, span));
        }
    }
    regions
}

fn region(part: Part, span: &Span) -> Region {
    Region {
        part: part as u64,
        range: range(span),
        bus_address: 0,
    }
}

fn range(span: &Span) -> Range {
    Range {
        base: span.start,
        size: span.end - span.start,
    }
}
