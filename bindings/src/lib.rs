// SPDX-License-Identifier: GPL-2.0-only
//! The headers in `include/krustvm`, as Rust types.

#![no_std]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
