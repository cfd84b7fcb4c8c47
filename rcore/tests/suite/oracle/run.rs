// SPDX-License-Identifier: GPL-2.0-only
//! Runs a vCPU for one instruction, with secrets in every register that this does not need.

use krustvm::arch::state::{FpRegisters, GuestState};
use krustvm::arch::syndrome::Trap;
use krustvm::hardware::trap;

use super::World;
use super::spec::{self, Action, Entry, Exit, Phase, Waiting};
use crate::rig::*;

/// The system registers that the host emulates, as a syndrome names them.
pub const EMULATED: [u64; 6] = [
    0x3a_3016, 0x3c_3016, 0x3e_3016, 0x30_f804, 0x32_f804, 0x34_f804,
];
const GRANTS: [u64; 3] = [abi::GRANT_MEM, abi::GUEST_GRANT, MEM_SHARE];

#[derive(Clone, Debug)]
pub struct Run {
    pub vcpu: Vcpu,
    pub entry: Entry,
    pub action: Action,
    /// A call's registers. The first is also what a store writes, and the second an ordinary
    /// vCPU's `PSTATE`.
    pub x: [u64; 8],
}

fn operation(action: Action) -> Option<Op> {
    let name = |iss: u64| {
        (
            iss >> 20 & 3,
            iss >> 14 & 7,
            iss >> 10 & 15,
            iss >> 1 & 15,
            iss >> 17 & 7,
        )
    };
    Some(match action {
        Action::Idle => return None,
        Action::Call => Op::Hvc(0),
        Action::Load(at, size, to) => Op::Access(Access::load(at).bytes(size).register(to)),
        Action::Store(at, size, from) => Op::Access(Access::store(at).bytes(size).register(from)),
        Action::Fetch(at) => Op::Access(Access::fetch(at)),
        Action::Undescribed(at, false) => Op::Access(Access::load(at).undescribed()),
        Action::Undescribed(at, true) => Op::Access(Access::store(at).undescribed()),
        Action::SetWay(from) => Op::MsrUntilDone(DC_CISW, from),
        Action::Mrs(register, to) => Op::Mrs(name(register), to),
        Action::Msr(register, from) => Op::Msr(name(register), from),
        Action::Wfi => Op::Wfi,
        Action::Wfe => Op::Wfe,
        Action::SError => Op::Raise(Trap::SError(trap(0x2f, 0))),
    })
}

fn on_the_run_page(exit: &Exit) -> abi::Exit {
    use ExitReason::*;
    let (reason, address, size, data) = match *exit {
        Exit::Interrupt => (Interrupt, 0, 0, 0),
        Exit::Wfi => (Wfi, 0, 0, 0),
        Exit::Wfe => (Wfe, 0, 0, 0),
        Exit::Fault(ref pages) => (Fault, pages.start, pages.end - pages.start, 0),
        Exit::MmioRead(address, size) => (MmioRead, address, size, 0),
        Exit::MmioWrite(address, size, data) => (MmioWrite, address, size, data),
        Exit::Window(page, writes) => (Window, page, 0, writes.into()),
        Exit::RegisterRead(register) => (RegRead, register, 0, 0),
        Exit::RegisterWrite(register, data) => (RegWrite, register, 0, data),
        Exit::CpuOn(id) => (CpuOn, 0, 0, id),
        Exit::CpuOff => (CpuOff, 0, 0, 0),
        Exit::SystemOff => (SystemOff, 0, 0, 0),
        Exit::SystemReset => (SystemReset, 0, 0, 0),
        Exit::SError => (Serror, 0, 0, 0),
        Exit::Relinquish(ref pages) => (Relinquish, pages.start, pages.end - pages.start, 0),
        Exit::Refusal(reason) => (Refusal, 0, 0, reason),
        Exit::Note(kind, detail) => (Note, kind, 0, detail),
    };
    abi::Exit {
        reason: reason as u64,
        address,
        size,
        data,
        gic_vmcr: 0,
    }
}

/// Copies x28 to registers of every other kind.
fn spread(guest: &mut GuestState) {
    let (secret, system) = (guest.registers.x[28], &mut guest.system);
    (system.ttbr1, system.sp_el1, system.tpidr_el0, system.par) = (secret, secret, secret, secret);
    (guest.gic.ap1r[0], guest.gic.vmcr, guest.vdisr) = (secret, secret & 0xff_fffc, secret);
}

impl World {
    pub(super) fn run(
        &mut self,
        &Run {
            vcpu,
            entry,
            action,
            x,
        }: &Run,
    ) {
        let Entry {
            flags,
            answer,
            data,
            gic_hcr,
            nr_lrs,
        } = entry;
        let real_entry = abi::Entry {
            flags,
            answer,
            data,
            gic_hcr,
            nr_lrs,
        };
        let phase = self.spec.vm(vcpu.vm.0).map(|vm| vm.phase.clone());
        if phase == Some(Phase::Ordinary) {
            return self.run_ordinary(vcpu, real_entry, x);
        }

        let mut registers = vec![(28, self.secret), (29, !self.secret)];
        match action {
            // A report repeats x2 to x9, and the guest may have it written to a granted page.
            Action::Call if x[0] & 0xfffe_ffff == abi::GUEST_REPORT => {
                registers.extend(x.into_iter().chain([0; 2]).enumerate());
            }
            Action::Call => registers.extend(x.into_iter().enumerate()),
            Action::Store(_, size, from) => {
                let unused = u64::MAX.unbounded_shl(8 * size as u32);
                registers.push((from, x[0] & !unused | self.secret & unused));
            }
            Action::Undescribed(_, true) => registers.push((0, x[0])),
            Action::SetWay(from) => registers.push((from, x[0])),
            Action::Msr(name, from) if EMULATED.contains(&name) => registers.push((from, x[0])),
            Action::Msr(_, from) => registers.push((from, self.secret)),
            _ => {}
        }
        // Each step of a long grant counts as that call.
        let function =
            matches!(action, Action::Call).then_some(x[0] & 0xfffe_ffff & !abi::UNDER_WAY);
        let grants = function.is_some_and(|function| GRANTS.contains(&function));
        if grants && self.careful && phase == Some(Phase::Running) {
            self.overwrite_secrets(vcpu.vm);
        }
        let fp: fn(&mut FpRegisters) = match self.secret {
            SECRET => |fp| fp.v[8] = SECRET.into(),
            _ => |fp| fp.v[8] = (!SECRET).into(),
        };
        let set = registers
            .iter()
            .map(|&(number, value)| Op::Set(number, value));
        let script = set
            .chain([Op::Change(spread), Op::Fp(fp)])
            .chain(operation(action));

        let before = self.spec.vcpus.get(&vcpu.slot).cloned();
        let on_loan = self.meets_loan(vcpu.vm, action);
        let real = self
            .rig
            .enter(vcpu, real_entry, &script.collect::<Vec<_>>());
        let exit = self
            .spec
            .run((vcpu.vm.0, vcpu.slot), entry, &registers, action);
        assert_eq!(
            real.ok(),
            exit.as_ref().map(on_the_run_page),
            "{action:x?} with {x:x?}"
        );
        let Ok(real) = real else { return };
        self.count("exit", real.reason);
        let (before, wanted) = (before.unwrap(), self.spec.vcpus[&vcpu.slot].clone());
        if let Some(event) = wanted.event() {
            self.count("event", event as u64);
        }
        if let Some(access) = on_loan.filter(|_| real.reason != ExitReason::CpuOff as u64) {
            self.count(access, real.reason);
        }
        if before.waiting == Waiting::Window {
            self.count("answer about a window", answer);
        }
        if matches!(action, Action::SetWay(_)) && exit == Some(Exit::Interrupt) {
            self.count("set and way", x[0]);
        }
        if before.is_in_handler() {
            self.count("exit in a handler", real.reason);
            if matches!(before.waiting, Waiting::Load(..) | Waiting::Store) {
                self.count("answer to a handler", answer);
            }
            if flags & abi::ENTRY_POLL != 0 {
                self.count("poll in a handler", 0);
            }
            if function == Some(abi::HANDLER_RETURN) {
                self.count("return", x[1] & 3);
            }
        }
        let repeats = function == Some(abi::GUEST_SET_WINDOW) && wanted.x[0] == Some(x[0]);
        if repeats {
            self.count("window that closes in steps", 0);
        }
        // After that, and after `SET_HANDLER`, the vCPU has yet to see its registers.
        let has_seen = !repeats && wanted.due() != Some(spec::Event::Start);
        if exit == Some(Exit::Interrupt) && has_seen {
            assert_eq!(
                self.rig.was_in_handler(),
                wanted.is_in_handler(),
                "{action:x?}"
            );
            let seen = self.rig.seen().registers;
            let pairs = seen
                .x
                .into_iter()
                .zip(wanted.x)
                .chain([(seen.pc, wanted.pc)]);
            for (number, (seen, wanted)) in pairs.enumerate() {
                assert_eq!(
                    seen,
                    wanted.unwrap_or(seen),
                    "register {number} after {action:x?}, {x:x?}"
                );
            }
            // After `RETURN`, x0 is no result.
            if let Some(function) = function.filter(|&function| function != abi::HANDLER_RETURN)
                && wanted.x[0] == Some(0)
            {
                let kind = match wanted.is_in_handler() {
                    true => "handler's call",
                    false => "guest call",
                };
                self.count(kind, function);
            }
        }
    }

    /// What to call `action` in the tally, if it is an access to a frame that the VM has been lent.
    fn meets_loan(&self, vm: Vm, action: Action) -> Option<&'static str> {
        let (name, address) = match action {
            Action::Load(at, ..) | Action::Undescribed(at, false) => ("load from a loan", at),
            Action::Store(at, ..) | Action::Undescribed(at, true) => ("store to a loan", at),
            Action::Fetch(at) => ("fetch from a loan", at),
            _ => return None,
        };
        let loans = &self.spec.vm(vm.0)?.loans;
        loans.contains_key(&address).then_some(name)
    }

    /// Its state is all the host's, so there is only this to say: none of its calls is Rcore's.
    fn run_ordinary(&mut self, vcpu: Vcpu, entry: abi::Entry, x: [u64; 8]) {
        self.rig.write(self.rig.run_page() + PSTATE, x[1]).unwrap();
        let own = self
            .spec
            .vcpus
            .get(&vcpu.slot)
            .is_some_and(|one| one.vm == vcpu.vm.0);
        if let Ok(exit) = self
            .rig
            .enter(vcpu, entry, &hvc(&[abi::GRANT_MEM, GUEST_RAM, PAGE]))
        {
            assert!(own && exit.reason == ExitReason::Trap as u64, "{exit:x?}");
            self.count("exit", exit.reason);
        }
    }
}
