// SPDX-License-Identifier: GPL-2.0-only
//! The program for a disk that is not encrypted.

#![no_std]
#![no_main]

use krustvm_service::program::block::{Block, Plain};

krustvm_service::program!(Block<Plain>);
