// SPDX-License-Identifier: GPL-2.0-only
//! The registers through which a guest with no driver asks for reports and sealing keys.
//!
//! They are the configuration space of a PCI function. docs/reference/guest-interface.md describes
//! them. A guest's `krustvm` command may be of another release than its image, so none ever moves.

/// The function's PCI domain. The host's own bridge is always domain 0.
pub const DOMAIN: u32 = 1;
/// The bytes of the configuration space.
pub const SPACE_BYTES: usize = 0x1000;
/// Its start: the ids, no command or status, revision 1, and the class of a host bridge.
pub const IDENTITY: [u8; 12] = *b"KrMb\0\0\0\0\x01\0\0\x06";

/// The arguments of the next command. They can only be written.
pub const REQUEST: usize = 0x200;
/// The bytes of those arguments.
pub const REQUEST_BYTES: usize = 64;
/// A write of this word runs the command in its low byte. The rest is the caller's to choose.
pub const COMMAND: usize = 0x240;
/// This word is 0, or the reason for a refusal.
pub const STATUS: usize = 0x244;
/// This word has the bytes of the reply.
pub const REPLY_SIZE: usize = 0x248;
/// The reply, which may reach up to the receipt.
pub const REPLY: usize = 0x400;
/// This word repeats the command that the reply answers. A read of it wipes the reply.
pub const RECEIPT: usize = 0xffc;

/// The command for a report.
pub const REPORT: u8 = 1;
/// The command for a sealing key.
pub const SEALING_KEY: u8 = 2;

/// The reasons that a guest's owner can do something about, as `error.h` numbers them.
#[allow(missing_docs)]
pub mod refusal {
    pub const NEWER_IMAGE: u32 = 22;
    pub const POLICY: u32 = 26;
    pub const NO_SECRET: u32 = 28;
}
