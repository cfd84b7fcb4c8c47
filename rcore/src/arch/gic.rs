// SPDX-License-Identifier: GPL-2.0-only
//! The GICv3's ITS and redistributors, by their names in Arm IHI 0069.

#![allow(missing_docs)]

/// The size of a frame of registers.
pub const FRAME: u64 = 0x1_0000;
pub const FIRST_LPI: u64 = 8192;

pub mod gicr {
    use crate::arch::bits;

    pub const CTLR: u64 = 0x00;
    pub const TYPER: u64 = 0x08;
    pub const WAKER: u64 = 0x14;
    pub const PROPBASER: u64 = 0x70;
    pub const PENDBASER: u64 = 0x78;
    pub const INVLPIR: u64 = 0xa0;
    pub const INVALLR: u64 = 0xb0;
    pub const SYNCR: u64 = 0xc0;
    pub const PIDR2: u64 = 0xffe8;
    pub const ISPENDR0: u64 = 0x1_0200;
    pub const ICPENDR0: u64 = 0x1_0280;

    pub const CTLR_ENABLE_LPIS: u64 = 1 << 0;
    pub const TYPER_PROCESSOR_NUMBER: u64 = bits(23, 8);
    pub const WAKER_PROCESSOR_SLEEP: u64 = 1 << 1;
    pub const PROPBASER_IDBITS: u64 = bits(4, 0);
    pub const PROPBASER_ADDRESS: u64 = bits(51, 12);
    pub const PENDBASER_ADDRESS: u64 = bits(51, 16);
}

pub mod gits {
    use crate::arch::bits;

    pub const CTLR: u64 = 0x00;
    pub const IIDR: u64 = 0x04;
    pub const TYPER: u64 = 0x08;
    pub const CBASER: u64 = 0x80;
    pub const CWRITER: u64 = 0x88;
    pub const CREADR: u64 = 0x90;
    pub const BASER: u64 = 0x100;
    pub const PIDR2: u64 = 0xffe8;
    pub const TRANSLATER: u64 = 0x1_0040;

    pub const CTLR_ENABLED: u64 = 1 << 0;
    pub const CTLR_IMDE: u64 = 1 << 1;
    pub const CTLR_QUIESCENT: u64 = 1 << 31;
    pub const TYPER_PTA: u64 = 1 << 19;
    pub const TYPER_HCC: u64 = bits(31, 24);
    /// In `CWRITER` and `CREADR`.
    pub const OFFSET: u64 = bits(19, 5);
    pub const CREADR_STALLED: u64 = 1 << 0;
}

/// `GITS_BASER<n>`. `GITS_CBASER` and a level 1 entry have some of the same fields.
pub mod baser {
    use crate::arch::bits;

    pub const SIZE: u64 = bits(7, 0);
    pub const PAGE_SIZE: u64 = bits(9, 8);
    pub const ADDRESS: u64 = bits(47, 12);
    /// Except in `GITS_BASER<n>`.
    pub const WIDE_ADDRESS: u64 = bits(51, 12);
    pub const ENTRY_SIZE: u64 = bits(52, 48);
    pub const TYPE: u64 = bits(58, 56);
    pub const TYPE_DEVICES: u64 = 0b001;
    pub const TYPE_COLLECTIONS: u64 = 0b100;
    pub const INDIRECT: u64 = 1 << 62;
    pub const VALID: u64 = 1 << 63;
}

pub mod command {
    use crate::arch::bits;

    pub const BYTES: u64 = 32;

    pub const MOVI: u64 = 0x01;
    pub const INT: u64 = 0x03;
    pub const CLEAR: u64 = 0x04;
    pub const SYNC: u64 = 0x05;
    pub const MAPD: u64 = 0x08;
    pub const MAPC: u64 = 0x09;
    pub const MAPTI: u64 = 0x0a;
    pub const MAPI: u64 = 0x0b;
    pub const INV: u64 = 0x0c;
    pub const INVALL: u64 = 0x0d;
    pub const MOVALL: u64 = 0x0e;
    pub const DISCARD: u64 = 0x0f;

    // Word 0.
    pub const OPCODE: u64 = bits(7, 0);
    pub const DEVICE_ID: u64 = bits(63, 32);
    // Word 1.
    pub const SIZE: u64 = bits(4, 0);
    pub const EVENT_ID: u64 = bits(31, 0);
    pub const PINTID: u64 = bits(63, 32);
    // Word 2, and `RDBASE` in word 3 too.
    pub const ICID: u64 = bits(15, 0);
    pub const RDBASE: u64 = bits(51, 16);
    pub const V: u64 = 1 << 63;
}
