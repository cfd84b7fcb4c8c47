// SPDX-License-Identifier: GPL-2.0-only
//! Turns any bytes into steps on two copies of a movable VM, and compares each with the specification.
//!
//! The host keeps every page and every state that it is ever given, and may offer any of them to
//! either copy at any time.

use std::collections::BTreeMap;

use super::spec::{self, Movable};
use super::{Dice, Subject, Tally};
use crate::rig::*;

/// Two that share a tag page, and one that does not.
const PAGES: [u64; 3] = [DATA, DATA + PAGE, DATA + 128 * PAGE];
/// For an offer to a page that has a frame.
const SPARE_FRAME: u64 = BUFFER_FRAME + PAGE;
const FLAGS: [u64; 2] = [READ_WRITE, READ_ONLY];

struct Copy {
    vm: Vm,
    spec: Movable,
}

pub struct Moves {
    rig: Rig,
    copies: Vec<Copy>,
    /// [`PAGES`], and then each tag page after those that it stands for.
    addresses: Vec<u64>,
    given: Vec<Words>,
    states: Vec<(Saved, Movable)>,
    tally: Tally,
}

impl Subject for Moves {
    fn new() -> Self {
        let rig = Rig::machine(1);
        let tags = [DATA, PAGES[2], TAGS].map(|page| tag_page_of(page).unwrap());
        let addresses = [PAGES, tags].concat();
        let copies = (0..2).map(|slot| Copy {
            vm: rig.start(rig.make_movable(rig.build(slot), &[]).unwrap()),
            spec: Movable::new(addresses.iter().copied(), tag_page_of),
        });
        Self {
            copies: copies.collect(),
            addresses,
            given: vec![vec![0; 512]],
            states: vec![],
            tally: Tally::new(),
            rig,
        }
    }

    fn rig(&self) -> &Rig {
        &self.rig
    }

    fn roll(&mut self, dice: &mut Dice) -> bool {
        self.rig.cpu = dice.below(4) as usize;
        let copy = dice.below(2) as usize;
        let (page, any) = (dice.pick(&PAGES), dice.pick(&self.addresses));
        match dice.below(32) {
            0..7 => self.evict(copy, any),
            7..11 => self.bring(copy, any),
            11 => self.rig.machine.evict_ram(),
            12..18 => {
                let offer = self.offer(dice, copy, any);
                self.restore(copy, any, &offer);
            }
            18..20 => self.donate(copy, page),
            20..25 => self.use_page(copy, page, dice.below(256)),
            25..29 => self.share(copy, page, dice.below(2) as usize, dice.below(2) == 0),
            29 => self.try_to_save(copy),
            30 => self.save(copy),
            _ => self.resume(copy, dice.below(8) as usize),
        }
        self.check_rights();
        !dice.is_spent()
    }

    fn finish(self) -> Tally {
        self.copies
            .iter()
            .for_each(|copy| self.rig.destroy(copy.vm));
        self.rig.audit();
        assert!(!self.rig.machine.dram_holds(SECRET));
        self.tally
    }
}

impl Moves {
    fn agree(&mut self, step: &'static str, is_allowed: bool, outcome: Result<(), Error>) -> bool {
        assert_eq!(outcome.is_ok(), is_allowed, "{step} gave {outcome:?}");
        *self.tally.entry((step, is_allowed)).or_default() += 1;
        is_allowed
    }

    fn offer(&self, dice: &mut Dice, copy: usize, address: u64) -> Words {
        let recent = self.given.len().min(24) as u64;
        let old = &self.given[self.given.len() - 1 - dice.below(recent) as usize];
        let holder = if dice.below(2) == 0 { copy } else { 1 - copy };
        let right = self.copies[holder].spec.pages[&address].away.as_ref();
        let mut offer = right.filter(|_| dice.below(2) == 0).unwrap_or(old).clone();
        offer[dice.pick(&[0, 1, 511])] ^= dice.below(4) / 3;
        offer
    }

    fn evict(&mut self, copy: usize, address: u64) {
        let Copy { vm, ref spec } = self.copies[copy];
        let outcome = self.rig.call(abi::CALL_VM_EVICT, &[vm.0, address]);
        if !self.agree("evict", spec.may_evict(address), outcome.map(drop)) {
            return;
        }
        let given = self.rig.read_words(frame_of(vm, address), 512);
        let spec = &mut self.copies[copy].spec;
        let is_private = spec.page(address).host_rights().is_none();
        // All but the first word is always zero, so the last is the cipher's stream.
        let repeats = self.given.iter().any(|old| old[511] == given[511]);
        assert!(!(is_private && repeats), "a nonce has been used again");
        spec.evict(address, given.clone());
        self.given.push(given);
    }

    fn frame_for(&self, copy: usize, address: u64) -> u64 {
        let Copy { vm, spec } = &self.copies[copy];
        match spec.pages[&address].has_frame {
            true => SPARE_FRAME,
            false => frame_of(*vm, address),
        }
    }

    fn restore(&mut self, copy: usize, address: u64, offer: &[u64]) {
        let frame = self.frame_for(copy, address);
        self.rig.write_words(frame, offer);
        let Copy { vm, spec } = &mut self.copies[copy];
        let outcome = self.rig.call(abi::CALL_VM_RESTORE, &[vm.0, address, frame]);
        let is_allowed = spec.restore(address, offer).is_some();
        if !self.agree("restore", is_allowed, outcome.map(drop)) {
            assert_eq!(self.rig.read_words(frame, 512), offer, "a refusal shows");
        }
    }

    fn donate(&mut self, copy: usize, address: u64) {
        let frame = self.frame_for(copy, address);
        let Copy { vm, spec } = &mut self.copies[copy];
        let outcome = self.rig.donate(*vm, address, frame, PAGE);
        let is_allowed = spec.donate(address).is_some();
        self.agree("donate", is_allowed, outcome.map(drop));
    }

    /// Gives a page a frame, as an honest host would.
    fn bring(&mut self, copy: usize, address: u64) {
        let page = self.copies[copy].spec.page(address).clone();
        if !page.has_frame {
            tag_page_of(address).inspect(|&tags| self.bring(copy, tags));
            self.restore(copy, address, &page.away.unwrap_or(vec![PLANTED; 512]));
        }
    }

    fn use_page(&mut self, copy: usize, address: u64, number: u64) {
        let Copy { vm, spec } = &mut self.copies[copy];
        let page = spec.page(address);
        let wanted = page.has_frame.then_some(page.word).ok_or(fault(address));
        assert_eq!(self.rig.guest_read(vm.vcpu(0), address), wanted);
        if page.has_frame {
            page.word = page.host_rights().map_or(SECRET, |_| number);
            let write = self.rig.guest_write(vm.vcpu(0), address, page.word);
            write.unwrap();
        }
    }

    fn share(&mut self, copy: usize, address: u64, kind: usize, is_grant: bool) {
        self.bring(copy, address);
        let Copy { vm, spec } = &mut self.copies[copy];
        let (vcpu, range, page) = (vm.vcpu(0), [(address, PAGE)], spec.page(address));
        if is_grant {
            page.word = PLANTED;
            self.rig.guest_write(vcpu, address, page.word).unwrap();
            self.rig.grant(vcpu, FLAGS[kind], &range).unwrap();
            page.grants[kind] += 1;
        } else {
            let is_allowed = page.grants[kind] != 0;
            page.grants[kind] = page.grants[kind].saturating_sub(1);
            let outcome = self.rig.revoke(vcpu, FLAGS[kind], &range);
            self.agree("revoke", is_allowed, outcome);
        }
    }

    fn try_to_save(&mut self, copy: usize) {
        let Copy { vm, ref spec } = self.copies[copy];
        let outcome = self.rig.save_piece(vm, abi::PIECE_CHARTER);
        self.agree("save", spec.may_save(), outcome.map(drop));
    }

    fn save(&mut self, copy: usize) {
        self.bring(copy, TOP_TAG_PAGE);
        for address in self.addresses.clone() {
            if self.copies[copy].spec.page(address).has_frame {
                tag_page_of(address).inspect(|&tags| self.bring(copy, tags));
                self.evict(copy, address);
            }
        }
        self.try_to_save(copy);
        let Copy { vm, spec } = &self.copies[copy];
        let piece = |number| self.rig.save_piece(*vm, number).unwrap();
        let saved = Saved {
            pieces: (0..4).map(piece).collect(),
            pages: BTreeMap::new(),
            wrap: self.rig.wrap(*vm, THIS_MACHINE).unwrap(),
        };
        self.states.push((saved, spec.clone()));
    }

    /// Replaces a copy by the state that was saved so many `saves_ago`.
    fn resume(&mut self, copy: usize, saves_ago: usize) {
        let Some((saved, spec)) = self.states.iter().rev().nth(saves_ago).cloned() else {
            return;
        };
        self.rig.destroy(self.copies[copy].vm);
        let vm = self.rig.resume_saved(copy as u64, &saved).unwrap();
        self.copies[copy] = Copy { vm, spec };
        self.agree("resume", true, Ok(()));
    }

    fn check_rights(&self) {
        for Copy { vm, spec } in &self.copies {
            for (&address, page) in &spec.pages {
                let wanted = match (page.has_frame, page.host_rights()) {
                    (true, None) => Rights::None,
                    (true, Some(spec::Rights::Memory(false, _))) => Rights::Read,
                    _ => Rights::Write,
                };
                let frame = frame_of(*vm, address);
                assert_eq!(self.rig.rights(frame), wanted, "{address:#x}");
                let past_the_cache = self.rig.access(Access::load(frame).uncached(), 0);
                assert_ne!(past_the_cache, Ok(SECRET), "{address:#x}");
            }
            let granted = spec.pages.values().filter_map(spec::Page::host_rights);
            assert_eq!(self.rig.granted(*vm), granted.count() as u64);
        }
        assert!(!self.rig.machine.holds_stale_entries());
    }
}
