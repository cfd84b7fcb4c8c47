// SPDX-License-Identifier: GPL-2.0-only
//! The shim and the command have their numbers from `format/`, and the paravisor has its own from
//! the C headers. The build fails here if the two disagree.

use core::mem::offset_of;

use krustvm_format::paravisor::{self as format, mailbox};

use crate::abi;

macro_rules! same_layout {
    ($ours:ty, $theirs:ty: $($field:ident),+) => {
        assert!(size_of::<$ours>() == size_of::<$theirs>());
        $(assert!(offset_of!($ours, $field) == offset_of!($theirs, $field));)+
    };
}

macro_rules! same_parts {
    ($($part:ident),+) => {
        $(assert!(abi::Part::$part as u64 == format::Part::$part as u64);)+
    };
}

const _: () = {
    same_layout!(abi::Range, format::Range: base, size);
    same_layout!(abi::Region, format::Region: part, range, bus_address);
    same_layout!(abi::ParavisorHeader, format::Header: code, size, max_pool, guest_pc, nr_vcpus);
    same_layout!(abi::ParavisorHeader, format::Header: nr_ram, ram, nr_regions, regions);
    same_layout!(abi::ParavisorHeader, format::Header: console_key, console_sender);
    same_layout!(abi::ParavisorHeader, format::Header: service_interrupt);
    same_parts!(PciConfig, PciIo, PciMemory, VirtioMmio, Redistributors, Its);
    same_parts!(Mailbox, Console, Services, Distributor);
    assert!(abi::LINK_BYTES == krustvm_format::ring::LINK_BYTES as u64);
    assert!(abi::PARAVISOR_STACK_BYTES == format::STACK_BYTES);
    assert!(abi::Error::NewerImage as u32 == mailbox::refusal::NEWER_IMAGE);
    assert!(abi::Error::Policy as u32 == mailbox::refusal::POLICY);
    assert!(abi::Error::NoSecret as u32 == mailbox::refusal::NO_SECRET);
};
