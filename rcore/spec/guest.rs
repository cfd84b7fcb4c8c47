// SPDX-License-Identifier: GPL-2.0-only
//! A run of a protected vCPU: what the host's answer and the guest's instruction do, and all that
//! the host learns of it.

use std::ops::Range;

use super::grant::{self, Stop, UNDER_WAY};
use super::*;

const INVALID: u64 = -3i64 as u64;
const NOT_SUPPORTED: u64 = -1i64 as u64;
/// The entry's flag that has the handler poll.
const POLL: u64 = 0x100;
/// Where an exception leads from EL1, past the start of the vectors.
const VECTOR: u64 = 0x200;
const SET_AND_WAY: u64 = 0xffff_fff0;

/// What the host writes on the run page.
#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    pub flags: u64,
    pub answer: u64,
    pub data: u64,
    pub gic_hcr: u64,
    pub nr_lrs: u64,
}

/// One instruction. An access has its address, its size and its register.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    Idle,
    Call,
    Load(u64, u64, usize),
    Store(u64, u64, usize),
    Fetch(u64),
    /// A load into x0, or with `true` a store of it, that no syndrome describes.
    Undescribed(u64, bool),
    /// Cache maintenance by set and way, with the register that holds its operand.
    SetWay(usize),
    /// With the system register, encoded as in a syndrome, and the general one.
    Mrs(u64, usize),
    Msr(u64, usize),
    Wfi,
    Wfe,
    SError,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    Interrupt,
    Wfi,
    Wfe,
    Fault(Range<u64>),
    MmioRead(u64, u64),
    MmioWrite(u64, u64, u64),
    /// With the page, and whether the access writes.
    Window(u64, bool),
    RegisterRead(u64),
    RegisterWrite(u64, u64),
    CpuOn(u64),
    CpuOff,
    SystemOff,
    SystemReset,
    SError,
    Relinquish(Range<u64>),
    Refusal(u64),
    Note(u64, u64),
}

/// The three SGI registers, which can only be written, and the physical timer's three.
fn is_emulated(register: u64, write: bool) -> bool {
    let sgi = matches!(register, 0x3a_3016 | 0x3c_3016 | 0x3e_3016);
    (sgi && write) || matches!(register, 0x30_f804 | 0x32_f804 | 0x34_f804)
}

fn low_bytes(value: u64, size: u64) -> u64 {
    value & (u64::MAX >> (64 - 8 * size))
}

impl Vcpu {
    fn step(&mut self) {
        self.pc = self.pc.map(|pc| pc.wrapping_add(4));
    }

    /// The guest's own vectors are at 0.
    fn take_exception(&mut self) {
        let handler = self.handler.as_ref().filter(|_| self.is_in_handler());
        self.pc = Some(handler.map_or(0, |handler| handler.vectors) + VECTOR);
    }

    /// Completes the load or store that waits, if one does.
    fn complete(&mut self, waiting: Waiting, data: u64) {
        match waiting {
            Waiting::Load(size, register) => self.x[register] = Some(low_bytes(data, size)),
            Waiting::Store => {}
            Waiting::Nothing | Waiting::Window | Waiting::Relinquish(_) => return,
        }
        self.step();
    }

    /// `RETURN`. An access that is passed on gives the exit that it would have given at once.
    fn leave_handler(&mut self, flags: u64, data: u64) -> Option<Exit> {
        let (passes, retires) = (flags & 1 != 0, flags & 2 != 0);
        let (waiting, exit) = self.end_event(retires)?;
        if passes {
            self.waiting = waiting;
            return Some(exit);
        }
        self.complete(waiting, data);
        None
    }
}

impl Spec {
    /// Runs a vCPU that first sets the `registers`. Gives nothing if the call must be refused.
    pub fn run(
        &mut self,
        (handle, slot): (u64, u64),
        entry: Entry,
        registers: &[(usize, u64)],
        action: Action,
    ) -> Option<Exit> {
        need(self.vm(handle)?.phase == Phase::Running)?;
        need(entry.flags & !POLL < 16)?;
        need(entry.answer <= 2 && entry.gic_hcr < 256 && entry.nr_lrs <= 4)?;
        let mut vcpu = self
            .vcpus
            .get(&slot)
            .filter(|vcpu| vcpu.vm == handle)?
            .clone();
        match vcpu.power {
            Power::Off | Power::Halted => return Some(Exit::CpuOff),
            Power::Starting(pc, x0) => {
                (vcpu.power, vcpu.pc, vcpu.x) = (Power::On, Some(pc), [Some(0); 31]);
                vcpu.x[0] = Some(x0);
                vcpu.handler = self.vm(handle)?.handler.map(Handler::new);
            }
            Power::On => {}
        }
        // An answer reaches only the instruction that asked for it.
        match (
            std::mem::replace(&mut vcpu.waiting, Waiting::Nothing),
            entry.answer,
        ) {
            (waiting, 1) => vcpu.complete(waiting, entry.data),
            (Waiting::Load(..) | Waiting::Store | Waiting::Window, 2) => vcpu.take_exception(),
            _ => {}
        }
        if entry.flags & POLL != 0 {
            vcpu.ask_for_poll();
        }
        vcpu.begin_due_event();
        registers
            .iter()
            .for_each(|&(number, value)| vcpu.x[number] = Some(value));
        self.vcpus.get_mut(&slot).unwrap().power = Power::On;
        let is_guests = !vcpu.is_in_handler();
        let mut exit = self.execute(&mut vcpu, entry.flags, action);
        if is_guests {
            exit = exit.and_then(|exit| vcpu.intercept(exit));
        }
        if exit.is_none() {
            vcpu.begin_due_event();
        }
        let exit = exit.unwrap_or(Exit::Interrupt);
        match exit {
            Exit::CpuOff => vcpu.power = Power::Off,
            Exit::SystemOff | Exit::SystemReset | Exit::SError | Exit::Refusal(_) => {
                vcpu.power = Power::Halted;
            }
            _ => {}
        }
        vcpu.handler.take_if(|_| vcpu.power != Power::On);
        self.vcpus.insert(slot, vcpu);
        Some(exit)
    }

    /// Gives nothing if the host is to hear nothing.
    fn execute(&mut self, vcpu: &mut Vcpu, flags: u64, action: Action) -> Option<Exit> {
        match action {
            Action::Idle => None,
            Action::Call => self.call(vcpu),
            Action::Load(at, ..)
            | Action::Store(at, ..)
            | Action::Fetch(at)
            | Action::Undescribed(at, _) => self.access(vcpu, at, action),
            Action::SetWay(from) => {
                if vcpu.x[from].unwrap() & SET_AND_WAY == 0 {
                    self.clean_ram(vcpu.vm);
                }
                vcpu.step();
                None
            }
            Action::Mrs(register, to) if is_emulated(register, false) => {
                vcpu.waiting = Waiting::Load(8, to);
                Some(Exit::RegisterRead(register))
            }
            Action::Msr(register, from) if is_emulated(register, true) => {
                vcpu.waiting = Waiting::Store;
                Some(Exit::RegisterWrite(register, vcpu.x[from].unwrap()))
            }
            // Rcore answers these, or they are undefined.
            Action::Mrs(_, to) => {
                (vcpu.x[to], vcpu.pc) = (None, None);
                None
            }
            Action::Msr(..) => vcpu.pc.take().and(None),
            Action::Wfi => need(flags & 1 != 0)
                .map(|()| vcpu.step())
                .and(Some(Exit::Wfi)),
            // A handler may be waiting for a vCPU that the host is not running.
            Action::Wfe => need(flags & 2 != 0 || vcpu.is_in_handler())
                .map(|()| vcpu.step())
                .and(Some(Exit::Wfe)),
            Action::SError => Some(Exit::SError),
        }
    }

    fn clean_ram(&mut self, handle: u64) {
        for &frame in self.vms[&(handle & 0xffff)].pages.values() {
            self.words.get_mut(&frame).map(Word::settle);
            self.touched.push(frame);
        }
    }

    fn access(&self, vcpu: &mut Vcpu, address: u64, action: Action) -> Option<Exit> {
        let (vm, page) = (self.vm(vcpu.vm).unwrap(), address - address % PAGE);
        let in_gicv = vm.gicv.as_ref().is_some_and(|gicv| gicv.contains(&address));
        let fetch = matches!(action, Action::Fetch(_));
        let writes = matches!(action, Action::Store(..) | Action::Undescribed(_, true));
        let loan = vm.loans.get(&page);
        let allows = |loan: &Stretch| !writes || loan.rights == Rights::Memory(true, false);
        if vm.pages.contains_key(&page) || (!fetch && (in_gicv || loan.is_some_and(allows))) {
            match action {
                Action::Load(_, _, to) => vcpu.x[to] = None,
                Action::Fetch(_) | Action::Undescribed(_, false) => vcpu.x[0] = None,
                _ => {}
            }
            vcpu.step();
            return None;
        }
        match action {
            _ if vm.has_ram_at(address) => return Some(Exit::Fault(page..page + PAGE)),
            // Only the guest's store to a read-only loan goes to the host.
            _ if loan.is_some() && vcpu.is_in_handler() => vcpu.take_exception(),
            Action::Undescribed(..) if vm.has_window_at(address) => {
                vcpu.waiting = Waiting::Window;
                return Some(Exit::Window(page, writes));
            }
            Action::Load(_, size, to) if address < GUEST_LIMIT => {
                vcpu.waiting = Waiting::Load(size, to);
                return Some(Exit::MmioRead(address, size));
            }
            Action::Store(_, size, from) if address < GUEST_LIMIT => {
                vcpu.waiting = Waiting::Store;
                return Some(Exit::MmioWrite(
                    address,
                    size,
                    low_bytes(vcpu.x[from].unwrap(), size),
                ));
            }
            _ => vcpu.take_exception(),
        }
        None
    }

    fn call(&mut self, vcpu: &mut Vcpu) -> Option<Exit> {
        let x = vcpu.x.map(|value| value.unwrap_or(0));
        // Bit 16 is a hint, and bit 30 asks for arguments of 64 bits.
        let function = x[0] & 0xfffe_ffff;
        let argument = |n: usize| {
            if function >> 30 & 1 == 0 {
                x[n] & 0xffff_ffff
            } else {
                x[n]
            }
        };
        if let Some((ranges, change)) = grant::decode(function, &x) {
            let outcome = self.grant(vcpu.vm, x[0], ranges, change);
            let gives_reason = matches!(function & !UNDER_WAY, 0xc600_4b81 | 0xc600_4b82);
            return vcpu.end_grant(outcome, gives_reason);
        }
        let vm = self.vm(vcpu.vm).unwrap();
        let exit = match function {
            0x8400_0001 | 0xc400_0001 => {
                vcpu.x[0] = Some(0);
                Some(Exit::Wfi)
            }
            0x8400_0002 => Some(Exit::CpuOff),
            0x8400_0003 | 0xc400_0003 => self.cpu_on(vcpu, [1, 2, 3].map(argument)),
            0x8400_0008 => Some(Exit::SystemOff),
            0x8400_0009 => Some(Exit::SystemReset),
            0xc600_0009 => self.relinquish(vcpu, grant::one_page(&x)),
            0xc600_4b83 => self.relinquish(vcpu, range(x[1], x[2], GUEST_LIMIT)),
            0xc600_4b85 if vm.signed && x[1] < 256 => Some(Exit::Refusal(x[1])),
            0xc600_4b86 if vm.signed && is_unbacked(vm, x[1]) => {
                Some(Exit::Fault(x[1]..x[1] + PAGE))
            }
            0xc600_4b80 if !vcpu.is_in_handler() => {
                self.vm_mut(vcpu.vm).has_asked_for_info = true;
                vcpu.x[..4].fill(None);
                None
            }
            0xc600_4b88 => self.set_handler(vcpu, x[1]),
            0xc600_4b89..=0xc600_4b8b if !vcpu.is_in_handler() => {
                vcpu.x[0] = Some(NOT_SUPPORTED);
                None
            }
            0xc600_4b89 => return vcpu.leave_handler(x[1], x[2]),
            0xc600_4b8a => {
                vcpu.x[0] = Some(0);
                Some(Exit::Note(x[1], x[2]))
            }
            0xc600_4b8b => {
                (vcpu.x[0], vcpu.x[1]) = (Some(0), Some(self.granted(vcpu.vm)));
                vcpu.x[2] = Some(self.vm_mut(vcpu.vm).has_asked_for_info.into());
                None
            }
            0xc600_4b8c => {
                (vcpu.x[0], vcpu.x[1]) = match self.set_window(vcpu, [x[1], x[2], x[3]]) {
                    Some(false) => return Some(Exit::Interrupt),
                    Some(true) => (Some(0), Some(0)),
                    None => (Some(INVALID), None),
                };
                None
            }
            // The rest change nothing but their results.
            _ => {
                vcpu.x[..8].fill(None);
                None
            }
        };
        // After a fault, the call runs again.
        if !matches!(exit, Some(Exit::Fault(_))) {
            vcpu.step();
        }
        exit
    }

    /// Every other vCPU must be off, so that none runs without the handler.
    fn set_handler(&mut self, vcpu: &mut Vcpu, vectors: u64) -> Option<Exit> {
        (vcpu.x[0], vcpu.x[1]) = (Some(INVALID), None);
        let is_sibling = |other: &&Vcpu| other.vm == vcpu.vm && other.id != vcpu.id;
        let mut siblings = self.vcpus.values().filter(is_sibling);
        need(siblings.all(|other| other.power == Power::Off))?;
        let vm = self.vm_mut(vcpu.vm);
        need(vectors.is_multiple_of(0x800) && vm.has_ram_at(vectors) && vm.handler.is_none())?;
        vm.handler = Some(vectors);
        (vcpu.x[0], vcpu.x[1]) = (Some(0), Some(0));
        vcpu.handler = Some(Handler {
            due: Some(Event::Start),
            ..Handler::new(vectors)
        });
        Some(Exit::Interrupt)
    }

    fn cpu_on(&mut self, vcpu: &mut Vcpu, [affinity, pc, x0]: [u64; 3]) -> Option<Exit> {
        vcpu.x[0] = None;
        need(affinity & !0xff0f == 0 && self.vm(vcpu.vm)?.has_ram_at(pc))?;
        let slot = self.vcpu_slot(vcpu.vm, (affinity >> 8) * 16 + affinity % 16)?;
        let target = self
            .vcpus
            .get_mut(&slot)
            .filter(|target| target.power == Power::Off)?;
        (target.power, vcpu.x[0]) = (Power::Starting(pc, x0), Some(0));
        Some(Exit::CpuOn(target.id))
    }

    /// The call fails unless the host goes on to take every page.
    fn relinquish(&self, vcpu: &mut Vcpu, pages: Option<Range<u64>>) -> Option<Exit> {
        (vcpu.x[0], vcpu.x[1]) = (Some(INVALID), None);
        let vm = self.vm(vcpu.vm).unwrap();
        let pages = pages.filter(|pages| vm.has_ram(pages) && pages.end - pages.start <= BLOCK)?;
        need(
            vm.pages
                .range(pages.clone())
                .all(|(_, &frame)| self.host_rights(frame).is_none()),
        )?;
        vcpu.waiting = Waiting::Relinquish(pages.clone());
        Some(Exit::Relinquish(pages))
    }
}

impl Vcpu {
    fn end_grant(&mut self, outcome: Result<(), Stop>, gives_reason: bool) -> Option<Exit> {
        self.x[0] = match outcome {
            Ok(()) => Some(0),
            Err(Stop::Refused) => Some(INVALID),
            Err(Stop::Fault(pages)) => return Some(Exit::Fault(pages)),
            Err(Stop::Again(x0)) => {
                self.x[0] = Some(x0);
                return None;
            }
        };
        self.x[1] = self.x[1].filter(|_| !gives_reason);
        self.step();
        None
    }
}

fn is_unbacked(vm: &Vm, page: u64) -> bool {
    page.is_multiple_of(PAGE) && vm.has_ram_at(page) && !vm.pages.contains_key(&page)
}
