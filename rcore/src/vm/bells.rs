// SPDX-License-Identifier: GPL-2.0-only
//! Each VM's doorbell: which of its links have news, and where the vCPU that listens for them runs.
//!
//! Both are in one word, with no lock. So a VM that rings and a vCPU that goes to sleep cannot miss
//! each other: either the first sees that it must have the host wake the second, or the second sees
//! the news. Only Rcore writes the word, so the host can neither read nor forge a ring.

use crate::arch::{bits, field, flag, to_field};
use crate::hardware::Atomic;
use crate::ids::{VcpuId, VmId};
use crate::memory::links::LinkId;
use crate::regions::Area;
use crate::{Error, invariant};

/// A bit for each link whose peer has rung.
const RUNG: u64 = bits(14, 0);
/// Another vCPU is to listen.
const MOVED: u64 = 1 << 15;
/// A bit for each link whose state has changed.
const CHANGED: u64 = bits(30, 16);
const NEWS: u64 = RUNG | MOVED | CHANGED;
/// The id of the vCPU that listens.
const LISTENER: u64 = bits(40, 32);
/// One more than the number of the CPU on which that runs, or else zero.
const CPU: u64 = bits(55, 44);
/// It does not look by itself, so that CPU must be interrupted.
const WANTS_KICK: u64 = 1 << 56;
/// That interrupt is on its way.
const KICKED: u64 = 1 << 57;
const PRESENCE: u64 = CPU | WANTS_KICK | KICKED;

/// Every VM slot's doorbell.
pub struct Bells {
    bells: &'static [Bell],
    /// The PPI with which one CPU interrupts another.
    pub interrupt: Atomic,
}

impl Bells {
    /// Makes `count` of them.
    pub fn new(area: &mut Area, count: usize) -> Result<Self, Error> {
        Ok(Self {
            bells: area.place_each(0..count, |_, _| Ok(Bell(Atomic::new(0))))?,
            interrupt: Atomic::new(0),
        })
    }

    /// That of a slot which exists.
    pub fn of(&self, vm: VmId) -> &'static Bell {
        invariant(self.bells.get(vm.index()))
    }
}

/// What a VM is told.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum News {
    Rung(LinkId),
    Changed(LinkId),
}

/// What it takes for a listener to notice its news.
#[must_use]
pub enum Alert {
    /// It will, or someone has already seen to that.
    None,
    /// The CPU with this number must be interrupted.
    Kick(usize),
    /// The host must run this vCPU.
    Wake(VcpuId),
}

/// One VM's doorbell. It has a cache line to itself, since each of that VM's runs writes it.
#[repr(align(64))]
pub struct Bell(Atomic);

impl Bell {
    /// Forgets the slot's last VM. vCPU 0 listens.
    pub fn reset(&self) {
        self.0.store(0);
    }

    /// Gives the VM `news`.
    pub fn ring(&self, news: News) -> Alert {
        let bit = match news {
            News::Rung(link) => to_field(1 << link.index(), RUNG),
            News::Changed(link) => to_field(1 << link.index(), CHANGED),
        };
        let needs_kick = |word| word & (NEWS | WANTS_KICK) == WANTS_KICK;
        let before = self.change(|word| word | bit | flag(needs_kick(word), KICKED));
        match field(before, CPU).checked_sub(1) {
            Some(cpu) if needs_kick(before) => Alert::Kick(cpu as usize),
            None if before & NEWS == 0 => Alert::Wake(listener(before)),
            _ => Alert::None,
        }
    }

    /// Takes the links that have rung, and those that have changed, as a bit for each.
    ///
    /// Only the listener gets them. It must then have run between two kicks, so no stream of those can
    /// hide an interrupt of the host's.
    pub fn take_news(&self, vcpu: VcpuId) -> [u64; 2] {
        let taken = |word| (listener(word) == vcpu).then_some(word & !NEWS);
        let before = self.0.update(taken).unwrap_or(0);
        [field(before, RUNG), field(before, CHANGED)]
    }

    /// Has another `vcpu` listen, which the host must then run.
    pub fn move_to(&self, vcpu: VcpuId) {
        let listener = to_field(vcpu.index() as u64, LISTENER);
        self.change(|word| (word & NEWS) | MOVED | listener);
    }

    /// Whether the listener is running.
    pub fn is_attended(&self) -> bool {
        self.0.load() & CPU != 0
    }

    /// Notes that `vcpu` runs on this `cpu`, and says whether it has news.
    pub fn arrive(&self, vcpu: VcpuId, cpu: usize, wants_kick: bool) -> bool {
        let presence = place(cpu) | flag(wants_kick, WANTS_KICK);
        let arrival = |word| (listener(word) == vcpu).then_some((word & !PRESENCE) | presence);
        self.0.update(arrival).is_some_and(|word| word & NEWS != 0)
    }

    /// Says whether another CPU has interrupted this `cpu` since it last asked.
    pub fn take_kick(&self, cpu: usize) -> bool {
        let is_kicked = |word| word & (CPU | KICKED) == place(cpu) | KICKED;
        let taken = |word| is_kicked(word).then_some(word & !KICKED);
        self.0.update(taken).is_some()
    }

    /// Notes that `vcpu` has left this `cpu`, and says whether it has news.
    pub fn leave(&self, vcpu: VcpuId, cpu: usize) -> bool {
        let before = self.change(|word| word & !flag(word & CPU == place(cpu), PRESENCE));
        listener(before) == vcpu && before & NEWS != 0
    }

    fn change(&self, change: impl Fn(u64) -> u64) -> u64 {
        invariant(self.0.update(|word| Some(change(word))))
    }
}

fn listener(word: u64) -> VcpuId {
    invariant(VcpuId::new(field(word, LISTENER)).ok())
}

fn place(cpu: usize) -> u64 {
    to_field((cpu as u64).wrapping_add(1), CPU)
}
