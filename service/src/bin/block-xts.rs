// SPDX-License-Identifier: GPL-2.0-only
//! The program for an encrypted disk.

#![no_std]
#![no_main]

use krustvm_service::encryption::Xts;
use krustvm_service::program::block::Block;

krustvm_service::program!(Block<Xts>);
