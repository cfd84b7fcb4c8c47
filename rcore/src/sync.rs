// SPDX-License-Identifier: GPL-2.0-only
//! Locks, and the order in which they nest.
//!
//! Rcore spins with interrupts masked, so a deadlock would stop the machine. The compiler rules one
//! out. A CPU enters Rcore with one [`Held`], the proof of what it holds. Waiting for a lock borrows
//! that proof, and builds only if the lock's level comes later in the order. So no cycle of waiters
//! can form.
//!
//! A lock names its level, and this module names no lock. That keeps it below all that uses it.

use core::cmp::Ordering;
use core::marker::PhantomData;
use core::ptr;

use crate::hardware::{TicketMutex, TicketMutexGuard};

/// The places in the lock order, from the outermost in. Two locks of one level nest only by
/// [`Lock::lock_both`].
pub mod level {
    /// What a CPU holds when it enters Rcore.
    pub enum Nothing {}
    /// The right to make a VM.
    pub enum Admission {}
    /// One vCPU's registers. It is held for as long as the vCPU runs.
    pub enum Vcpu {}
    /// One VM slot.
    pub enum Vm {}
    /// The PCI functions that Rcore has taken.
    pub enum Pci {}
    /// The ITSs.
    pub enum Gic {}
    /// The host's imitation of one SMMU.
    pub enum Smmu {}
    /// One SMMU's real command queue.
    pub enum SmmuQueue {}
    /// The host's table outside RAM, the keys, the log, a vCPU's power state and a CPU's pending start.
    pub enum Leaf {}
}

/// A CPU that holds a lock of this level may wait for one of the level `Later`.
#[diagnostic::on_unimplemented(message = "this breaks the lock order")]
pub trait Before<Later> {}

macro_rules! lock_order {
    ($last:ident) => {};
    ($first:ident < $second:ident $(< $rest:ident)*) => {
        impl Before<level::$second> for level::$first {}
        #[diagnostic::do_not_recommend]
        impl<L: Before<level::$first>> Before<level::$second> for L {}
        lock_order!($second $(< $rest)*);
    };
}

lock_order!(Nothing < Admission < Vcpu < Vm < Pci < Gic < Smmu < SmmuQueue < Leaf);

/// Proof that this CPU holds no lock of a later level than `L`.
pub struct Held<'a, L>(PhantomData<&'a mut L>);

impl Held<'static, level::Nothing> {
    /// Starts the chain of proofs.
    ///
    /// # Safety
    ///
    /// This CPU has just entered Rcore, so it holds no lock and has no other `Held`.
    #[allow(unsafe_code)]
    pub unsafe fn at_entry() -> Self {
        Self(PhantomData)
    }
}

/// Access to what a lock guards.
pub type Guard<'a, T> = TicketMutexGuard<'a, T>;

/// A fair spin lock of the level `L`.
pub struct Lock<L, T>(TicketMutex<T>, PhantomData<L>);

impl<L, T> Lock<L, T> {
    /// Puts `value` behind a lock.
    pub const fn new(value: T) -> Self {
        Self(TicketMutex::new(value), PhantomData)
    }

    /// Waits for the lock, with no further lock to follow.
    pub fn lock<'a>(&'a self, _: &'a mut Held<impl Before<L>>) -> Guard<'a, T> {
        self.0.lock()
    }

    /// Waits for the lock, and returns the proof that the next lock needs.
    pub fn lock_outer<'a>(
        &'a self,
        held: &'a mut Held<impl Before<L>>,
    ) -> (Guard<'a, T>, Held<'a, L>) {
        (self.lock(held), Held(PhantomData))
    }

    /// Waits for two locks of one level, unless they are the same. This is the only way to hold two,
    /// and it takes the one at the lower address first, so no cycle can form among them either.
    pub fn lock_both<'a>(
        [one, other]: [&'a Self; 2],
        _: &'a mut Held<impl Before<L>>,
    ) -> Option<([Guard<'a, T>; 2], Held<'a, L>)> {
        let guards = match ptr::from_ref(one).cmp(&ptr::from_ref(other)) {
            Ordering::Equal => return None,
            Ordering::Less => [one.0.lock(), other.0.lock()],
            Ordering::Greater => {
                let others = other.0.lock();
                [one.0.lock(), others]
            }
        };
        Some((guards, Held(PhantomData)))
    }
}

/// A lock that cannot be waited for, because its holder may keep it for as long as a guest runs.
pub struct TryLock<L, T>(TicketMutex<T>, PhantomData<L>);

impl<L, T> TryLock<L, T> {
    /// Puts `value` behind a lock.
    pub const fn new(value: T) -> Self {
        Self(TicketMutex::new(value), PhantomData)
    }

    /// Takes the lock if it is free. Nobody waits for it, so the order does not bind this.
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.0.try_lock()
    }

    /// Takes the lock if it is free, and returns the proof that the next lock needs.
    pub fn try_lock_outer<'a>(
        &'a self,
        _: &'a mut Held<impl Before<L>>,
    ) -> Option<(Guard<'a, T>, Held<'a, L>)> {
        Some((self.try_lock()?, Held(PhantomData)))
    }
}
