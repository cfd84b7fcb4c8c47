// SPDX-License-Identifier: GPL-2.0-only
//! Makes whoever is loaded at EL1, host or guest, take a synchronous exception as hardware would.

use crate::arch::state::{Exception, Registers, pstate};
use crate::arch::syndrome::{Syndrome, class, esr};
use crate::arch::{bits, flag, to_field};
use crate::hardware::Cpu;

const SCTLR_SPAN: u64 = 1 << 23;
const SCTLR_DSSBS: u64 = 1 << 44;
const VBAR_ADDRESS: u64 = bits(63, 11);

const VECTOR_CURRENT_SP0: u64 = 0x000;
const VECTOR_CURRENT_SPX: u64 = 0x200;
const VECTOR_LOWER_AARCH64: u64 = 0x400;
const VECTOR_LOWER_AARCH32: u64 = 0x600;

/// The instruction that trapped is undefined.
pub fn undefined(cpu: &mut Cpu, registers: &mut Registers) {
    take(cpu, registers, to_field(class::UNKNOWN, esr::EC) | esr::IL, None);
}

/// The access in `abort` ends in an external abort. `marker` is added to its syndrome.
pub fn external_abort(cpu: &mut Cpu, registers: &mut Registers, abort: &Syndrome, marker: u64) {
    let class = abort.class() | flag(registers.in_el1(), class::SAME_LEVEL);
    let access = flag(abort.class() == class::DATA_ABORT, abort.esr & (esr::WNR | esr::CM));
    let syndrome = to_field(class, esr::EC) | esr::IL | access | esr::FSC_EXTERNAL | marker;
    take(cpu, registers, syndrome, Some(abort.far));
}

fn take(cpu: &mut Cpu, registers: &mut Registers, esr: u64, far: Option<u64>) {
    let old = registers.pstate;
    let (vbar, sctlr) = cpu.raise(Exception { esr, far, elr: registers.pc, spsr: old });
    let vector = match old & pstate::MODE {
        pstate::EL1H => VECTOR_CURRENT_SPX,
        pstate::EL1T => VECTOR_CURRENT_SP0,
        pstate::EL0T => VECTOR_LOWER_AARCH64,
        _ => VECTOR_LOWER_AARCH32,
    };
    registers.pc = (vbar & VBAR_ADDRESS) | vector;
    // A return to EL1 ignores the bits of features that the CPU lacks.
    registers.pstate = (pstate::EL1H | pstate::DAIF | pstate::TCO)
        | (old & (pstate::NZCV | pstate::DIT | pstate::PAN))
        | flag(sctlr & SCTLR_SPAN == 0, pstate::PAN)
        | flag(sctlr & SCTLR_DSSBS != 0, pstate::SSBS);
}
