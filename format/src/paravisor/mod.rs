// SPDX-License-Identifier: GPL-2.0-only
//! The paravisor of a signed image: where it lies in the file, and what the shim tells it.
//!
//! It follows the shim's own code, within the pages that the manifest counts as the shim. So it is
//! measured with them, and Rcore need not know of it.
//!
//! The paravisor checks its header against `paravisor.h`, which the shim could read only with a C
//! parser.

pub mod console;
pub mod mailbox;

/// The second word of a shim that can start a paravisor. The size of its own code follows.
pub const SHIM_MARK: [u8; 4] = *b"KVMp";
/// What each vCPU takes of the paravisor's memory.
pub const STACK_BYTES: u64 = 0x4000;
/// The room in a [`Header`] for ranges of RAM.
pub const MAX_RAM_RANGES: usize = 16;
/// The room in a [`Header`] for regions.
pub const MAX_REGIONS: usize = 64;

/// With this word on its command line, a guest with services also finds the host's disks and cards.
pub const HOST_DEVICES: &str = "krustvm.host_devices";
/// The most services of one guest.
pub const MOST_SERVICES: usize = 8;
/// The registers of one service's virtio-mmio transport.
pub const SERVICE_REGISTER_BYTES: u64 = 0x200;
/// The heap that each service adds, for the records of its link's requests.
pub const SERVICE_HEAP_BYTES: u64 = 512 << 10;

/// Splits the shim of an image into its own code and its paravisor, if it has one.
pub fn split_shim(shim: &[u8]) -> (&[u8], Option<&[u8]>) {
    let parts = || {
        let own_size = shim.get(4..)?.strip_prefix(&SHIM_MARK)?.first_chunk()?;
        shim.split_at_checked(u64::from_le_bytes(*own_size).try_into().ok()?)
    };
    match parts() {
        Some((own, paravisor)) if !paravisor.is_empty() => (own, Some(paravisor)),
        _ => (shim, None),
    }
}

/// The parts of the machine that a signed guest's paravisor stands in front of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Part {
    PciConfig = 0,
    PciIo = 1,
    PciMemory = 2,
    VirtioMmio = 3,
    Redistributors = 4,
    Its = 5,
    Mailbox = 9,
    Console = 10,
    Services = 11,
    Distributor = 12,
}

/// Guest addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Range {
    pub base: u64,
    pub size: u64,
}

/// The addresses of one [`Part`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Region {
    pub part: u64,
    pub range: Range,
    pub bus_address: u64,
}

/// The start of the paravisor's image, which is `struct krustvm_paravisor_header`.
#[repr(C)]
#[allow(missing_docs)]
pub struct Header {
    pub code: u64,
    pub size: u64,
    pub max_pool: u64,
    pub guest_pc: u64,
    pub nr_vcpus: u64,
    pub nr_ram: u64,
    pub ram: [Range; MAX_RAM_RANGES],
    pub nr_regions: u64,
    pub regions: [Region; MAX_REGIONS],
    pub console_key: [u8; 32],
    pub console_sender: [u8; 32],
    pub service_interrupt: u64,
    pub hides_hosts_io: u64,
}
