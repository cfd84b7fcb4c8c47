// SPDX-License-Identifier: GPL-2.0-only
//! The registers of Arm's PL011 UART, and their bits.

pub const DATA: u64 = 0x00;
pub const FLAGS: u64 = 0x18;
pub const FIRST_SETTING: u64 = 0x20;
pub const LINE_CONTROL: u64 = 0x2c;
pub const CONTROL: u64 = 0x30;
pub const INTERRUPT_MASK: u64 = 0x38;
pub const FIRST_ID: u64 = 0xfe0;
pub const END: u64 = 0x1000;

/// CTS, DSR and DCD.
pub const PEER_READY: u64 = 0b111;
pub const RECEIVE_EMPTY: u64 = 1 << 4;
pub const SEND_EMPTY: u64 = 1 << 7;

pub const EIGHT_BITS_WITH_FIFO: u64 = 0b111 << 4;
pub const ON_AND_SENDING: u64 = 1 << 0 | 1 << 8;

/// The peripheral's and the PrimeCell's, a byte in each word.
pub const IDS: [u8; 8] = [0x11, 0x10, 0x14, 0x00, 0x0d, 0xf0, 0x05, 0xb1];
/// No revision has a smaller one.
pub const FIFO_BYTES: usize = 16;
