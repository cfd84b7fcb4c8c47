// SPDX-License-Identifier: GPL-2.0-only
//! The paravisor's own code, between the guest in `guest/` and the VM and host in `model/`.
//!
//! The model checks each of the paravisor's accesses as it is made, so every test also asserts that
//! only the guest's rings and the buffers of requests in flight are touched or shown to the host.
//! It is one program, so that it links once.

mod guest;
mod model;
mod random;

mod balloon;
mod broken_drivers;
mod console;
mod costs;
mod discovery;
mod fuzz_driver;
mod fuzz_host;
mod fuzz_room;
mod fw_cfg;
mod gic;
mod lying_devices;
mod mailbox;
mod notes;
mod notifications;
mod oracle;
mod owned;
mod resets;
mod retiring;
mod room;
mod round_trips;
mod services;
mod too_large;
mod windows;
