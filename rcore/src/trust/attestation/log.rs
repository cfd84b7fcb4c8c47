// SPDX-License-Identifier: GPL-2.0-only
//! The log of what has happened to this boot's protected VMs.
//!
//! Each entry has the digest of the one before, and every report has the digest of the last. So the
//! host can keep the entries, and cannot change, drop or add one without a verifier's noticing.
//! Rcore has room only for the latest, until the host has fetched them.

use sha2::{Digest as _, Sha256};

use super::image::Identity;
use crate::format::log::{Entry, EntryBytes, Position, event};
use crate::ids::VmHandle;
use crate::regions::Area;
use crate::{Error, abi, hardware, invariant, require};

const RECENT: u64 = 128;
const _: () = assert!(size_of::<EntryBytes>() as u64 == abi::LOG_ENTRY_BYTES);

/// What is logged.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Event {
    Launch,
    End,
    Link { service: VmHandle },
    Assign { kind: u32 },
    Save,
    Resume,
}

/// The log.
pub struct Log {
    position: Position,
    recent: &'static mut [EntryBytes],
}

impl Log {
    /// An empty one.
    pub fn new(area: &mut Area) -> Result<Self, Error> {
        Ok(Self {
            position: Position::default(),
            recent: area.place_each(0..RECENT, |_, _| Ok([0; _]))?,
        })
    }

    /// How far it has come.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Adds an event of `vm`, whose image has this `identity`.
    #[inline(never)]
    pub fn add(&mut self, what: Event, vm: VmHandle, identity: Option<&Identity>) {
        let (event, detail) = match what {
            Event::Launch => (event::LAUNCH, 0),
            Event::End => (event::END, 0),
            Event::Link { service } => (event::LINK, service.0),
            Event::Assign { kind } => (event::ASSIGN, kind.into()),
            Event::Save => (event::SAVE, 0),
            Event::Resume => (event::RESUME, 0),
        };
        let number = self.position.count;
        let entry = Entry {
            previous: self.position.head,
            number,
            milliseconds: milliseconds(),
            event,
            version: identity.map_or(0, |image| image.version),
            vm: vm.0,
            detail,
            signer: identity.map_or([0; _], |image| image.signer),
            measurement: identity.map_or([0; _], |image| image.measurement),
            name: identity.map_or([0; _], |image| image.name),
        };
        let place = invariant(self.recent.get_mut((number % RECENT) as usize));
        *place = entry.to_bytes();
        self.position = Position {
            count: number.wrapping_add(1),
            head: Sha256::digest(place).into(),
        };
    }

    /// The first entry from the `wanted` one on that Rcore still has, after its number.
    pub fn first_from(&self, wanted: u64) -> Result<(u64, EntryBytes), Error> {
        let count = self.position.count;
        require(wanted < count, Error::Absent)?;
        let number = wanted.max(count.saturating_sub(RECENT));
        let entry = invariant(self.recent.get((number % RECENT) as usize));
        Ok((number, *entry))
    }
}

fn milliseconds() -> u64 {
    let [.., frequency] = hardware::cpu_model();
    let count = hardware::physical_count();
    count.checked_div(frequency / 1000).unwrap_or(0)
}
