// SPDX-License-Identifier: GPL-2.0-only
//! The service's two interrupts: its device's, and a slow tick. Both only wake it, or end a turn.
//!
//! The host plays the GIC, and reads the ITS's commands and the LPI's settings from two granted
//! pages. Whatever it does with them, it can only wake the service too often or too late.

use core::arch::asm;

use aarch64_cpu::registers::{CNTV_CTL_EL0, CNTV_CVAL_EL0, Writeable};
use krustvm_format::PAGE;

use super::memory::{Buffer, Memory};
use super::mmio::Registers;
use super::pci::Function;
use super::tree::Machine;
use super::{rcore, time};
use crate::config::GRANTED_BYTES;

const TICK_MICROSECONDS: u64 = 100_000;

const TIMER: u64 = 27;
const LPI: u64 = 8192;
const SPURIOUS: u64 = 1023;
const FRAME: usize = 0x1_0000;
const VALID: u64 = 1 << 63;

const GICD_CTLR: u64 = 0x0000;
const GICD_CTLR_ARE_AND_GROUP_1: u32 = 1 << 4 | 1 << 1;
const GICR_CTLR: u64 = 0x0000;
const GICR_PROPBASER: u64 = 0x0070;
const GICR_PENDBASER: u64 = 0x0078;
const GICR_IGROUPR0: u64 = 0x1_0080;
const GICR_ISENABLER0: u64 = 0x1_0100;
/// For 14 bits of INTID, which is the least that has an LPI.
const PROPBASER_IDBITS: u64 = 13;
/// The table is zero, and need not be read.
const PENDBASER_PTZ: u64 = 1 << 62;
const LPI_ENABLED: u8 = 0b11;

const GITS_CTLR: u64 = 0x0000;
const GITS_CBASER: u64 = 0x0080;
const GITS_CWRITER: u64 = 0x0088;
/// KVM has the devices' table in the first, and the collections' in the second.
const GITS_BASERS: [u64; 2] = [0x0100, 0x0108];
const GITS_TRANSLATER: u64 = 0x1_0040;
const MAPD: u64 = 0x08;
const MAPC: u64 = 0x09;
const MAPTI: u64 = 0x0a;

pub struct Gic(());

impl Gic {
    pub fn start(machine: &Machine, memory: &mut Memory, device: &Function) -> Self {
        // KVM keeps the ITS's tables to itself, so every other address can be this one too.
        let shared = memory.take_aligned(FRAME, FRAME);
        rcore::grant_to_host(shared.address(), GRANTED_BYTES);
        // The commands come first, since KVM rounds their address down to a multiple of 64 KiB.
        let (commands, settings) = (shared.part(0, PAGE), shared.part(PAGE, PAGE));
        settings.set(0, LPI_ENABLED);

        let redistributor = machine.redistributor;
        machine
            .distributor
            .write(GICD_CTLR, GICD_CTLR_ARE_AND_GROUP_1);
        redistributor.write(GICR_IGROUPR0, u32::MAX);
        redistributor.write(GICR_ISENABLER0, 1 << TIMER);
        redistributor.write_wide(GICR_PROPBASER, settings.address() | PROPBASER_IDBITS);
        redistributor.write_wide(GICR_PENDBASER, shared.address() | PENDBASER_PTZ);
        redistributor.write(GICR_CTLR, 1);
        map_lpi(machine.its, commands, shared.address(), device.requester);
        device.enable_interrupt(machine.its.address() + GITS_TRANSLATER);

        // SAFETY: these only let interrupts through to this vCPU, which has them masked.
        unsafe {
            asm!("msr icc_pmr_el1, {}", "msr icc_igrpen1_el1, {}", "isb", in(reg) 0xff_u64,
                 in(reg) 1_u64, options(nomem, nostack));
        }
        set_tick();
        CNTV_CTL_EL0.set(1);
        Self(())
    }

    /// Takes and ends the interrupts that are pending, and says whether the tick was one.
    pub fn end_interrupts(&mut self) -> bool {
        let mut has_ticked = false;
        // A host may offer them without end.
        for _ in 0..4 {
            let id: u64;
            // SAFETY: this changes only the GIC's state.
            unsafe { asm!("mrs {}, icc_iar1_el1", out(reg) id, options(nomem, nostack)) };
            if id == SPURIOUS {
                break;
            }
            if id == TIMER {
                set_tick();
                has_ticked = true;
            }
            // SAFETY: as above. The timer's new value has taken effect before its interrupt ends.
            unsafe {
                asm!("isb", "msr icc_eoir1_el1, {}", "isb", in(reg) id, options(nomem, nostack))
            };
        }
        has_ticked
    }
}

fn set_tick() {
    CNTV_CVAL_EL0.set(time::after_microseconds(TICK_MICROSECONDS));
}

/// Has event 0 of the function with this `requester` id raise the LPI.
fn map_lpi(its: Registers, commands: Buffer, tables: u64, requester: u64) {
    for register in GITS_BASERS {
        its.write_wide(register, VALID | tables);
    }
    its.write_wide(GITS_CBASER, VALID | commands.address());
    its.write(GITS_CTLR, 1);
    let list = [
        [MAPC, 0, VALID, 0],
        [MAPD | requester << 32, 0, VALID | tables, 0],
        [MAPTI | requester << 32, LPI << 32, 0, 0],
    ];
    commands.set(0, list);
    its.write(GITS_CWRITER, size_of_val(&list) as u32);
}
