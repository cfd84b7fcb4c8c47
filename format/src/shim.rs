// SPDX-License-Identifier: GPL-2.0-only
//! What a shim asks of Rcore. Each image carries its shim, so these numbers never change.
//! Rcore checks them against `guest.h`, which the shim could read only with a C parser.

/// Gives the RAM range whose index is in x1.
pub const CALL_RAM: u64 = 0xc600_4b84;
/// Ends the VM, and tells the host the [`Refusal`] in x1.
pub const CALL_REFUSE: u64 = 0xc600_4b85;

/// Why a shim did not start its kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Refusal {
    Kernel = 1,
    Initrd,
    Padding,
    Placement,
    DeviceTree,
    Pool,
    Bug,
    Paravisor,
    Console,
}
