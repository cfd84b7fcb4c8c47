// SPDX-License-Identifier: GPL-2.0-only
//! A VM and its host, laid out like QEMU's `virt`.

pub mod device;
pub mod heap;
pub mod host;
pub mod ledger;
pub mod link;
pub mod memory;
pub mod owned;
pub mod pci;
pub mod platform;
pub mod transport;
pub mod vm;

use krustvm_paravisor::Span;

pub const PAGE: u64 = 4096;

pub const RAM: Span = 0x4000_0000..0x4490_0000;
/// The paravisor's memory. It has guest RAM on both sides.
pub const OWN: Span = 0x4380_0000..0x4480_0000;
/// The pool starts here. Below it are the paravisor's image, stacks and heap.
pub const POOL: u64 = OWN.start + 0x10_0000;

pub const FLASH: [Span; 2] = [0..0x0400_0000, 0x0400_0000..0x0800_0000];
pub const UART: Span = 0x0900_0000..0x0900_1000;
/// Only a signed guest has this.
pub const MAILBOX: Span = 0x0c00_0000..0x0c20_0000;
/// So has one service's transport, whose link has these pages.
pub const SERVICE: Span = 0x0c20_0000..0x0c20_0200;
pub const LINK: Span = OWN.end - (1 << 20)..OWN.end;
pub const DISTRIBUTOR: Span = 0x0800_0000..0x0801_0000;
pub const SERVICE_INTERRUPT: u64 = 255;
pub const VCPUS: u64 = 2;
pub const ITS: Span = 0x0808_0000..0x080a_0000;
pub const REDISTRIBUTOR_BYTES: u64 = 0x2_0000;
/// This has room for more redistributors than there are vCPUs.
pub const REDISTRIBUTORS: Span = 0x080a_0000..0x0812_0000;
pub const FW_CFG: Span = 0x0902_0000..0x0902_0018;
pub const MMIO_BYTES: u64 = 0x200;
pub const MMIO: Span = 0x0a00_0000..0x0a00_0800;
pub const PCI_MEMORY: Span = 0x1000_0000..0x3eff_0000;
/// This starts at 0 on the bus.
pub const PCI_IO: Span = 0x3eff_0000..0x3f00_0000;
pub const PCI_CONFIG: Span = 0x3f00_0000..0x4000_0000;

/// The bits of a value of `size` bytes.
pub fn mask(size: u64) -> u64 {
    u64::MAX >> (64 - 8 * size)
}

pub fn covers(outer: &Span, inner: &Span) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

pub fn overlap(a: &Span, b: &Span) -> bool {
    a.start < b.end && b.start < a.end
}
