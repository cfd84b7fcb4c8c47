// SPDX-License-Identifier: GPL-2.0-only
//! Reads the host's device tree into plain numbers.
//!
//! Only the devices of QEMU's `virt` that are listed here count, and other nodes are dropped. No
//! device may lie in RAM, or the host could have a driver read and write the guest's memory for it.
//! Nor may two overlap, or it could lead a driver's accesses past the paravisor.

use alloc::vec::Vec;

use dtoolkit::fdt::{Fdt, FdtNode, FdtProperty};
use dtoolkit::{Node, Property};

use crate::{Span, overlap};

/// No guest address reaches this.
pub const ADDRESS_LIMIT: u64 = 1 << 40;
const MAX_CPUS: usize = 512;
/// These bound the shim's time and heap.
const MAX_NODES: usize = 256;
const MAX_CELLS: usize = 1280;
/// Drivers use at least these sizes, whatever the tree says.
const PAGE: u64 = 4 << 10;
const GIC_FRAME: u64 = 64 << 10;
const VIRTIO: u64 = 0x200;
const PCI_BUS: u64 = 1 << 20;
/// The space code of a PCI window for I/O ports. The other two are for memory.
pub const PCI_IO: u32 = 1 << 24;
const SPI: u32 = 0;
const SPIS: u32 = 988;
/// How an interrupt triggers.
pub const EDGE_RISING: u32 = 1;
const LEVEL_HIGH: u32 = 4;

/// A shared peripheral interrupt: its number, and how it triggers.
pub type Interrupt = [u32; 2];

/// A device with one block of registers and one interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Uart,
    Clock,
    Gpio,
    Virtio,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Uart, Self::Clock, Self::Gpio, Self::Virtio];

    /// Its `compatible` string.
    pub fn compatible(self) -> &'static str {
        match self {
            Self::Uart => "arm,pl011",
            Self::Clock => "arm,pl031",
            Self::Gpio => "arm,pl061",
            Self::Virtio => "virtio,mmio",
        }
    }
}

/// The interrupt controller.
#[derive(Debug, PartialEq, Eq)]
pub struct Gic {
    /// Otherwise it is a GICv2.
    pub v3: bool,
    /// The distributor, and then the redistributors or the CPU interface.
    pub registers: Vec<Span>,
    /// The ITS, or a GICv2's MSI frame.
    pub msi: Option<Span>,
}

/// A generic PCI host bridge.
#[derive(Debug, PartialEq, Eq)]
pub struct Pci {
    /// Its configuration space.
    pub ecam: Span,
    /// The last bus.
    pub last_bus: u32,
    /// Each window's space code, bus address and guest addresses.
    pub windows: Vec<(u32, u64, Span)>,
    /// A slot, one of its pins, and where that leads.
    pub pins: Vec<(u32, u32, Interrupt)>,
}

/// All that is taken from the host.
#[derive(Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Devices {
    pub cpus: usize,
    pub gic: Gic,
    pub pci: Option<Pci>,
    /// In the host's order, on which Linux's names for them depend.
    pub simple: Vec<(Kind, Span, Interrupt)>,
}

impl Devices {
    /// The addresses of each.
    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        let gic = self.gic.registers.iter().chain(&self.gic.msi);
        let ecam = self.pci.iter().map(|pci| &pci.ecam);
        let windows = self.pci.iter().flat_map(|pci| &pci.windows);
        gic.chain(ecam)
            .chain(windows.map(|(.., span)| span))
            .chain(self.simple.iter().map(|(_, span, _)| span))
    }

    /// Drops the other simple devices, for which a service VM has no driver.
    pub fn keep_only_uarts(&mut self) {
        self.simple.retain(|(kind, ..)| *kind == Kind::Uart);
    }

    /// Drops every UART but the lowest, which is the console, and gives that one's addresses.
    pub fn keep_first_uart(&mut self) -> Option<Span> {
        let uarts = self.simple.iter().filter(|(kind, ..)| *kind == Kind::Uart);
        let (_, first, _) = uarts.min_by_key(|(_, span, _)| span.start)?.clone();
        self.simple
            .retain(|(kind, span, _)| *kind != Kind::Uart || *span == first);
        Some(first)
    }
}

/// Gives nothing if the tree is damaged, or a listed device has a value that is not allowed.
pub fn read(blob: &[u8], ram: &[Span]) -> Option<Devices> {
    let size = u32::from_be_bytes(*blob.get(4..)?.first_chunk()?);
    let root = Fdt::new(blob.get(..size as usize)?).ok()?.root();
    let reader = Reader { ram };
    // Finding a property is slow, so each node is asked only once what it is.
    let with_names = |node| (node, FdtNode::property(&node, "compatible"));
    let nodes: Vec<_> = root
        .children()
        .take(MAX_NODES + 1)
        .map(with_names)
        .collect();
    require(nodes.len() <= MAX_NODES)?;
    require(cells(root, "#address-cells")? == [2] && cells(root, "#size-cells")? == [2])?;

    let (cpus, _) = nodes
        .iter()
        .find(|(node, _)| node.name_without_address() == "cpus")?;
    let cpus = cpus
        .children()
        .filter(|node| node.name().starts_with("cpu@"))
        .count();
    require((1..=MAX_CPUS).contains(&cpus))?;
    let find = |name| Some(nodes.iter().find(|(_, names)| lists(names, name))?.0);
    let gic = reader.gic(find("arm,gic-v3").or_else(|| find("arm,cortex-a15-gic"))?)?;
    let pci = match find("pci-host-ecam-generic") {
        Some(node) => Some(reader.pci(node)?),
        None => None,
    };
    let mut simple = Vec::new();
    for &(node, ref names) in &nodes {
        if let Some(kind) = Kind::ALL
            .into_iter()
            .find(|kind| lists(names, kind.compatible()))
        {
            let span = reader.register(node, if kind == Kind::Virtio { VIRTIO } else { PAGE })?;
            simple.push((kind, span, interrupt(&cells(node, "interrupts")?)?));
        }
    }
    let devices = Devices {
        cpus,
        gic,
        pci,
        simple,
    };
    require(are_apart(devices.spans().cloned().collect()))?;
    Some(devices)
}

struct Reader<'a> {
    ram: &'a [Span],
}

impl Reader<'_> {
    /// The only way from the host's numbers to addresses. A driver will use `least` bytes.
    fn span(&self, [a, b, c, d]: [u32; 4], least: u64) -> Option<Span> {
        let span = wide(a, b)..wide(a, b).checked_add(wide(c, d))?;
        require(wide(c, d) >= least && span.start.is_multiple_of(least.min(GIC_FRAME)))?;
        require(span.end <= ADDRESS_LIMIT)?;
        require(!self.ram.iter().any(|ram| overlap(ram, &span))).map(|()| span)
    }

    fn register(&self, node: FdtNode, least: u64) -> Option<Span> {
        self.span(cells(node, "reg")?.try_into().ok()?, least)
    }

    fn gic(&self, node: FdtNode) -> Option<Gic> {
        let (v3, reg) = (is(node, "arm,gic-v3"), cells(node, "reg")?);
        let (rows, frame) = (rows(&reg)?, if v3 { GIC_FRAME } else { PAGE });
        require((2..=2 + usize::from(v3)).contains(&rows.len()))?;
        let blocks = rows.iter().zip([frame, 2 * frame, 2 * frame]);
        let registers = blocks
            .map(|(&row, least)| self.span(row, least))
            .collect::<Option<_>>()?;
        let (name, least) = if v3 {
            ("arm,gic-v3-its", 2 * frame)
        } else {
            ("arm,gic-v2m-frame", frame)
        };
        let msi = match node.children().find(|&child| is(child, name)) {
            Some(child) => Some(self.register(child, least)?),
            None => None,
        };
        Some(Gic { v3, registers, msi })
    }

    fn pci(&self, node: FdtNode) -> Option<Pci> {
        let ecam = self.register(node, PCI_BUS)?;
        let last_bus = ((ecam.end - ecam.start) / PCI_BUS).min(256) as u32 - 1;
        let window = |&[space, high, low, a, b, c, d]: &[u32; 7]| {
            let (span, bus) = (self.span([a, b, c, d], PAGE)?, wide(high, low));
            require([PCI_IO, 2 << 24, 3 << 24].contains(&space) && bus < ADDRESS_LIMIT)?;
            Some((space, bus, span))
        };
        let pin = |&[slot, _, _, pin, _, _, _, a, b, c]: &[u32; 10]| {
            require(slot & !0x1800 == 0 && (1..=4).contains(&pin))?;
            Some((slot, pin, interrupt(&[a, b, c])?))
        };
        let windows: Vec<_> = rows(&cells(node, "ranges")?)?
            .iter()
            .map(window)
            .collect::<Option<_>>()?;
        // A BAR holds a bus address, which must lead to only one guest address.
        for is_io in [false, true] {
            let of_space = windows.iter().filter(|it| (it.0 == PCI_IO) == is_io);
            let on_bus = of_space.map(|(_, bus, span)| *bus..bus + (span.end - span.start));
            require(are_apart(on_bus.collect()))?;
        }
        let pins = rows(&cells(node, "interrupt-map")?)?
            .iter()
            .map(pin)
            .collect::<Option<_>>()?;
        Some(Pci {
            ecam,
            last_bus,
            windows,
            pins,
        })
    }
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn are_apart(mut spans: Vec<Span>) -> bool {
    spans.sort_unstable_by_key(|span| span.start);
    spans.windows(2).all(|pair| pair[0].end <= pair[1].start)
}

fn wide(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// Whether a node's `compatible` property has the `wanted` string.
fn lists(compatible: &Option<FdtProperty>, wanted: &str) -> bool {
    compatible.as_ref().is_some_and(|names| {
        let mut names = names.value().split(|&byte| byte == 0);
        names.any(|name| name == wanted.as_bytes())
    })
}

fn is(node: FdtNode, wanted: &str) -> bool {
    lists(&node.property("compatible"), wanted)
}

fn cells(node: FdtNode, name: &str) -> Option<Vec<u32>> {
    let property = node.property(name)?;
    let cells = rows(property.value()).filter(|cells| cells.len() <= MAX_CELLS)?;
    Some(cells.iter().map(|&cell| u32::from_be_bytes(cell)).collect())
}

fn rows<T, const N: usize>(items: &[T]) -> Option<&[[T; N]]> {
    let (rows, rest) = items.as_chunks();
    rest.is_empty().then_some(rows)
}

fn interrupt(cells: &[u32]) -> Option<Interrupt> {
    match *cells {
        [SPI, number @ ..SPIS, trigger @ (EDGE_RISING | LEVEL_HIGH)] => Some([number, trigger]),
        _ => None,
    }
}
