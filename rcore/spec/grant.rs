// SPDX-License-Identifier: GPL-2.0-only
//! Grants and revocations. A short call changes all of its pages or none. A long one takes a step
//! each time that its instruction runs, and says in x0 which step is next.

use std::ops::Range;

use super::*;

const MOST_GRANTED: u64 = 16 << 20;
const PAGES_IN_PART: usize = 512;
/// In the number of a call that has taken a step.
pub const UNDER_WAY: u64 = 1 << 23;
// The stages of a long call.
const CHECKING: u64 = 0;
const CHANGING: u64 = 1;
const UNDOING: u64 = 2;
// The places in `Grants`.
const READ_ONLY: usize = 0;
const WRITABLE: usize = 1;
const SHARED: usize = 2;

/// What a call does to each page that it names.
#[derive(Clone, Copy)]
pub struct Change {
    kind: usize,
    adds: bool,
}

/// Why a call has not succeeded.
pub enum Stop {
    Refused,
    /// It runs again once the host has given a frame for the first of these pages.
    Fault(Range<u64>),
    /// It runs again at once, with this in x0.
    Again(u64),
}

/// A page that a call names, and which of its ranges does.
type Named = (u64, usize);

impl Spec {
    /// Runs the instruction of a call with `x0` once.
    pub(super) fn grant(
        &mut self,
        vm: u64,
        x0: u64,
        ranges: Option<Vec<Range<u64>>>,
        change: Change,
    ) -> Result<(), Stop> {
        let ranges = ranges.ok_or(Stop::Refused)?;
        let has_ram = |range: &Range<u64>| self.vm(vm).unwrap().has_ram(range);
        let is_ram = ranges.iter().all(has_ram);
        let named: Vec<Named> = (ranges.iter().enumerate())
            .flat_map(|(index, range)| pages(range).map(move |page| (page, index)))
            .collect();
        let parts: Vec<_> = named.chunks(PAGES_IN_PART).collect();
        if parts.len() < 2 {
            need(is_ram).ok_or(Stop::Refused)?;
            return self.change_grants(vm, &named, change);
        }

        let place = if x0 & UNDER_WAY == 0 { 0 } else { x0 >> 32 };
        let (stage, number, opened) = (place & 15, place >> 4 & 15, place >> 8 & 0xffff);
        let again = |stage: u64, number: u64, opened: u64| {
            let place = stage | number << 4 | (opened & 0xffff) << 8;
            Err(Stop::Again(x0 & 0xffff_ffff | UNDER_WAY | place << 32))
        };
        let part = parts.get(number as usize).copied().unwrap_or_default();
        let is_last = number as usize + 1 >= parts.len();
        match stage {
            CHECKING => {
                need(is_ram).ok_or(Stop::Refused)?;
                let earlier = &named[..named.len().min(number as usize * PAGES_IN_PART)];
                let more = self.check_grants(vm, earlier, part, change)?;
                match is_last {
                    true => again(CHANGING, 0, 0),
                    false if change.adds => again(CHECKING, number + 1, opened + more),
                    false => again(CHECKING, number + 1, 0),
                }
            }
            CHANGING => match self.change_grants(vm, part, change) {
                Ok(()) if !is_last => again(CHANGING, number + 1, 0),
                Err(Stop::Refused) if change.adds && number > 0 => again(UNDOING, number - 1, 0),
                other => other,
            },
            UNDOING if change.adds => {
                let undo = Change {
                    adds: false,
                    ..change
                };
                let _refused_unless_all_are_granted = self.change_grants(vm, part, undo);
                again(UNDOING, number.checked_sub(1).ok_or(Stop::Refused)?, 0)
            }
            _ => Err(Stop::Refused),
        }
    }

    /// Checks that `named` could change once the `earlier` pages have, and counts the private frames
    /// that only `named` has.
    fn check_grants(
        &self,
        vm: u64,
        earlier: &[Named],
        named: &[Named],
        Change { kind, adds }: Change,
    ) -> Result<u64, Stop> {
        let vm = self.vm(vm).unwrap();
        need(named.iter().all(|&(page, _)| vm.has_ram_at(page))).ok_or(Stop::Refused)?;
        if let Some(&(hole, index)) = named.iter().find(|(page, _)| !vm.pages.contains_key(page)) {
            need(adds).ok_or(Stop::Refused)?;
            let (last, _) = named.iter().rfind(|(_, other)| *other == index).unwrap();
            return Err(Stop::Fault(hole..last + PAGE));
        }
        let mut times = BTreeMap::<u64, u64>::new();
        for &(page, _) in earlier {
            *times.entry(page).or_default() += 1;
        }
        let mut opened = 0;
        for (page, _) in named {
            let times = times.entry(*page).and_modify(|n| *n += 1).or_insert(1);
            let grants = self.private[&vm.pages[page]];
            let most = if kind == SHARED { 1 } else { 0xffff };
            let room = if adds {
                most - grants[kind]
            } else {
                grants[kind]
            };
            need(*times <= room).ok_or(Stop::Refused)?;
            opened += u64::from(*times == 1 && grants == [0; 3]);
        }
        Ok(opened)
    }

    /// Adds or takes back one grant for each time that a page is named, or changes nothing.
    fn change_grants(&mut self, vm: u64, named: &[Named], change: Change) -> Result<(), Stop> {
        self.check_grants(vm, &[], named, change)?;
        for (page, _) in named {
            let frame = self.vm(vm).unwrap().pages[page];
            let count = &mut self.private.get_mut(&frame).unwrap()[change.kind];
            *count = if change.adds { *count + 1 } else { *count - 1 };
            let cleans = change.adds || change.kind != READ_ONLY;
            self.touch(frame, if cleans { Word::settle } else { |_| {} });
        }
        Ok(())
    }
}

/// If `function` grants or revokes: its ranges, unless they are malformed, and what it does to them.
pub fn decode(function: u64, x: &[u64; 31]) -> Option<(Option<Vec<Range<u64>>>, Change)> {
    let (ranges, kind, adds) = match (function, function & !UNDER_WAY) {
        (0xc600_0003 | 0xc600_0004, _) => {
            let ranges = one_page(x).map(|page| vec![page]);
            (ranges, SHARED, function == 0xc600_0003)
        }
        (_, call @ (0x8_1000 | 0x8_2000)) => (covering(x[1], x[2]), WRITABLE, call == 0x8_1000),
        (_, call @ (0xc600_4b81 | 0xc600_4b82)) => {
            let kind = if x[1] == 1 { READ_ONLY } else { WRITABLE };
            (batch(x), kind, call == 0xc600_4b81)
        }
        _ => return None,
    };
    Some((ranges, Change { kind, adds }))
}

/// The page of one of mainline's calls, which reserve x2 and x3.
pub fn one_page(x: &[u64; 31]) -> Option<Range<u64>> {
    range(x[1], PAGE, GUEST_LIMIT).filter(|_| x[2] == 0 && x[3] == 0)
}

/// The pages that hold the bytes of `GRANT_MEM` or `REVOKE_MEM`.
fn covering(address: u64, size: u64) -> Option<Vec<Range<u64>>> {
    if size == 0 {
        return Some(vec![]);
    }
    let end = address.checked_add(size)?.checked_next_multiple_of(PAGE)?;
    need(size <= MOST_GRANTED && end <= GUEST_LIMIT)?;
    Some(Vec::from_iter(Some(address - address % PAGE..end)))
}

/// The ranges in the registers of `GRANT` or `REVOKE`.
fn batch(x: &[u64; 31]) -> Option<Vec<Range<u64>>> {
    need(x[1] <= 1 && x[2] <= 15)?;
    let words = &x[3..][..x[2] as usize];
    let size = |word: &u64| (word % PAGE + 1) * PAGE;
    need(words.iter().map(size).sum::<u64>() <= MOST_GRANTED)?;
    words
        .iter()
        .map(|word| range(word - word % PAGE, size(word), GUEST_LIMIT))
        .collect()
}
