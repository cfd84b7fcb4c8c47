// SPDX-License-Identifier: GPL-2.0-only
//! The GICv3's virtual CPU interface.
//!
//! Between runs it is off and its list registers are empty, so that a run with no interrupt to
//! offer has nothing to switch but the guest's own priorities.

use super::registers::*;
use crate::abi;
use crate::arch::state::GicRegisters;
use crate::arch::world::Interrupts;
use crate::arch::{bits, field};

const HCR_EN: u64 = 1 << 0;
const VTR_LISTREGS: u64 = bits(4, 0);
const VTR_PREBITS: u64 = bits(28, 26);
/// `PREbits` when one register holds all the active priorities of a group.
const PREBITS_ONE_REGISTER: u64 = 4;

/// An instruction names its register, so an index has to become a branch.
macro_rules! indexed {
    ($read:ident, $write:ident: $($index:literal $register:ident),+) => {
        fn $read(index: usize) -> u64 {
            match index { $($index => $register.get(),)+ _ => 0 }
        }

        fn $write(index: usize, value: u64) {
            match index { $($index => $register.set(value),)+ _ => {} }
        }
    };
}

indexed!(ap0r, set_ap0r: 0 ICH_AP0R0_EL2, 1 ICH_AP0R1_EL2, 2 ICH_AP0R2_EL2, 3 ICH_AP0R3_EL2);
indexed!(ap1r, set_ap1r: 0 ICH_AP1R0_EL2, 1 ICH_AP1R1_EL2, 2 ICH_AP1R2_EL2, 3 ICH_AP1R3_EL2);
indexed!(lr, set_lr:
    0 ICH_LR0_EL2, 1 ICH_LR1_EL2, 2 ICH_LR2_EL2, 3 ICH_LR3_EL2, 4 ICH_LR4_EL2, 5 ICH_LR5_EL2,
    6 ICH_LR6_EL2, 7 ICH_LR7_EL2, 8 ICH_LR8_EL2, 9 ICH_LR9_EL2, 10 ICH_LR10_EL2, 11 ICH_LR11_EL2,
    12 ICH_LR12_EL2, 13 ICH_LR13_EL2, 14 ICH_LR14_EL2, 15 ICH_LR15_EL2);

/// This CPU's interface.
#[derive(Clone, Copy)]
pub struct Gic {
    pub vtr: u64,
    pub list_registers: usize,
    priority_registers: usize,
}

impl Gic {
    pub fn probe() -> Self {
        let vtr = ICH_VTR_EL2.get();
        let list_registers = (field(vtr, VTR_LISTREGS) as usize).saturating_add(1);
        Self {
            vtr,
            list_registers: list_registers.min(abi::MAX_LRS),
            priority_registers: 1 << field(vtr, VTR_PREBITS).saturating_sub(PREBITS_ONE_REGISTER),
        }
    }

    pub fn reset(&self) {
        ICH_HCR_EL2.set(0);
        for index in 0..self.list_registers {
            set_lr(index, 0);
        }
    }

    #[inline(always)]
    pub fn load(&self, guest: &GicRegisters, interrupts: &Interrupts) {
        ICH_VMCR_EL2.set(guest.vmcr);
        let priorities = guest
            .ap0r
            .iter()
            .zip(&guest.ap1r)
            .take(self.priority_registers);
        for (index, (&group0, &group1)) in priorities.enumerate() {
            set_ap0r(index, group0);
            set_ap1r(index, group1);
        }
        if interrupts.needs_interface() {
            for (index, &value) in interrupts.used().iter().enumerate() {
                set_lr(index, value);
            }
            ICH_HCR_EL2.set(interrupts.hcr);
        }
    }

    /// `ICH_HCR_EL2`.
    pub fn controls(&self) -> u64 {
        ICH_HCR_EL2.get()
    }

    /// Turns the interface on if its last list register is empty, and gives what `ICH_HCR_EL2` was.
    pub fn borrow_last(&self) -> Option<u64> {
        if lr(self.list_registers.wrapping_sub(1)) != 0 {
            return None;
        }
        let controls = ICH_HCR_EL2.get();
        ICH_HCR_EL2.set(controls | HCR_EN);
        Some(controls)
    }

    pub fn set_last(&self, value: u64) {
        set_lr(self.list_registers.wrapping_sub(1), value);
    }

    /// Undoes [`Self::borrow_last`], and gives what the register has become.
    pub fn return_last(&self, controls: u64) -> u64 {
        let value = lr(self.list_registers.wrapping_sub(1));
        self.set_last(0);
        ICH_HCR_EL2.set(controls);
        value
    }

    #[inline(always)]
    pub fn save(&self, interrupts: &mut Interrupts) -> GicRegisters {
        let mut guest = GicRegisters {
            vmcr: ICH_VMCR_EL2.get(),
            ..Default::default()
        };
        let priorities = guest
            .ap0r
            .iter_mut()
            .zip(&mut guest.ap1r)
            .take(self.priority_registers);
        for (index, (group0, group1)) in priorities.enumerate() {
            *group0 = ap0r(index);
            *group1 = ap1r(index);
        }
        if interrupts.needs_interface() {
            ICH_HCR_EL2.set(0);
            for (index, value) in interrupts.used_mut().iter_mut().enumerate() {
                *value = lr(index);
                set_lr(index, 0);
            }
        }
        guest
    }
}
