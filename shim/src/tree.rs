// SPDX-License-Identifier: GPL-2.0-only
//! Writes the device tree that Linux gets. Every name and string in it comes from this file or
//! from the signed image.

use alloc::format;
use alloc::vec::Vec;

use dtoolkit::ToPropertyValue;
use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};
use krustvm_format::paravisor::{SERVICE_REGISTER_BYTES, mailbox};
use krustvm_format::{Peers, until_nul};

use crate::Span;
use crate::devices::{Devices, EDGE_RISING, Gic, Interrupt, Kind, Pci};
use crate::paravisor::Transports;

// Phandles.
const GIC: u32 = 1;
const MSI: u32 = 2;
const CLOCK: u32 = 3;
const GPIO: u32 = 4;
const POOL: u32 = 5;

const EMPTY: [u8; 0] = [];
const KEY_POWER: u32 = 116;
const POWER_PIN: u32 = 3;

/// What comes from Rcore and from the image.
#[allow(missing_docs)]
pub struct Trusted<'a> {
    pub ram: &'a [Span],
    /// Without a NUL.
    pub command_line: &'a [u8],
    pub initrd: Span,
    /// The restricted DMA pool, or nothing.
    pub pool: Span,
    /// The addresses of the paravisor's PCI bridge, if there is a paravisor.
    pub mailbox: Option<Span>,
    /// The transports of the image's services, and those services in the same order.
    pub services: Option<(Transports, &'a Peers)>,
    pub rng_seed: [u8; 48],
    pub kaslr_seed: u64,
}

/// A node that is being written.
struct Node(DeviceTreeNode);

impl Node {
    fn new(name: &str) -> Self {
        Self(DeviceTreeNode::new_unchecked(name))
    }

    fn at(name: &str, spans: &[Span]) -> Self {
        let reg: Vec<u32> = spans.iter().flat_map(span_cells).collect();
        Self::new(&format!("{name}@{:x}", spans[0].start)).with("reg", reg)
    }

    fn with(mut self, name: &str, value: impl ToPropertyValue) -> Self {
        self.0
            .add_property(DeviceTreeProperty::new_unchecked(name, value));
        self
    }

    fn with_some(self, name: &str, value: Option<impl ToPropertyValue>) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }

    fn bus(self, address_cells: u32, size_cells: u32) -> Self {
        self.with("#address-cells", address_cells)
            .with("#size-cells", size_cells)
    }

    fn children(mut self, nodes: impl IntoIterator<Item = Self>) -> Self {
        nodes.into_iter().for_each(|node| self.0.add_child(node.0));
        self
    }
}

fn split(value: u64) -> [u32; 2] {
    [(value >> 32) as u32, value as u32]
}

fn span_cells(span: &Span) -> [u32; 4] {
    let ([a, b], [c, d]) = (split(span.start), split(span.end - span.start));
    [a, b, c, d]
}

/// Gives the flattened tree.
pub fn write(devices: &Devices, trusted: &Trusted) -> Vec<u8> {
    let pool = (!trusted.pool.is_empty()).then_some(POOL);
    let first = |wanted| {
        devices
            .simple
            .iter()
            .filter(move |(kind, ..)| *kind == wanted)
    };
    let lowest = |kind| first(kind).map(|(_, span, _)| span.start).min();
    let memory =
        |span: &Span| Node::at("memory", core::slice::from_ref(span)).with("device_type", "memory");
    let simple = |(kind, span, interrupt): &(Kind, Span, Interrupt)| {
        let has_button = *kind == Kind::Gpio && Some(span.start) == lowest(Kind::Gpio);
        simple(*kind, span, *interrupt, pool).with_some("phandle", has_button.then_some(GPIO))
    };
    let console = lowest(Kind::Uart).map(|start| format!("/serial@{start:x}"));

    let mut tree = DeviceTree::new();
    let root = Node(tree.root)
        .bus(2, 2)
        .with("compatible", "linux,dummy-virt")
        .with("model", "KrustVM signed guest")
        .with("interrupt-parent", GIC)
        .with("dma-coherent", EMPTY)
        .children([
            chosen(trusted).with_some("stdout-path", console.clone()),
            cpus(devices.cpus),
        ])
        .children([Node::new("aliases").with_some("serial0", console)])
        .children(trusted.ram.iter().map(memory))
        .children(pool.map(|_| reserved_pool(&trusted.pool)))
        .children(fixed(&devices.gic))
        .children([gic(&devices.gic)])
        .children(trusted.services.iter().flat_map(services))
        .children(devices.simple.iter().map(simple))
        .children(lowest(Kind::Gpio).map(|_| power_button()))
        .children(
            devices
                .pci
                .iter()
                .map(|bridge| pci(bridge, &devices.gic, pool)),
        )
        .children(trusted.mailbox.iter().map(mailbox_bridge));
    tree.root = root.0;
    tree.to_dtb()
}

fn chosen(trusted: &Trusted) -> Node {
    let initrd = (!trusted.initrd.is_empty()).then_some(&trusted.initrd);
    Node::new("chosen")
        .with("bootargs", [trusted.command_line, &[0]].concat())
        .with("rng-seed", trusted.rng_seed)
        .with("kaslr-seed", trusted.kaslr_seed)
        .with_some("linux,initrd-start", initrd.map(|span| span.start))
        .with_some("linux,initrd-end", initrd.map(|span| span.end))
}

fn cpus(count: usize) -> Node {
    Node::new("cpus")
        .bus(1, 0)
        .children((0..count as u32).map(|id| {
            // As Rcore numbers them: 16 to a cluster.
            let affinity = (id / 16) << 8 | (id % 16);
            Node::new(&format!("cpu@{affinity:x}"))
                .with("device_type", "cpu")
                .with("compatible", "arm,armv8")
                .with("reg", affinity)
                .with("enable-method", "psci")
        }))
}

fn reserved_pool(span: &Span) -> Node {
    let pool = Node::at("dma-pool", core::slice::from_ref(span));
    let pool = pool
        .with("compatible", "restricted-dma-pool")
        .with("phandle", POOL);
    Node::new("reserved-memory")
        .bus(2, 2)
        .with("ranges", EMPTY)
        .children([pool])
}

fn fixed(gic: &Gic) -> [Node; 3] {
    // Level-triggered, and on a GICv2 also wired to each of its CPUs.
    let flags = if gic.v3 { 0x4 } else { 0xff04 };
    let timers: Vec<u32> = [13, 14, 11, 10]
        .into_iter()
        .flat_map(|ppi| [1, ppi, flags])
        .collect();
    [
        Node::new("psci")
            .with("compatible", "arm,psci-1.0")
            .with("method", "hvc"),
        Node::new("timer")
            .with("compatible", "arm,armv8-timer")
            .with("interrupts", timers)
            .with("always-on", EMPTY),
        Node::new("apb-pclk")
            .with("compatible", "fixed-clock")
            .with("#clock-cells", 0u32)
            .with("clock-frequency", 24_000_000u32)
            .with("phandle", CLOCK),
    ]
}

fn gic(gic: &Gic) -> Node {
    let msi = |span: &Span| {
        Node::at("msi-controller", core::slice::from_ref(span))
            .with(
                "compatible",
                if gic.v3 {
                    "arm,gic-v3-its"
                } else {
                    "arm,gic-v2m-frame"
                },
            )
            .with("msi-controller", EMPTY)
            .with_some("#msi-cells", gic.v3.then_some(1u32))
            .with("phandle", MSI)
    };
    Node::at("interrupt-controller", &gic.registers)
        .with(
            "compatible",
            if gic.v3 {
                "arm,gic-v3"
            } else {
                "arm,cortex-a15-gic"
            },
        )
        .with("interrupt-controller", EMPTY)
        .with("#interrupt-cells", 3u32)
        .with_some(
            "#redistributor-regions",
            gic.v3.then(|| gic.registers.len() as u32 - 1),
        )
        .with("phandle", GIC)
        .with("ranges", EMPTY)
        .bus(2, 2)
        .children(gic.msi.iter().map(msi))
}

fn simple(kind: Kind, span: &Span, [number, trigger]: Interrupt, pool: Option<u32>) -> Node {
    let node =
        |name| Node::at(name, core::slice::from_ref(span)).with("interrupts", [0, number, trigger]);
    // Linux chooses a PrimeCell's driver by its id alone. If it read that from the device, the host
    // could have its clock turn out to be a UART, and take the console's place.
    let primecell = |name, id: u32, clocks: &[&str]| {
        node(name)
            .with("arm,primecell-periphid", id)
            .with("compatible", &[kind.compatible(), "arm,primecell"][..])
            .with("clock-names", clocks)
            .with("clocks", clocks.iter().map(|_| CLOCK).collect::<Vec<_>>())
    };
    match kind {
        Kind::Uart => primecell("serial", 0x0014_1011, &["uartclk", "apb_pclk"]),
        Kind::Clock => primecell("rtc", 0x0014_1031, &["apb_pclk"]),
        Kind::Gpio => primecell("gpio", 0x0004_1061, &["apb_pclk"])
            .with("gpio-controller", EMPTY)
            .with("#gpio-cells", 2u32),
        Kind::Virtio => node("virtio_mmio")
            .with("compatible", kind.compatible())
            .with_some("memory-region", pool),
    }
}

/// Linux names a device after its node. No device of the host's can have such a name.
fn services((transports, peers): &(Transports, &Peers)) -> impl Iterator<Item = Node> {
    let starts = transports
        .span
        .clone()
        .step_by(SERVICE_REGISTER_BYTES as usize);
    starts.zip(peers.iter()).map(|(start, peer)| {
        let name = format!("service-{}", until_nul(&peer.name).escape_ascii());
        Node::at(
            &name,
            core::slice::from_ref(&(start..start + SERVICE_REGISTER_BYTES)),
        )
        .with("compatible", Kind::Virtio.compatible())
        .with("interrupts", [0, transports.interrupt, EDGE_RISING])
    })
}

fn power_button() -> Node {
    let key = Node::new("poweroff")
        .with("gpios", [GPIO, POWER_PIN, 0])
        .with("linux,code", KEY_POWER);
    Node::new("gpio-keys")
        .with("compatible", "gpio-keys")
        .children([key])
}

fn pci(bridge: &Pci, gic: &Gic, pool: Option<u32>) -> Node {
    let window = |(space, bus, span): &(u32, u64, Span)| {
        [*space]
            .into_iter()
            .chain(split(*bus))
            .chain(span_cells(span))
    };
    let pin = |&(slot, pin, [number, trigger]): &(u32, u32, Interrupt)| {
        [slot, 0, 0, pin, GIC, 0, 0, 0, number, trigger]
    };
    Node::at("pcie", core::slice::from_ref(&bridge.ecam))
        .with("compatible", "pci-host-ecam-generic")
        .with("device_type", "pci")
        .bus(3, 2)
        .with("linux,pci-domain", 0u32)
        .with("bus-range", [0, bridge.last_bus])
        .with(
            "ranges",
            bridge.windows.iter().flat_map(window).collect::<Vec<_>>(),
        )
        .with("#interrupt-cells", 1u32)
        .with("interrupt-map-mask", [0x1800u32, 0, 0, 7])
        .with(
            "interrupt-map",
            bridge.pins.iter().flat_map(pin).collect::<Vec<_>>(),
        )
        .with_some("msi-map", gic.msi.as_ref().map(|_| [0, MSI, 0, 0x1_0000]))
        .with_some("memory-region", pool)
}

/// One bus. Nothing on it has a BAR, but Linux complains of a bridge that has no window for one.
fn mailbox_bridge(span: &Span) -> Node {
    const MEMORY: u32 = 2 << 24;
    const BUS_ADDRESS: u32 = 0x1000_0000;
    let middle = span.start.midpoint(span.end);
    let window = [MEMORY, 0, BUS_ADDRESS].into_iter();
    let window: Vec<u32> = window.chain(span_cells(&(middle..span.end))).collect();
    Node::at("pci", core::slice::from_ref(&(span.start..middle)))
        .with("compatible", "pci-host-ecam-generic")
        .with("device_type", "pci")
        .bus(3, 2)
        .with("linux,pci-domain", mailbox::DOMAIN)
        .with("bus-range", [0u32, 0])
        .with("ranges", window)
}

/// The highest place for a pool of `size` bytes that is clear of `taken`.
pub fn place_pool(ram: &[Span], taken: &Span, size: u64) -> Option<Span> {
    let ends = ram.iter().map(|span| span.end).chain([taken.start]);
    let places = ends.filter_map(|end| Some(end.checked_sub(size)?..end));
    let in_ram = |pool: &Span| {
        ram.iter()
            .any(|ram| ram.start <= pool.start && pool.end <= ram.end)
    };
    places
        .filter(|pool| in_ram(pool) && !crate::overlap(pool, taken))
        .max_by_key(|pool| pool.start)
}
