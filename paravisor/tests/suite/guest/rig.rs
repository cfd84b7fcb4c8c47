// SPDX-License-Identifier: GPL-2.0-only
//! A VM with a paravisor, as a test drives it: the guest's accesses, and the host's moves.

use std::cell::{Cell, RefMut};

use krustvm_paravisor::abi::{self, Part};
use krustvm_paravisor::{Access, Board, Paravisor, Span, Stop, Verdict};

use super::*;
use crate::model::device::Device;
use crate::model::host::Host;
use crate::model::memory::Memory;
use crate::model::vm::Vm;

/// What the image, the stacks and the heap leave of the paravisor's least memory, which is 4 MiB.
pub const SMALLEST_POOL: u64 = 41 << 16;
/// What they leave of the 16 MiB that it has in a guest of 512 MiB.
pub const POOL_OF_512_MIB: u64 = 209 << 16;

/// Where a virtio device has been plugged in.
#[derive(Clone, Copy)]
pub struct Place {
    pub transport: Transport,
    pub kind: u64,
    /// Among the host's devices.
    pub device: usize,
    /// Among the host's functions, if it is one.
    pub function: usize,
    /// Of its configuration space, or of its MMIO transport.
    pub address: u64,
}

pub struct Rig {
    pub paravisor: Paravisor<Vm>,
    /// Unless a test sets this, it fails if the paravisor stops the VM.
    pub may_stop: Cell<bool>,
    pub stop: Cell<Option<Stop>>,
    next_ram: Cell<u64>,
    next_port: Cell<u64>,
    next_window: Cell<u64>,
}

pub fn config_of(bus: u64, function: usize) -> u64 {
    PCI_CONFIG.start + (bus << 20) + ((function as u64) << 15)
}

/// `own_devices` are the regions that only a shim lists.
fn header(own_devices: &[(Part, Span)]) -> abi::ParavisorHeader {
    let range = |span: Span| abi::Range {
        base: span.start,
        size: span.end - span.start,
    };
    let mut regions = vec![
        (Part::PciConfig, PCI_CONFIG),
        (Part::PciIo, PCI_IO),
        (Part::PciMemory, PCI_MEMORY),
        (Part::Redistributors, REDISTRIBUTORS),
        (Part::Its, ITS),
        (Part::FwCfg, FW_CFG),
    ];
    regions.extend_from_slice(own_devices);
    regions.extend(FLASH.map(|bank| (Part::Flash, bank)));
    let transports = MMIO.step_by(MMIO_BYTES as usize);
    regions.extend(transports.map(|base| (Part::VirtioMmio, base..base + MMIO_BYTES)));
    let mut header = abi::ParavisorHeader {
        size: OWN.end - OWN.start,
        nr_vcpus: VCPUS,
        nr_ram: 1,
        nr_regions: regions.len() as u64,
        ..Default::default()
    };
    header.ram[0] = range(RAM);
    for (place, (part, span)) in header.regions.iter_mut().zip(regions) {
        *place = abi::Region {
            part: part as u64,
            bus_address: if part == Part::PciIo { 0 } else { span.start },
            range: range(span),
        };
    }
    header
}

impl Rig {
    pub fn new() -> Self {
        Self::with_pool(4 << 20)
    }

    pub fn with_pool(size: u64) -> Self {
        Self::with_header(&header(&[]), size)
    }

    pub fn signed() -> Self {
        Self::with_header(&header(&[(Part::Mailbox, MAILBOX)]), SMALLEST_POOL)
    }

    pub fn with_service() -> Self {
        let header = abi::ParavisorHeader {
            service_interrupt: SERVICE_INTERRUPT,
            hides_hosts_io: 1,
            ..header(&[(Part::Services, SERVICE), (Part::Distributor, DISTRIBUTOR)])
        };
        Self::with_header(&header, SMALLEST_POOL)
    }

    pub fn with_sealed_console(key: [u8; 32], sender: [u8; 32]) -> Self {
        let header = abi::ParavisorHeader {
            console_key: key,
            console_sender: sender,
            ..header(&[(Part::Console, UART)])
        };
        Self::with_header(&header, SMALLEST_POOL)
    }

    fn with_header(header: &abi::ParavisorHeader, pool_size: u64) -> Self {
        let board = Board::new(header, OWN.start);
        Self {
            paravisor: Paravisor::new(Vm::new(), board, POOL..POOL + pool_size),
            may_stop: Cell::new(false),
            stop: Cell::new(None),
            next_ram: Cell::new(RAM.start + PAGE),
            next_port: Cell::new(0x1000),
            next_window: Cell::new(PCI_MEMORY.start),
        }
    }

    pub fn vm(&self) -> &Vm {
        self.paravisor.machine()
    }

    pub fn memory(&self) -> RefMut<'_, Memory> {
        self.vm().memory.borrow_mut()
    }

    pub fn host(&self) -> RefMut<'_, Host> {
        self.vm().host.borrow_mut()
    }

    pub fn device(&self, place: Place) -> RefMut<'_, Device> {
        RefMut::map(self.host(), |host| &mut host.devices[place.device])
    }

    pub fn function(&self, place: Place) -> RefMut<'_, Function> {
        RefMut::map(self.host(), |host| &mut host.functions[place.function])
    }

    pub fn notes(&self) -> Vec<(Note, u64)> {
        self.vm().notes.borrow().clone()
    }

    /// The granted pages outside the pool.
    pub fn open_pages(&self) -> Vec<u64> {
        let memory = self.memory();
        let pages = memory.grants.keys().copied();
        pages.filter(|page| !OWN.contains(page)).collect()
    }

    /// Gives its index.
    pub fn plug_function(&self, function: Function) -> usize {
        self.host().functions.push(function);
        self.host().functions.len() - 1
    }

    pub fn plug(&self, transport: Transport, kind: u64) -> Place {
        let mut host = self.host();
        let (device, function) = (host.devices.len(), host.functions.len());
        host.devices.push(Device::new(transport, kind));
        let address = if transport.is_pci() {
            host.functions.push(Function::virtio(transport, kind));
            host.functions[function].device = Some(device);
            config_of(0, function)
        } else {
            host.mmio.push(device);
            MMIO.start + (host.mmio.len() as u64 - 1) * MMIO_BYTES
        };
        Place {
            transport,
            kind,
            device,
            function,
            address,
        }
    }

    /// Plugs a device in behind a new bridge, which leads to `bus`. Also gives the bridge's index.
    pub fn plug_behind_bridge(&self, transport: Transport, kind: u64, bus: u64) -> (Place, usize) {
        let bridge = self.plug_function(Function::bridge());
        let mut place = self.plug(transport, kind);
        self.function(place).bridge = Some(bridge);
        self.write(config_of(0, bridge) + SECONDARY_BUS, 1, bus);
        place.address = config_of(bus, place.function);
        (place, bridge)
    }

    /// Gives fresh RAM that starts `offset` bytes into a page, with canaries on both sides.
    pub fn allocate(&self, size: u64, offset: u64) -> u64 {
        let start = self.next_ram.get() + offset;
        self.next_ram.set((start + size + 8).next_multiple_of(PAGE));
        assert!(self.next_ram.get() < OWN.start, "the test is out of RAM");
        start
    }

    /// Gives a bus address for a BAR, if there is room.
    pub fn allocate_bar(&self, size: u64, is_io: bool) -> Option<u64> {
        let (next, end) = if is_io {
            (&self.next_port, PCI_IO.end - PCI_IO.start)
        } else {
            (&self.next_window, PCI_MEMORY.end)
        };
        let start = next.get().checked_next_multiple_of(size)?;
        next.set(start.checked_add(size).filter(|&last| last <= end)?);
        Some(start)
    }

    pub fn lend(&self, owner: u64, address: u64, size: u64, purpose: Purpose) {
        let mut ledger = self.vm().ledger.borrow_mut();
        ledger.lend(owner, address..address.saturating_add(size), purpose);
    }

    /// A guest that has been stopped reuses nothing.
    pub fn take_back(&self, owner: u64) {
        if self.stop.get().is_none() {
            self.vm().take_back(owner);
        }
    }

    pub fn read(&self, address: u64, size: u64) -> u64 {
        self.access(address, size, None) & mask(size)
    }

    pub fn write(&self, address: u64, size: u64, value: u64) {
        self.access(address, size, Some(value & mask(size)));
    }

    pub fn poll(&self) {
        self.enter(&|| self.paravisor.poll().map(|()| Verdict::Pass));
    }

    fn access(&self, address: u64, size: u64, data: Option<u64>) -> u64 {
        assert!(!RAM.contains(&address), "a driver has been led into RAM");
        let access = Access {
            address,
            size,
            data,
        };
        let value = match (self.enter(&|| self.paravisor.access(access)), data) {
            (Verdict::Done(value), _) => value,
            (Verdict::Pass, None) => self.vm().read_register(address, size),
            (Verdict::Pass, Some(value)) => {
                self.vm().write_register(address, size, value);
                0
            }
        };
        self.vm().check_windows();
        value
    }

    fn enter(&self, event: &dyn Fn() -> Result<Verdict, Stop>) -> Verdict {
        if self.stop.get().is_some() {
            return Verdict::Done(0);
        }
        self.vm().calls.set(0);
        event().unwrap_or_else(|stop| {
            assert!(self.may_stop.get(), "the VM has stopped: {stop:?}");
            self.stop.set(Some(stop));
            Verdict::Done(0)
        })
    }

    /// The host's device takes its next request.
    pub fn take(&self, place: Place, queue: usize) -> Option<Job> {
        self.device(place).take(&mut self.memory(), queue)
    }

    pub fn take_all(&self, place: Place, queue: usize) -> Vec<Job> {
        std::iter::from_fn(|| self.take(place, queue)).collect()
    }

    pub fn mark_used(&self, place: Place, queue: usize, head: u64, length: u64) {
        let mut device = self.device(place);
        device.mark_used(&mut self.memory(), queue, head, length);
    }

    /// Whether the host's device interrupts the guest for what it has marked as used.
    pub fn signal(&self, place: Place, queue: usize) -> bool {
        self.device(place).signal(&self.memory(), queue)
    }

    /// The host's device answers a request, and interrupts the guest.
    pub fn finish(&self, place: Place, job: &Job, reply: &[u8]) {
        job.write(&mut self.memory(), reply);
        self.mark_used(place, job.queue, job.head, reply.len() as u64);
        self.poll();
    }

    /// A buffer for a device to read, with data that depends on its address.
    pub fn output(&self, size: u64, offset: u64) -> Buffer {
        let address = self.allocate(size, offset);
        self.memory().write(address, &data(address, size));
        Buffer {
            address,
            size,
            is_writable: false,
        }
    }

    /// A buffer for a device to write, which is full of canaries.
    pub fn input(&self, size: u64, offset: u64) -> Buffer {
        Buffer {
            address: self.allocate(size, offset),
            size,
            is_writable: true,
        }
    }

    pub fn contents(&self, buffer: Buffer) -> Vec<u8> {
        self.memory().read(buffer.address, buffer.size)
    }

    /// What the host's device reads of a request.
    pub fn received(&self, job: &Job) -> Vec<u8> {
        job.read(&self.memory())
    }

    pub fn is_untouched(&self, buffer: Buffer) -> bool {
        self.contents(buffer) == vec![CANARY; buffer.size as usize]
    }
}
