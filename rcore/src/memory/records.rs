// SPDX-License-Identifier: GPL-2.0-only
//! A record for each frame of RAM: who owns it, and who else may use it.
//!
//! The records are the truth, and every table is made to agree with them. They are also the source of
//! every [`Reach`], so nothing touches a frame without having looked at its record first. A batch of
//! grants has no room to keep a `Reach` for each of its frames, so `sharing` alone makes them again
//! after its check.
//!
//! Each record is one word, and has no lock. Anyone may want a frame of the host's, so such a record
//! changes only in an atomic step that also checks it. A VM's changes only under that VM's lock.

use core::num::NonZeroU32;

use super::descriptor::MEMORY;
use super::grants::Grants;
use super::reach::Reach;
use crate::arch::address::{Frames, PAGE_SIZE};
use crate::arch::{bits, field, to_field};
use crate::hardware::Atomic;
use crate::ids::{VmHandle, VmId};
use crate::regions::{Area, Place, Ram};
use crate::{Error, invariant};

// A record as a word. With neither of the first two bits, it is the number of borrowers.
const OF_A_VM: u64 = 1 << 63;
const OF_THE_GIC: u64 = 1 << 62;
const VM_ID: u64 = bits(55, 40);
/// Beside a VM's record: the frame has been granted since the VM got it.
const WAS_GRANTED: u64 = 1 << 61;

/// What Rcore knows about one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    /// The host's own.
    Host,
    /// The host's own, which it cannot give away while it has this many borrowers.
    Lent(NonZeroU32),
    /// A table that the GIC writes, for ever.
    Gic,
    /// A protected VM's.
    Vm(VmId, Grants),
}

impl Record {
    #[inline(always)]
    fn encode(self) -> u64 {
        match self {
            Self::Host => 0,
            Self::Lent(count) => count.get().into(),
            Self::Gic => OF_THE_GIC,
            Self::Vm(vm, grants) => OF_A_VM | to_field(vm.index() as u64, VM_ID) | grants.encode(),
        }
    }

    #[inline(always)]
    fn decode(word: u64) -> Self {
        if word & OF_A_VM != 0 {
            Self::Vm(VmHandle(field(word, VM_ID)).id(), Grants::decode(word))
        } else if word & OF_THE_GIC != 0 {
            Self::Gic
        } else {
            NonZeroU32::new(word as u32).map_or(Self::Host, Self::Lent)
        }
    }

    /// How the tables of the host and of its devices may map the frame.
    pub fn host_attributes(self) -> Option<u64> {
        match self {
            Self::Host | Self::Lent(_) => Some(MEMORY),
            Self::Gic => None,
            Self::Vm(_, grants) => grants.attributes(),
        }
    }

    /// The grants on a frame that is `vm`'s.
    pub fn grants_of(self, vm: VmId) -> Option<Grants> {
        match self {
            Self::Vm(owner, grants) if owner == vm => Some(grants),
            _ => None,
        }
    }

    /// The record with one more borrower, if the frame is the host's to lend.
    pub fn lent_once_more(self) -> Option<Self> {
        match self {
            Self::Host => Some(Self::Lent(NonZeroU32::MIN)),
            Self::Lent(count) => count.checked_add(1).map(Self::Lent),
            _ => None,
        }
    }

    /// The record with one borrower fewer, if it has any.
    pub fn lent_once_less(self) -> Option<Self> {
        let Self::Lent(count) = self else {
            return None;
        };
        let left = NonZeroU32::new(count.get().wrapping_sub(1));
        Some(left.map_or(Self::Host, Self::Lent))
    }
}

/// The records of all RAM.
pub struct Records {
    ram: Ram,
    /// For each bank, a record for each of its frames.
    banks: &'static [&'static [Atomic]],
}

impl Records {
    /// Gives every frame to the host.
    pub fn new(area: &mut Area, ram: Ram) -> Result<Self, Error> {
        let banks = area.place_each(ram.banks().iter(), |area, bank| {
            let hosts = || Atomic::new(Record::Host.encode());
            Ok(&*area.place_each(0..bank.count(), |_, _| Ok(hosts()))?)
        })?;
        Ok(Self { ram, banks })
    }

    /// The records of untrusted frames.
    #[inline(always)]
    pub fn find(&self, frames: Frames) -> Result<Found<'_>, Error> {
        Ok(self.at(self.ram.locate(frames)?, frames))
    }

    /// The records of frames that have been found before.
    #[inline(always)]
    pub fn known(&self, frames: Frames) -> Found<'_> {
        let (index, bank) = invariant(self.ram.bank_of(frames.start()));
        let frame = (frames.start().wrapping_sub(bank.start()) / PAGE_SIZE) as usize;
        self.at(Place { bank: index, frame }, frames)
    }

    #[inline(always)]
    fn at(&self, place: Place, frames: Frames) -> Found<'_> {
        let bank = invariant(self.banks.get(place.bank));
        let from_first = invariant(bank.get(place.frame..));
        let records = invariant(from_first.get(..frames.count()));
        Found { frames, records }
    }
}

/// The records of some consecutive frames.
pub struct Found<'a> {
    frames: Frames,
    records: &'a [Atomic],
}

impl Found<'_> {
    /// Whether every record passes `test`.
    #[inline(always)]
    pub fn all(&self, test: impl Fn(Record) -> bool) -> bool {
        self.records
            .iter()
            .all(|word| test(Record::decode(word.load())))
    }

    /// The first record.
    pub fn first(&self) -> Record {
        Record::decode(invariant(self.records.first()).load())
    }

    /// The frames before the first whose record fails `test`, but at least one.
    pub fn frames_while(&self, test: impl Fn(Record) -> bool) -> Frames {
        let count = self
            .records
            .iter()
            .take_while(|word| test(Record::decode(word.load())))
            .count();
        self.frames.first(count)
    }

    /// Gives every frame this record. They are a VM's, whose lock is held.
    pub fn fill(&self, record: Record) {
        for word in self.records {
            word.store(record.encode());
        }
    }

    /// The same, and notes for [`Self::was_granted`] that they are or were granted.
    pub fn fill_and_note_grant(&self, record: Record) {
        for word in self.records {
            word.store(record.encode() | WAS_GRANTED);
        }
    }

    /// Whether that has been noted of the first frame since it last changed hands.
    pub fn was_granted(&self) -> bool {
        invariant(self.records.first()).load() & WAS_GRANTED != 0
    }

    /// Replaces each record by what `change` makes of it, which must be something.
    #[inline(always)]
    pub fn change_each(&self, change: impl Fn(Record) -> Option<Record>) {
        for word in self.records {
            invariant(update(word, &change));
        }
    }

    /// The same, but if `change` refuses a record, the earlier ones get their `undo` instead. Another
    /// CPU may find those changed meanwhile, which can only make it refuse them too.
    #[inline(always)]
    pub fn change_all(
        &self,
        change: impl Fn(Record) -> Option<Record>,
        undo: impl Fn(Record) -> Option<Record>,
    ) -> Result<(), Error> {
        for (index, word) in self.records.iter().enumerate() {
            if update(word, &change).is_none() {
                for earlier in self.records.iter().take(index) {
                    invariant(update(earlier, &undo));
                }
                return Err(Error::NotOwner);
            }
        }
        Ok(())
    }

    /// Gives `visit` each stretch of the frames that has one record throughout, and that record.
    #[inline(always)]
    pub fn each_alike(&self, mut visit: impl FnMut(Found, Record)) {
        let (mut frames, mut records) = (self.frames, self.records);
        loop {
            let (first, others) = invariant(records.split_first());
            let word = first.load();
            let other = others.iter().position(|other| other.load() != word);
            let mut alike = Found { frames, records };
            if let Some(index) = other {
                alike.frames = frames.first(index.wrapping_add(1));
                (alike.records, records) =
                    invariant(records.split_at_checked(alike.frames.count()));
                frames = invariant(frames.starting_at(alike.frames.end()));
            }
            visit(alike, Record::decode(word));
            if other.is_none() {
                return;
            }
        }
    }

    pub fn frames(&self) -> Frames {
        self.frames
    }

    /// The right to touch the frames.
    #[allow(unsafe_code)]
    pub fn reach(&self) -> Reach {
        // SAFETY: these are the records of those frames.
        unsafe { Reach::new(self.frames) }
    }
}

#[inline(always)]
fn update(word: &Atomic, change: impl Fn(Record) -> Option<Record>) -> Option<u64> {
    word.update(|old| change(Record::decode(old)).map(Record::encode))
}
