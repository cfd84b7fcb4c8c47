// SPDX-License-Identifier: GPL-2.0-only
//! The host's calls: when each is allowed, and what it does. A refused call does nothing.

use std::ops::Range;

use super::*;

pub mod call {
    pub const INFO: u64 = 0xc600_4b00;
    pub const GIC_INFO: u64 = 0xc600_4b02;
    pub const SINK: u64 = 0xc600_4b03;
    pub const PLATFORM_KEY: u64 = 0xc600_4b04;
    pub const DMA_INFO: u64 = 0xc600_4b06;
    pub const DMA_FAULTS: u64 = 0xc600_4b07;
    pub const COUNTER: u64 = 0xc600_4b08;
    pub const UNSINK: u64 = 0xc600_4b09;
    pub const IS_OPEN: u64 = 0xc600_4b0a;
    pub const MACHINE_KEY: u64 = 0xc600_4b0b;
    pub const DMA_DEVICE: u64 = 0xc600_4b0c;
    pub const LOG_READ: u64 = 0xc600_4b0d;
    pub const CREATE: u64 = 0xc600_4b10;
    pub const RAM: u64 = 0xc600_4b11;
    pub const VCPU: u64 = 0xc600_4b12;
    pub const GICV: u64 = 0xc600_4b13;
    pub const LOAD: u64 = 0xc600_4b14;
    pub const LAUNCH: u64 = 0xc600_4b15;
    pub const DONATE: u64 = 0xc600_4b16;
    pub const DESTROY: u64 = 0xc600_4b17;
    pub const VM_INFO: u64 = 0xc600_4b18;
    pub const OFFER: u64 = 0xc600_4b19;
    pub const VERIFY: u64 = 0xc600_4b1a;
    pub const PURGE: u64 = 0xc600_4b1b;
    pub const ORDINARY: u64 = 0xc600_4b1c;
    pub const LEND: u64 = 0xc600_4b1d;
    pub const RECALL: u64 = 0xc600_4b1e;
    pub const SKIP: u64 = 0xc600_4b1f;
    pub const TAKE_BACK: u64 = 0xc600_4b21;
    pub const WINDOW_LEND: u64 = 0xc600_4b22;
    pub const WINDOW_RECALL: u64 = 0xc600_4b23;
}

/// Below this much RAM in all VMs, the pool of tables cannot run out.
const PLENTY: u64 = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accept,
    Refuse,
    /// It is harmless, but Rcore may lack the means or know a reason that this does not.
    Either,
}

impl Spec {
    pub fn verdict(&self, x: [u64; 5]) -> Verdict {
        match self.is_certain(x) {
            Some(true) => Verdict::Accept,
            Some(false) => Verdict::Either,
            None => Verdict::Refuse,
        }
    }

    /// Nothing if the call must be refused, and otherwise whether it must be accepted.
    fn is_certain(&self, [x0, x1, x2, x3, x4]: [u64; 5]) -> Option<bool> {
        let platform = &self.platform;
        let vm = |phase| self.vm(x1).filter(|vm| vm.phase == phase);
        let room = |more: u64| {
            let ram = self
                .vms
                .values()
                .flat_map(|vm| &vm.ram)
                .map(|one| one.end - one.start);
            ram.sum::<u64>() + more <= PLENTY
        };
        let unused = |vm: &Vm, size| {
            let pages = range(x2, size, GUEST_LIMIT)?;
            need(
                !vm.ram
                    .iter()
                    .chain(&vm.gicv)
                    .any(|other| overlap(other, &pages)),
            )
        };
        match x0 & 0xffff_ffff {
            call::INFO..=call::GIC_INFO | call::DMA_INFO | call::COUNTER => {}
            // This knows of no entry. `suite/links/log.rs` has those.
            call::LOG_READ => return self.hosts_ram(x2, PAGE).map(|_| false),
            call::PLATFORM_KEY | call::MACHINE_KEY => return need(x1 <= 1).map(|()| false),
            call::DMA_FAULTS | call::DMA_DEVICE => return Some(false),
            call::SINK => {
                range(x1, PAGE, platform.limit)?;
                need(!self.sunk.contains(&x1) && !platform.shared.contains(&x1))?;
                need(self.host_rights(x1).is_none())?;
                return Some(platform.ram.contains(&x1));
            }
            call::UNSINK => range(x1, x2, platform.limit).and(need(x2 <= BLOCK))?,
            call::IS_OPEN => self.generic_ram(x1, x2).and(need(x3 <= 1))?,
            call::SKIP => _ = vm(Phase::Running)?,
            kind @ (call::CREATE | call::ORDINARY) => {
                need(x1 < platform.vm_slots && !self.vms.contains_key(&x1))?;
                return Some(kind == call::CREATE || room(0));
            }
            call::RAM => {
                unused(vm(Phase::Building).filter(|vm| vm.ram.len() < 16)?, x3)?;
                return Some(room(x3));
            }
            call::GICV => {
                unused(
                    vm(Phase::Building).filter(|vm| vm.gicv.is_none())?,
                    2 * PAGE,
                )?;
                return Some(room(0));
            }
            call::VCPU => {
                vm(Phase::Building).or(vm(Phase::Ordinary))?;
                need(x2 < 512 && self.vcpu_slot(x1, x2).is_none())?;
                need(x3 < platform.vcpu_slots && !self.vcpus.contains_key(&x3))?;
            }
            call::OFFER => {
                vm(Phase::Building)?;
                need(x2 <= 1 && x3 <= 64 && x3.is_multiple_of(16))?;
            }
            kind @ (call::LOAD | call::DONATE) => {
                let vm = vm(if kind == call::LOAD {
                    Phase::Building
                } else {
                    Phase::Running
                })?;
                let (pages, frames) = (range(x2, x4, GUEST_LIMIT)?, self.hosts_ram(x3, x4)?);
                need(vm.has_ram(&pages) && vm.pages.range(pages).next().is_none())?;
                let mut loans = self.vms.values().flat_map(|vm| vm.loans.values());
                need(!loans.any(|loan| overlap(&loan.targets(), &frames)))?;
                return Some(self.queues.range(frames).next().is_none());
            }
            call::VERIFY => {
                let (vm, (image, size)) = (vm(Phase::Building)?, platform.image);
                let (file, tree) = (range(x2, size, GUEST_LIMIT)?, range(x3, x4, GUEST_LIMIT)?);
                need(
                    [0, PAGE]
                        .iter()
                        .all(|at| vm.pages.get(&(x2 + at)) == Some(&(image + at))),
                )?;
                need(vm.has_ram(&file) && vm.has_ram(&tree) && !overlap(&file, &tree))?;
                return need(x4 <= BLOCK).map(|()| false);
            }
            call::PURGE => need(matches!(self.vm(x1)?.phase, Phase::Purging(_)))?,
            call::LAUNCH => {
                let vm = self.vm(x1)?;
                self.vcpu_slot(x1, x2)?;
                let verified = matches!(vm.phase, Phase::Verified(_));
                need(verified || (vm.phase == Phase::Building && vm.has_ram_at(x3)))?;
            }
            call::DESTROY => _ = self.vm(x1)?,
            call::VM_INFO => _ = vm(Phase::Running).or(vm(Phase::Ordinary))?,
            call::LEND => {
                let (vm, loan) = (vm(Phase::Ordinary)?, self.loan(x2, x3, x4)?);
                let clash =
                    |old: &Stretch| *old != loan && overlap(&old.addresses, &loan.addresses);
                need(!vm.loans.values().any(clash))?;
                return Some(room(0));
            }
            call::RECALL => _ = vm(Phase::Ordinary).and(range(x2, x3, GUEST_LIMIT))?,
            call::WINDOW_LEND => {
                let has_tables = self.may_fill_window(vm(Phase::Running)?, [x2, x3, x4])?;
                return Some(has_tables && room(0));
            }
            call::WINDOW_RECALL => {
                let phase = &self.vm(x1)?.phase;
                range(x2, x3, GUEST_LIMIT).and(need(*phase != Phase::Ordinary))?;
                // A dying VM may be an ordinary one.
                return Some(*phase != Phase::Dying);
            }
            call::TAKE_BACK => {
                let (vm, vcpu) = (vm(Phase::Running)?, self.vcpus.get(&x2)?);
                let Waiting::Relinquish(rest) = &vcpu.waiting else {
                    return None;
                };
                let frames = vm.pages.range(rest.clone()).map(|(_, frame)| frame);
                let mut private = frames.map(|frame| self.host_rights(*frame).is_none());
                need(vcpu.vm == x1 && private.next() != Some(false))?;
                return Some(private.all(|private| private));
            }
            _ => return None,
        }
        Some(true)
    }

    /// Up to 2 MiB of RAM that is not Rcore's.
    fn generic_ram(&self, start: u64, size: u64) -> Option<Range<u64>> {
        let Platform {
            ram, rcore, limit, ..
        } = &self.platform;
        let frames = range(start, size, *limit)?;
        (size <= BLOCK && within(&frames, ram) && !overlap(&frames, rcore)).then_some(frames)
    }

    /// The same, and no VM's either.
    pub(super) fn hosts_ram(&self, start: u64, size: u64) -> Option<Range<u64>> {
        let frames = self.generic_ram(start, size)?;
        self.private
            .range(frames.clone())
            .next()
            .is_none()
            .then_some(frames)
    }

    fn loan(&self, address: u64, target: u64, size: u64) -> Option<Stretch> {
        let (flags, address) = (address % PAGE, address - address % PAGE);
        need(flags < 8 && matches!(size, PAGE | BLOCK) && (address | target).is_multiple_of(size))?;
        let rights = if self.hosts_ram(target, size).is_some() {
            Rights::Memory(flags & 1 != 0, flags & 2 != 0)
        } else {
            need(size == PAGE && !self.platform.ram.contains(&target))?;
            self.host_rights(target)
                .and(Some(Rights::Device(flags & 1 != 0)))?
        };
        Some(Stretch {
            addresses: range(address, size, GUEST_LIMIT)?,
            target,
            rights,
        })
    }

    /// Follows a call that was accepted with these results. `kept` says whether the VM still has
    /// anything at an address.
    pub fn accept(&mut self, x: [u64; 5], [y1, y2, _]: [u64; 3], kept: impl Fn(u64) -> bool) {
        let [x0, x1, x2, x3, x4] = x;
        match x0 & 0xffff_ffff {
            call::SINK => {
                self.sunk.insert(x1);
                self.touched.push(x1);
            }
            call::UNSINK => {
                self.touched.extend(self.sunk.range(x1..x1 + x2));
                self.sunk.retain(|page| !(x1..x1 + x2).contains(page));
            }
            call::IS_OPEN => {
                let enough =
                    |rights| matches!(rights, Rights::Memory(write, _) if write || x3 == 0);
                let is_open = |page| self.host_rights(page).is_some_and(enough);
                assert_eq!(
                    y1,
                    pages(&(x1..x1 + x2)).all(is_open).into(),
                    "whether it is open"
                );
            }
            call::SKIP => assert_eq!(y1, 0, "no time passes here, so none can be skipped"),
            kind @ (call::CREATE | call::ORDINARY) => {
                assert!(
                    y1 & 0xffff == x1 && self.handles.insert(y1),
                    "{y1:#x} is no new handle"
                );
                let phase = if kind == call::CREATE {
                    Phase::Building
                } else {
                    Phase::Ordinary
                };
                let (signed, ram, gicv, pages, loans, windows) = Default::default();
                self.vms.insert(
                    x1,
                    Vm {
                        handle: y1,
                        phase,
                        signed,
                        ram,
                        gicv,
                        pages,
                        loans,
                        windows,
                        loans_made: 0,
                        handler: None,
                        has_asked_for_info: false,
                    },
                );
            }
            call::RAM => self.vm_mut(x1).ram.push(x2..x2 + x3),
            call::GICV => {
                self.vm_mut(x1).gicv = Some(x2..x2 + 2 * PAGE);
                self.touched.push(self.platform.gicv.start);
            }
            call::VCPU => {
                let (power, waiting) = (Power::Off, Waiting::Nothing);
                let vcpu = Vcpu {
                    vm: x1,
                    id: x2,
                    power,
                    waiting,
                    x: [None; 31],
                    pc: None,
                    handler: None,
                };
                self.vcpus.insert(x3, vcpu);
            }
            kind @ (call::LOAD | call::DONATE) => {
                let prepare = if kind == call::LOAD {
                    Word::settle_code
                } else {
                    Word::scrub
                };
                for offset in pages(&(0..x4)) {
                    self.vm_mut(x1).pages.insert(x2 + offset, x3 + offset);
                    self.private.insert(x3 + offset, [0; 3]);
                    self.touch(x3 + offset, prepare);
                }
            }
            call::VERIFY => {
                let kept = [x2..x2 + self.platform.image.1, x3..x3 + x4];
                (self.vm_mut(x1).phase, self.vm_mut(x1).signed) = (Phase::Purging(kept), true);
            }
            call::PURGE if y1 == 0 => self.end_purge(x1),
            call::LAUNCH => self.launch(x1, x2, Power::Starting(x3, x4)),
            call::DESTROY => self.destroy(x1, y1 != 0, kept),
            call::VM_INFO if self.vm_mut(x1).phase == Phase::Running => {
                assert_eq!(y1, self.granted(x1), "the count of granted pages");
            }
            call::LEND => {
                let loan = self.loan(x2, x3, x4).unwrap();
                self.touched.extend(pages(&loan.targets()));
                self.vm_mut(x1).loans.insert(loan.addresses.start, loan);
            }
            call::WINDOW_LEND => self.fill_window(x1, [x2, x3, x4]),
            call::RECALL | call::WINDOW_RECALL => {
                assert!(
                    y1 == 0 || (x2 < y1 && y1 < x2 + x3),
                    "a recall goes on at {y1:#x}"
                );
                let done = x2..if y1 == 0 { x2 + x3 } else { y1 };
                self.end_loans(x1, |loan| overlap(&loan.addresses, &done));
            }
            call::TAKE_BACK => self.take_back(x1, x2, y1..y1 + y2),
            _ => {}
        }
    }

    fn end_purge(&mut self, handle: u64) {
        let Vm {
            phase: Phase::Purging(kept),
            pages,
            ..
        } = self.vm_mut(handle).clone()
        else {
            unreachable!()
        };
        for (page, frame) in pages {
            if let Some(word) = self.words.get_mut(&frame)
                && !kept.iter().any(|range| range.contains(&page))
            {
                word.scrub();
            }
        }
        self.vm_mut(handle).phase = Phase::Verified(kept);
    }

    fn launch(&mut self, handle: u64, id: u64, asked: Power) {
        let start = match std::mem::replace(&mut self.vm_mut(handle).phase, Phase::Running) {
            Phase::Verified([file, tree]) => {
                Power::Starting(file.start, tree.start + (tree.end - tree.start) / PAGE)
            }
            _ => asked,
        };
        let slot = self.vcpu_slot(handle, id).unwrap();
        self.vcpus.get_mut(&slot).unwrap().power = start;
        self.touched
            .extend(self.vms[&(handle & 0xffff)].pages.values());
    }

    fn destroy(&mut self, handle: u64, more: bool, kept: impl Fn(u64) -> bool) {
        self.vcpus.retain(|_, vcpu| vcpu.vm != handle);
        self.touched.push(self.platform.gicv.start);
        let vm = self.vm_mut(handle);
        (vm.phase, vm.gicv) = (Phase::Dying, None);
        vm.windows.clear();
        let gone: Vec<u64> = vm
            .pages
            .keys()
            .copied()
            .filter(|&at| !more || !kept(at))
            .collect();
        gone.into_iter()
            .for_each(|page| self.give_back(handle, page));
        self.end_loans(handle, |loan| !more || !kept(loan.addresses.start));
        if !more {
            self.vms.remove(&(handle & 0xffff));
        }
    }

    pub(super) fn end_loans(&mut self, handle: u64, ends: impl Fn(&Stretch) -> bool) {
        let loans = &mut self.vms.get_mut(&(handle & 0xffff)).unwrap().loans;
        let ended = loans.values().filter(|loan| ends(loan));
        self.touched
            .extend(ended.flat_map(|loan| pages(&loan.targets())));
        loans.retain(|_, loan| !ends(loan));
    }

    fn take_back(&mut self, handle: u64, slot: u64, run: Range<u64>) {
        let vcpu = self.vcpus.get_mut(&slot).unwrap();
        let Waiting::Relinquish(rest) = vcpu.waiting.clone() else {
            unreachable!()
        };
        let first = self.vms[&(handle & 0xffff)]
            .pages
            .range(rest.clone())
            .next();
        assert_eq!(
            first.map(|(&page, _)| page),
            pages(&run).next(),
            "the first page to come back"
        );
        if run.is_empty() {
            (vcpu.waiting, vcpu.x[0], vcpu.x[1]) = (Waiting::Nothing, Some(0), Some(0));
            return;
        }
        assert!(run.end <= rest.end, "more came back than the guest gave up");
        vcpu.waiting = Waiting::Relinquish(run.end..rest.end);
        for page in pages(&run) {
            let frame = self.vm_mut(handle).pages[&page];
            assert_eq!(self.host_rights(frame), None, "a granted page came back");
            self.give_back(handle, page);
        }
    }
}
