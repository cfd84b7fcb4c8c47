// SPDX-License-Identifier: GPL-2.0-only
//! The network service's kernel.

#![no_std]
#![no_main]

use krustvm_service::bare::kernel::igb::Igb;

krustvm_service::kernel!(Igb);
