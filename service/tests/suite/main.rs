// SPDX-License-Identifier: GPL-2.0-only
//! The sandboxes' programs and the kernel's rules, between a client and a device that are played here.

mod block;
mod formats;
mod label;
mod net;
mod offloads;
mod rig;
mod rules;
