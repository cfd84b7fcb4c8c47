// SPDX-License-Identifier: GPL-2.0-only
//! Scripted guests.
//!
//! A script is what the loaded vCPU does next. It goes on for as long as Rcore goes back into the
//! guest, and its end is a physical interrupt. While the VM's handler has the vCPU, the steps are the
//! handler's.

use super::machine::State;
use super::{Access, Facility};
use crate::arch::state::{FpRegisters, GuestState};
use crate::arch::syndrome::{Encoding, Syndrome, Trap};

/// What a register holds where the architecture says UNKNOWN.
pub const UNKNOWN: u64 = 0x0000_0dea_dbad_0bad;

/// `ICH_LR<n>_EL2.State`.
const LR_STATE: u64 = 0b11 << 62;

/// One step of a guest.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    /// Sets a general register.
    Set(usize, u64),
    /// Changes any registers but the FP ones, without a trap.
    Change(fn(&mut GuestState)),
    /// Uses the FP registers. It traps until they are loaded.
    Fp(fn(&mut FpRegisters)),
    Access(Access),
    /// Sets x0 to x3, and runs `HVC #0`.
    Call([u64; 4]),
    Hvc(u16),
    /// Runs `HVC #0` as a CPU does: again for as long as Rcore returns to it.
    HvcUntilDone,
    /// Goes on with that, if the PC is still this one.
    HvcAgain(u64),
    Smc,
    /// Reads a trapped system register into a general one.
    Mrs(Encoding, usize),
    /// Writes a general register to a trapped system register.
    Msr(Encoding, usize),
    /// The same as a CPU does it: it runs again for as long as Rcore returns to it.
    MsrUntilDone(Encoding, usize),
    /// Goes on with that, if the PC is still this one.
    MsrAgain(Encoding, usize, u64),
    /// Computes for this many ticks of the counter.
    Spin(u64),
    /// Reads the virtual counter into a general register.
    ReadCounter(usize),
    Wfi,
    Wfe,
    /// Takes and ends every virtual interrupt in the list registers.
    HandleInterrupts,
    /// Causes an SError that is still pending at the next exit.
    LeaveSError(Syndrome),
    /// Comes to EL2 for any other reason.
    Raise(Trap),
    /// Reports [`Event::InGuest`](super::Event::InGuest), so that other CPUs can act meanwhile.
    Pause,
}

/// The syndrome of a 32-bit instruction that trapped.
pub fn trap(class: u64, iss: u64) -> Syndrome {
    Syndrome {
        esr: class << 26 | 1 << 25 | iss,
        far: UNKNOWN,
        hpfar: UNKNOWN,
    }
}

/// The syndrome of an `MRS`, if `read`, or of an `MSR`.
pub fn register_trap((op0, op1, crn, crm, op2): Encoding, rt: usize, read: bool) -> Syndrome {
    let register = op0 << 20 | op2 << 17 | op1 << 14 | crn << 10 | crm << 1;
    trap(0x18, register | (rt as u64) << 5 | u64::from(read))
}

impl State {
    /// Runs one step of the guest that `cpu` has loaded, unless it comes to EL2.
    pub fn execute(&mut self, cpu: usize, op: Op) -> Option<Trap> {
        let processor = &mut self.cpus[cpu];
        assert!(processor.world.is_some(), "no guest is loaded");
        let controls = processor.controls;
        let traps = |facility| !controls.opens(facility);
        let live = &mut processor.live;
        let syndrome = match op {
            Op::Access(access) => {
                let mut registers = live.registers.clone();
                let result = self.access(cpu, &access, &mut registers);
                self.cpus[cpu].live.registers = registers;
                result.err()
            }
            Op::Call(arguments) => {
                live.registers.x[..4].copy_from_slice(&arguments);
                return self.execute(cpu, Op::Hvc(0));
            }
            // Unlike a trap, a call returns to the next instruction.
            Op::Hvc(immediate) => {
                live.registers.pc = live.registers.pc.wrapping_add(4);
                Some(trap(0x16, immediate.into()))
            }
            Op::HvcUntilDone => {
                let first = Op::HvcAgain(live.registers.pc);
                return self.execute(cpu, first);
            }
            Op::HvcAgain(pc) if pc == live.registers.pc => {
                processor.script.push_front(op);
                return self.execute(cpu, Op::Hvc(0));
            }
            Op::Smc => Some(trap(0x17, 0)),
            Op::Mrs(register, rt) => Some(register_trap(register, rt, true)),
            Op::Msr(register, rt) => Some(register_trap(register, rt, false)),
            Op::MsrUntilDone(register, rt) => {
                let first = Op::MsrAgain(register, rt, live.registers.pc);
                return self.execute(cpu, first);
            }
            Op::MsrAgain(register, rt, pc) if pc == live.registers.pc => {
                processor.script.push_front(op);
                Some(register_trap(register, rt, false))
            }
            Op::Wfi => traps(Facility::WaitForInterrupt).then(|| trap(0x01, 0)),
            Op::Wfe => traps(Facility::WaitForEvent).then(|| trap(0x01, 1)),
            Op::Fp(_) if traps(Facility::Fp) => {
                processor.script.push_front(op);
                Some(trap(0x07, 0))
            }
            Op::Raise(trap) => return Some(trap),
            _ => {
                match op {
                    Op::Set(register, value) => live.registers.x[register] = value,
                    Op::Spin(ticks) => self.count += ticks,
                    Op::ReadCounter(register) => {
                        live.registers.x[register] =
                            self.count.wrapping_sub(processor.counter_offset);
                    }
                    Op::Change(change) => change(live),
                    Op::Fp(change) => change(&mut live.fp),
                    Op::LeaveSError(error) => processor.serror = Some(error),
                    Op::HandleInterrupts => {
                        processor
                            .interrupts
                            .lrs
                            .iter_mut()
                            .for_each(|lr| *lr &= !LR_STATE);
                    }
                    _ => {}
                }
                None
            }
        };
        syndrome.map(Trap::Synchronous)
    }
}
