// SPDX-License-Identifier: GPL-2.0-only
//! What a sandbox sees, and all that it can ask of the kernel.
//!
//! The kernel trusts no sandbox. It knows which client each is for, so no call names a client, and a
//! sandbox that has been taken over can do only what its own client could have asked for.

use krustvm_format::ring::{IDENTITY_BYTES, LINK_BYTES};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::config::Mac;

/// Where a sandbox has its program. It has the last 32 MiB of the address space.
pub const CODE: u64 = 0xffff_ffff_fe00_0000;
/// Where its stack is. The pages on both sides are left out.
pub const STACK: u64 = CODE + 0x4_0000;
/// The bytes of that.
pub const STACK_BYTES: usize = 16 << 10;
/// Where it has the memory that it shares with the kernel and the device.
pub const STAGING: u64 = CODE + 0x10_0000;
/// The bytes of that. A disk's request has the same place there as in the link.
pub const STAGING_BYTES: usize = LINK_BYTES;
/// Where it has its client's pages.
pub const LINK: u64 = CODE + 0x20_0000;

/// A disk's unit of address.
pub const SECTOR: u64 = 512;
/// The most requests of one sandbox that a disk has at once.
pub const MOST_TAGS: usize = 64;
/// The most bytes of an Ethernet frame, with a VLAN tag and without its checksum.
pub const MOST_FRAME_BYTES: usize = 1518;

/// What a sandbox is told as it starts.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Terms {
    /// The sectors of its client's range of the disk.
    pub sectors: u64,
    /// The bytes of the disk's own blocks.
    pub block_bytes: u32,
    /// The most bytes of one request.
    pub most_bytes: u32,
    /// How many tags it may use.
    pub tags: u32,
    /// Its client's address on the network.
    pub mac: Mac,
    /// Its client's own key, if the disk is encrypted.
    pub key: [u8; 64],
    /// What must stay the same for as long as its client runs.
    pub identity: [u8; IDENTITY_BYTES],
}

impl Terms {
    /// Nothing at all.
    pub const NONE: Self = Self {
        sectors: 0,
        block_bytes: 0,
        most_bytes: 0,
        tags: 0,
        mac: [0; _],
        key: [0; _],
        identity: [0; _],
    };
}

/// What a disk is to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operation {
    #[default]
    Read,
    Write,
    Flush,
}

/// A request to the disk. `sector` counts within the client's range, and `offset` within the staging.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Command {
    pub operation: Operation,
    pub tag: u64,
    pub sector: u64,
    pub offset: u64,
    pub bytes: u64,
}

/// A call to the kernel, with `svc #0`. It gives a word, or nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Ends the turn, until the client or the device has news.
    Wait,
    /// Ends the turn, with work left.
    Yield,
    /// Ends the sandbox, because its client has broken the rules.
    Quit,
    /// Rings the client's doorbell at the end of the turn.
    Ring,
    /// Gives 0 if the disk has taken the command.
    Submit(Command),
    /// Gives a tag whose command has ended, plus its [`Outcome`].
    Finished,
    /// Sends this many bytes from the start of the staging. Gives nothing if there is no room yet.
    Send(u64),
    /// Takes up to so many frames, and gives their [`Slots`]. They stay there until the next such call.
    Receive(u64),
}

/// Some places in a row of a sandbox's inbox, which is a ring. Each has an [`Envelope`] and its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Slots {
    pub first: u32,
    pub count: u32,
}

impl Slots {
    /// How many an inbox has.
    pub const IN_INBOX: u32 = 256;
    /// The bytes of one.
    pub const BYTES: usize = 2048;

    /// Where the slot with this `number` is in the staging. They follow the frame that is being sent.
    pub const fn offset(number: u32) -> usize {
        (1 + number % Self::IN_INBOX) as usize * Self::BYTES
    }
}

/// What the kernel knows of the frame that follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Envelope {
    /// Its length.
    pub bytes: u64,
    /// 1 if the card has found its TCP or UDP checksum right.
    pub is_checked: u64,
}

/// How a disk has ended a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It has succeeded.
    Done = 0,
    /// It has failed, and would again.
    Failed = 1,
    /// It has failed, and another try may succeed.
    TryAgain = 2,
}

impl Outcome {
    /// The answer to [`Call::Finished`], for the command with this `tag`.
    pub fn join(self, tag: u32) -> u64 {
        u64::from(tag) | (self as u64) << 32
    }

    /// Gives the tag and the outcome in such an answer.
    #[inline]
    pub fn split(answer: u64) -> (usize, Self) {
        let outcome = match answer >> 32 {
            0 => Self::Done,
            1 => Self::Failed,
            _ => Self::TryAgain,
        };
        (answer as u32 as usize, outcome)
    }
}

/// Stands for nothing in x0.
pub const NOTHING: u64 = u64::MAX;

impl Call {
    /// As x0 to x4 have it.
    #[inline(always)]
    pub fn encode(self) -> [u64; 5] {
        match self {
            Self::Wait => [0; 5],
            Self::Yield => [1, 0, 0, 0, 0],
            Self::Quit => [2, 0, 0, 0, 0],
            Self::Ring => [3, 0, 0, 0, 0],
            Self::Finished => [4, 0, 0, 0, 0],
            Self::Send(bytes) => [5, bytes, 0, 0, 0],
            Self::Receive(most) => [6, most, 0, 0, 0],
            Self::Submit(command) => [
                7 + command.operation as u64,
                command.tag,
                command.sector,
                command.offset,
                command.bytes,
            ],
        }
    }

    /// Takes any words.
    #[inline]
    pub fn decode([number, first, sector, offset, bytes]: [u64; 5]) -> Option<Self> {
        let submit = |operation| {
            Self::Submit(Command {
                operation,
                tag: first,
                sector,
                offset,
                bytes,
            })
        };
        Some(match number {
            0 => Self::Wait,
            1 => Self::Yield,
            2 => Self::Quit,
            3 => Self::Ring,
            4 => Self::Finished,
            5 => Self::Send(first),
            6 => Self::Receive(first),
            7 => submit(Operation::Read),
            8 => submit(Operation::Write),
            9 => submit(Operation::Flush),
            _ => return None,
        })
    }
}
