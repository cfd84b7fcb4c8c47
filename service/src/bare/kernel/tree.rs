// SPDX-License-Identifier: GPL-2.0-only
//! Finds the devices in the tree that the shim has written. It has checked that none lies in RAM.

use dtoolkit::fdt::{Fdt, FdtNode};
use dtoolkit::{Node, Property};

use super::console;
use super::mmio::Registers;

/// The kernel maps no address beyond this.
const MAPPED: u64 = 1 << 39;
const PCI_MEMORY_32: u32 = 2 << 24;

pub struct Machine {
    pub distributor: Registers,
    pub redistributor: Registers,
    pub its: Registers,
    /// The configuration space of bus 0.
    pub bus: Registers,
    /// The PCI window below 4 GiB, and where that starts on the bus.
    pub window: core::ops::Range<u64>,
    pub window_on_bus: u64,
}

impl Machine {
    /// This also opens the console.
    pub fn read(blob: &[u8]) -> Option<Self> {
        let root = Fdt::new(blob).ok()?.root();
        if let Some(uart) = child(root, "serial@").and_then(|uart| registers(uart, 0)) {
            console::open(uart.address());
        }
        let (gic, pci) = (child(root, "interrupt-controller@")?, child(root, "pcie@")?);
        let mut windows = (0..)
            .step_by(7)
            .map_while(|at| Some((at, cell(pci, "ranges", at)?)));
        let (at, _) = windows.find(|&(_, space)| space == PCI_MEMORY_32)?;
        let start = wide(pci, "ranges", at + 3)?;
        let end = start + wide(pci, "ranges", at + 5)?;
        Some(Self {
            distributor: registers(gic, 0)?,
            redistributor: registers(gic, 1)?,
            its: registers(child(gic, "msi-controller@")?, 0)?,
            bus: registers(pci, 0)?,
            window: start..end.min(MAPPED),
            window_on_bus: wide(pci, "ranges", at + 1)?,
        })
    }
}

fn child<'a>(parent: FdtNode<'a>, prefix: &str) -> Option<FdtNode<'a>> {
    parent
        .children()
        .find(|node| node.name().starts_with(prefix))
}

fn cell(node: FdtNode, name: &str, index: usize) -> Option<u32> {
    let property = node.property(name)?;
    let cells = property.value().as_chunks().0;
    cells.get(index).copied().map(u32::from_be_bytes)
}

fn wide(node: FdtNode, name: &str, index: usize) -> Option<u64> {
    Some(u64::from(cell(node, name, index)?) << 32 | u64::from(cell(node, name, index + 1)?))
}

fn registers(node: FdtNode, block: usize) -> Option<Registers> {
    let address = wide(node, "reg", 4 * block).filter(|&address| address < MAPPED)?;
    // SAFETY: the shim has checked that the block is no RAM, and as large as its driver needs.
    Some(unsafe { Registers::at(address) })
}
