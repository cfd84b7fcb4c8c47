// SPDX-License-Identifier: GPL-2.0-only
//! Where the VM has RAM, and the devices that need the paravisor. Its loader says both.

use alloc::vec::Vec;

use krustvm_format::paravisor::SERVICE_REGISTER_BYTES;
use krustvm_format::ring::LINK_BYTES;

use crate::abi::{self, Part};
use crate::machine::{Span, overlap};
use crate::virtio::Kind;

const PARTS: [Part; 13] = [
    Part::PciConfig,
    Part::PciIo,
    Part::PciMemory,
    Part::VirtioMmio,
    Part::Redistributors,
    Part::Its,
    Part::FwCfg,
    Part::Flash,
    Part::Dimms,
    Part::Mailbox,
    Part::Console,
    Part::Services,
    Part::Distributor,
];

/// The addresses of one part of the machine.
pub struct Region {
    pub part: Part,
    pub span: Span,
    /// Where a window starts on the PCI bus.
    pub bus_address: u64,
}

/// What the shim has agreed with the image's signer for this boot's console.
pub struct ConsoleKeys {
    pub secret: [u8; 32],
    pub sender: [u8; 32],
}

/// The machine's layout, which never changes.
pub struct Board {
    ram: Vec<Span>,
    /// The paravisor's part of that RAM.
    own: Span,
    link_bytes: u64,
    /// In ascending order.
    regions: Vec<Region>,
    vcpus: u64,
    /// These mean nothing unless a region is a console.
    pub(crate) console_keys: ConsoleKeys,
    /// The INTID of the interrupt of its services, if it has any.
    pub(crate) service_interrupt: u64,
    hides_hosts_io: bool,
}

impl Board {
    /// Reads the header of a paravisor that has been loaded at `base`.
    pub fn new(header: &abi::ParavisorHeader, base: u64) -> Self {
        let span = |range: &abi::Range| range.base..range.base + range.size;
        let region = |region: &abi::Region| Region {
            part: PARTS[region.part as usize],
            span: span(&region.range),
            bus_address: region.bus_address,
        };
        let listed = &header.regions[..header.nr_regions as usize];
        let mut regions: Vec<Region> = listed.iter().map(region).collect();
        regions.sort_unstable_by_key(|region| region.span.start);
        let ram = &header.ram[..header.nr_ram as usize];
        Self {
            ram: ram.iter().map(span).collect(),
            own: base..base + header.size,
            link_bytes: Self::link_bytes(header),
            regions,
            vcpus: header.nr_vcpus,
            console_keys: ConsoleKeys {
                secret: header.console_key,
                sender: header.console_sender,
            },
            service_interrupt: header.service_interrupt,
            hides_hosts_io: header.hides_hosts_io != 0,
        }
    }

    /// How many services it has. This needs no heap.
    pub fn count_services(header: &abi::ParavisorHeader) -> u64 {
        let mut listed = header.regions[..header.nr_regions as usize].iter();
        let transports = listed.find(|region| region.part == Part::Services as u64);
        transports.map_or(0, |region| region.range.size / SERVICE_REGISTER_BYTES)
    }

    /// How much of the end of the paravisor's memory is for their links.
    pub fn link_bytes(header: &abi::ParavisorHeader) -> u64 {
        Self::count_services(header) * LINK_BYTES as u64
    }

    pub(crate) fn links(&self) -> Span {
        self.own.end - self.link_bytes..self.own.end
    }

    /// Whether the host's virtio devices of this `kind` are hidden, lest the guest take one for a
    /// service's. The host could keep the service away, and offer its own `/dev/vda`.
    pub(crate) fn hides(&self, kind: Kind) -> bool {
        self.hides_hosts_io && matches!(kind, Kind::Block | Kind::Network | Kind::Scsi)
    }

    pub(crate) fn vcpus(&self) -> u64 {
        self.vcpus
    }

    /// Whether the `size` bytes at `address` are all the guest's own RAM.
    pub(crate) fn is_guests(&self, address: u64, size: u64) -> bool {
        let Some(end) = address.checked_add(size) else {
            return false;
        };
        let holds = |ram: &Span| ram.start <= address && end <= ram.end;
        self.ram.iter().any(holds) && !overlap(&self.own, &(address..end))
    }

    /// Whether none of them is RAM.
    pub(crate) fn is_outside_ram(&self, address: u64, size: u64) -> bool {
        let span = address..address.saturating_add(size);
        !self.ram.iter().any(|ram| overlap(ram, &span))
    }

    pub(crate) fn region_at(&self, address: u64) -> Option<&Region> {
        let ends_before = |region: &Region| region.span.end <= address;
        let region = self
            .regions
            .get(self.regions.partition_point(ends_before))?;
        (region.span.start <= address).then_some(region)
    }

    /// In ascending order.
    pub(crate) fn regions_of(&self, part: Part) -> impl Iterator<Item = &Region> {
        self.regions
            .iter()
            .filter(move |region| region.part == part)
    }

    /// The guest address of `size` bytes on the PCI bus, if a window of that `part` has them all.
    pub(crate) fn through_window(&self, part: Part, bus_address: u64, size: u64) -> Option<u64> {
        self.regions_of(part).find_map(|window| {
            let offset = bus_address.checked_sub(window.bus_address)?;
            let start = window.span.start.checked_add(offset)?;
            (start.checked_add(size)? <= window.span.end).then_some(start)
        })
    }
}
