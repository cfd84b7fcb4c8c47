// SPDX-License-Identifier: GPL-2.0-only
//! The piece of a saved state that holds one vCPU.
//!
//! An unsigned guest's may have been made up. So it gets no more trust than an ordinary VM's
//! registers do: each value here reaches only EL1, but for `PSTATE`, which is checked.

use crate::arch::debug::{DebugRegisters, Point};
use crate::arch::pstate::Pstate;
use crate::arch::registers::{Registers, Start};
use crate::arch::state::{FpRegisters, GuestState};
use crate::arch::syndrome::Syndrome;
use crate::fields::{Reader, Writer};
use crate::platform::Platform;
use crate::vm::{
    Access, Handler, Interrupted, Online, Pending, Power, ProtectedVm, Summons, VcpuContext,
};
use crate::{Error, abi, invariant};

const OFF: u64 = 0;
const STARTING: u64 = 1;
const ON: u64 = 2;

const NOTHING: u64 = 0;
const PENDING_MMIO: u64 = 1;
const PENDING_REGISTER: u64 = 2;
const SUMMONS_START: u64 = 1;
const SUMMONS_POLL: u64 = 2;

/// Longer vectors would need another format.
const _: () = assert!(abi::MAX_SVE_BYTES == 64);

pub fn write(out: &mut Writer, power: Power, context: &mut VcpuContext) {
    out.words(match power {
        Power::Off => [OFF, 0, 0],
        Power::Starting(Start { pc, context }) => [STARTING, pc, context],
        Power::On => [ON, 0, 0],
    });
    out.word(context.online.is_some().into());
    let Some(online) = &mut context.online else {
        return;
    };
    write_registers(out, &context.state.registers);
    visit_banks(&mut context.state, &mut online.debug, &mut |word| {
        out.word(*word)
    });
    out.word(online.debug.os_lock.into());
    out.words(match online.pending {
        Some(Pending::Mmio(access)) => [PENDING_MMIO, access.esr, access.far],
        Some(Pending::Register(access)) => [PENDING_REGISTER, access.esr, access.far],
        // The instruction runs again, or the call has its result already.
        Some(Pending::Window(_) | Pending::Relinquish(_)) | None => [NOTHING, 0, 0],
    });
    out.word(online.handler.is_some().into());
    if let Some(handler) = &online.handler {
        write_handler(out, handler);
    }
}

/// Gives the vCPU's power state. An error may leave a part of the piece in `context`, whose VM then
/// gets no further.
pub fn read(
    from: &mut Reader,
    context: &mut VcpuContext,
    vm: &ProtectedVm,
    platform: &Platform,
) -> Result<Power, Error> {
    let [kind, pc, x0] = from.words();
    let start = Start { pc, context: x0 };
    let power = match kind {
        OFF => Power::Off,
        STARTING => Power::Starting(start),
        ON => Power::On,
        _ => return Err(Error::BadTag),
    };
    if !from.flag()? {
        context.online = None;
        return Ok(power);
    }
    context.power_on(start, &vm.memory, vm.extensions, vm.handler);
    let Online {
        debug,
        pending,
        handler,
        ..
    } = invariant(context.online.as_mut());
    context.state.registers = read_registers(from, platform)?;
    visit_banks(&mut context.state, debug, &mut |word| *word = from.word());
    debug.os_lock = from.flag()?;
    *pending = match (from.word(), read_syndrome(from)) {
        (NOTHING, _) => None,
        (PENDING_MMIO, access) => Some(Pending::Mmio(access)),
        (PENDING_REGISTER, access) => Some(Pending::Register(access)),
        _ => return Err(Error::BadTag),
    };
    if from.flag()? {
        read_handler(from, handler.as_mut().ok_or(Error::BadTag)?, platform)?;
    } else {
        *handler = None;
    }
    Ok(power)
}

fn write_handler(out: &mut Writer, handler: &Handler) {
    out.word(match handler.summons {
        None => NOTHING,
        Some(Summons::Start) => SUMMONS_START,
        Some(Summons::Poll) => SUMMONS_POLL,
    });
    out.words([handler.stack, handler.interrupted.is_some().into()]);
    let Some(Interrupted { access }) = &handler.interrupted else {
        return;
    };
    write_registers(out, &handler.guests_registers);
    out.word(access.is_some().into());
    if let Some(Access { address, syndrome }) = access {
        out.words([*address, syndrome.esr, syndrome.far]);
    }
}

fn read_handler(
    from: &mut Reader,
    handler: &mut Handler,
    platform: &Platform,
) -> Result<(), Error> {
    handler.summons = match from.word() {
        NOTHING => None,
        SUMMONS_START => Some(Summons::Start),
        SUMMONS_POLL => Some(Summons::Poll),
        _ => return Err(Error::BadTag),
    };
    handler.stack = from.word();
    if from.flag()? {
        handler.guests_registers = read_registers(from, platform)?;
        let access = from.flag()?.then(|| Access {
            address: from.word(),
            syndrome: read_syndrome(from),
        });
        handler.interrupted = Some(Interrupted { access });
    }
    Ok(())
}

fn read_syndrome(from: &mut Reader) -> Syndrome {
    let [esr, far] = from.words();
    Syndrome { esr, far, hpfar: 0 }
}

fn write_registers(out: &mut Writer, registers: &Registers) {
    out.words(registers.x);
    out.words([registers.pc, registers.pstate.bits()]);
}

fn read_registers(from: &mut Reader, platform: &Platform) -> Result<Registers, Error> {
    Ok(Registers {
        x: from.words(),
        pc: from.word(),
        pstate: Pstate::new(from.word(), platform.has_aarch32()).ok_or(Error::BadTag)?,
        unused: 0,
    })
}

/// Shows `visit` each word that needs no check, in the order of the format. No pattern here has a
/// `..`, so that a new register cannot be left out.
fn visit_banks(
    state: &mut GuestState,
    debug: &mut DebugRegisters,
    visit: &mut impl FnMut(&mut u64),
) {
    let GuestState {
        registers: _,
        system,
        gic,
        vdisr,
        keys,
        fp,
    } = state;
    visit_system(system, visit);
    let abi::GicRegisters { vmcr, ap0r, ap1r } = gic;
    [vmcr]
        .into_iter()
        .chain(ap0r)
        .chain(ap1r)
        .for_each(&mut *visit);
    visit(vdisr);
    keys.iter_mut().for_each(&mut *visit);
    visit_fp(fp, visit);

    let DebugRegisters {
        points,
        mdscr,
        os_lock: _,
    } = debug;
    for Point { value, control } in points.breakpoints.iter_mut().chain(&mut points.watchpoints) {
        visit(value);
        visit(control);
    }
    visit(mdscr);
}

#[rustfmt::skip]
fn visit_system(system: &mut abi::SystemRegisters, visit: &mut impl FnMut(&mut u64)) {
    let abi::SystemRegisters {
        sctlr, cpacr, ttbr0, ttbr1, tcr, esr, afsr0, afsr1, far, mair, vbar, contextidr, tpidr_el0,
        tpidrro_el0, tpidr_el1, amair, cntkctl, par, mdscr, csselr, elr, sp_el1, spsr, sp_el0,
    } = system;
    let words = [
        sctlr, cpacr, ttbr0, ttbr1, tcr, esr, afsr0, afsr1, far, mair, vbar, contextidr, tpidr_el0,
        tpidrro_el0, tpidr_el1, amair, cntkctl, par, mdscr, csselr, elr, sp_el1, spsr, sp_el0,
    ];
    words.into_iter().for_each(visit);
}

fn visit_fp(fp: &mut FpRegisters, visit: &mut impl FnMut(&mut u64)) {
    let FpRegisters {
        v,
        p,
        fpsr,
        fpcr,
        zcr,
    } = fp;
    for vector in v {
        let mut bytes = vector.to_le_bytes();
        visit_bytes(&mut bytes, visit);
        *vector = u128::from_le_bytes(bytes);
    }
    visit_bytes(p, visit);
    [fpsr, fpcr, zcr].into_iter().for_each(visit);
}

fn visit_bytes(bytes: &mut [u8], visit: &mut impl FnMut(&mut u64)) {
    for chunk in bytes.as_chunks_mut().0 {
        let mut word = u64::from_le_bytes(*chunk);
        visit(&mut word);
        *chunk = word.to_le_bytes();
    }
}
