// SPDX-License-Identifier: GPL-2.0-only
//! Turns any bytes into steps of four signed VMs and their host, and compares each with the
//! specification. A slot gets any image, so there are twins and impostors among them.

use std::ops::Range;

use super::spec::{Image, Links, Role};
use super::{Dice, Subject, Tally};
use crate::rig::*;

const IMAGES: [Image; 7] = [
    SERVICE,
    WEB,
    DB,
    // It is a client and a service, and also names itself.
    Image {
        name: (1, "net"),
        peers: &[
            (Role::Client, (2, "db")),
            (Role::Service, (1, "net")),
            (Role::Client, (1, "net")),
        ],
    },
    Image {
        name: (2, "web"),
        ..WEB
    },
    Image {
        name: (2, "disks"),
        ..SERVICE
    },
    Image {
        name: (1, "webs"),
        ..WEB
    },
];
const SLOTS: u64 = 4;
/// One more than any image has.
const NUMBERS: u64 = 4;

/// A VM's slot, and its number for a link.
type End = (u64, u64);

#[derive(Clone, Debug)]
pub enum LinkStep {
    /// The slots of a client and of a service.
    Connect(u64, u64),
    Grant(End, Range<u64>),
    Accept(End),
    Revoke(End),
    Ring(End),
    TakeNews(u64),
    /// A slot, and a page that its VM gives up.
    Relinquish(u64, u64),
    /// The VM in this slot dies, and one of that image takes its place.
    Restart(u64, Image),
}

pub struct Linking {
    pub rig: Rig,
    pub spec: Links,
    pub vms: Vec<Vm>,
    pool_free: u64,
    /// What each word that passes over a link follows from.
    secret: u64,
    marks: u64,
    tally: Tally,
}

impl Subject for Linking {
    fn new() -> Self {
        Self::with_secret(SECRET)
    }

    fn rig(&self) -> &Rig {
        &self.rig
    }

    fn roll(&mut self, dice: &mut Dice) -> bool {
        self.rig.cpu = dice.below(4) as usize;
        self.take(any_step(dice));
        !dice.is_spent()
    }

    fn finish(self) -> Tally {
        self.end_all();
        self.tally
    }
}

fn any_step(dice: &mut Dice) -> LinkStep {
    let slot = dice.below(SLOTS);
    let end = (slot, dice.pick(&[0, 0, 0, 1, 1, 2, 3]));
    match dice.below(64) {
        0..16 => LinkStep::Connect(slot, dice.below(SLOTS)),
        16..28 => {
            let first = dice.below(PEER_PAGES);
            let own = (1 + dice.below(PEER_PAGES - first)) * PAGE;
            let size = dice.pick(&[own, own, own, MIB + PAGE]);
            LinkStep::Grant(end, span(DATA + first * PAGE, size))
        }
        28..42 => LinkStep::Accept(end),
        42..47 => LinkStep::Revoke(end),
        47..53 => LinkStep::Ring(end),
        53..59 => LinkStep::TakeNews(slot),
        59..63 => LinkStep::Relinquish(slot, DATA + dice.below(PEER_PAGES) * PAGE),
        _ => {
            let other = dice.pick(&IMAGES);
            LinkStep::Restart(slot, dice.pick(&[IMAGES[slot as usize], other]))
        }
    }
}

impl Linking {
    /// A VM of each image, with no link yet.
    pub fn of(images: &[Image], secret: u64) -> Self {
        let rig = Rig::seeded(&Board::small());
        let (mut spec, pool_free) = (Links::default(), rig.pool_free());
        let launch = |(slot, &image)| {
            spec.launch(slot, image);
            rig.launch_peer(slot, image)
        };
        Self {
            vms: (0..).zip(images).map(launch).collect(),
            rig,
            spec,
            pool_free,
            secret,
            marks: 0,
            tally: Tally::new(),
        }
    }

    /// The VMs that random steps start from.
    pub fn with_secret(secret: u64) -> Self {
        Self::of(&IMAGES[..SLOTS as usize], secret)
    }

    pub fn take(&mut self, step: LinkStep) {
        match step {
            LinkStep::Connect(client, service) => self.connect(client, service),
            LinkStep::Grant(end, pages) => self.grant(end, pages),
            LinkStep::Accept(end) => {
                let wanted = self.spec.accept(end);
                self.call("accept", end, abi::GUEST_LINK_ACCEPT, wanted);
            }
            LinkStep::Revoke(end) => {
                self.spec.revoke(end);
                self.call("revoke", end, abi::GUEST_LINK_REVOKE, Some(()));
            }
            LinkStep::Ring(end) => {
                let wanted = self.spec.ring(end);
                self.call("ring", end, abi::GUEST_LINK_RING, wanted);
            }
            LinkStep::TakeNews(slot) => {
                let news = self.rig.link_call(self.vm(slot), &[abi::GUEST_LINK_EVENTS]);
                assert_eq!(news, Ok(self.spec.take_news(slot)));
            }
            LinkStep::Relinquish(slot, page) => self.relinquish(slot, page),
            LinkStep::Restart(slot, image) => self.restart(slot, image),
        }
        assert!(!self.rig.machine.holds_stale_entries());
        (0..self.vms.len() as u64).for_each(|slot| self.look(slot));
    }

    /// Ends every VM, and checks that nothing is left of any.
    pub fn end_all(&self) {
        self.vms.iter().for_each(|&vm| self.rig.destroy(vm));
        assert_eq!(self.rig.pool_free(), self.pool_free);
        assert!(!self.rig.machine.dram_holds(self.secret));
        self.rig.audit();
    }

    fn vm(&self, slot: u64) -> Vm {
        self.vms[slot as usize]
    }

    fn agree(&mut self, step: &'static str, result: Result<(), Error>, wanted: Option<()>) {
        assert_eq!(result.ok(), wanted, "{step} gave {result:?}");
        *self.tally.entry((step, result.is_ok())).or_default() += 1;
    }

    fn call(&mut self, step: &'static str, (slot, number): End, function: u64, wanted: Option<()>) {
        let result = self.rig.link_call(self.vm(slot), &[function, number]);
        self.agree(step, result.map(drop), wanted);
    }

    fn connect(&mut self, client: u64, service: u64) {
        let result = self.rig.link(self.vm(client), self.vm(service));
        let wanted = self.spec.connect(client, service);
        self.agree("connect", result, wanted);
    }

    fn grant(&mut self, end: End, pages: Range<u64>) {
        let size = pages.end - pages.start;
        let call = [abi::GUEST_LINK_GRANT, end.1, pages.start, size];
        let result = self.rig.link_call(self.vm(end.0), &call);
        let wanted = self.spec.grant(end, pages);
        self.agree("grant", result.map(drop), wanted);
    }

    /// The host gives the frame back at once.
    fn relinquish(&mut self, slot: u64, page: u64) {
        let (rig, vm) = (&self.rig, self.vm(slot));
        let exit = rig.run(vm.vcpu(0), &hvc(&[abi::GUEST_RELINQUISH, page, PAGE]));
        let mut result = Ok(());
        if exit.reason == ExitReason::Relinquish as u64 {
            while rig.take_back(vm.vcpu(0)).unwrap().is_some() {}
            rig.donate(vm, page, peer_frame(slot, page), PAGE).unwrap();
        } else {
            result = verdict(&rig.seen().registers.x);
        }
        let wanted = self.spec.may_relinquish(slot, &span(page, PAGE));
        self.agree("relinquish", result, wanted.then_some(()));
    }

    fn restart(&mut self, slot: u64, image: Image) {
        self.rig.destroy(self.vm(slot));
        self.spec.end(slot);
        self.vms[slot as usize] = self.rig.launch_peer(slot, image);
        self.spec.launch(slot, image);
    }

    /// Checks the links of the VM in `slot`, and all that it reaches beyond its own RAM.
    fn look(&mut self, slot: u64) {
        let (rig, vm) = (&self.rig, self.vm(slot));
        for number in 0..NUMBERS {
            let state = rig.link_call(vm, &[abi::GUEST_LINK_STATE, number]);
            assert_eq!(state, Ok([self.spec.state((slot, number)), 0]));
        }
        let mappings = rig.machine.mappings(vm.vmid()).into_iter();
        let foreign = mappings.filter(|run| run.input >= abi::LINK_AREA);
        let real: Vec<_> = foreign
            .map(|run| (run.input, run.output, run.size, run.execute))
            .collect();
        let reached = self.spec.reaches(slot);
        let frame = |(&address, &(client, page))| (address, peer_frame(client, page), PAGE, false);
        assert_eq!(
            real,
            reached.iter().map(frame).collect::<Vec<_>>(),
            "VM {slot}"
        );

        for (address, (client, page)) in reached {
            self.marks += 1;
            let (client_vcpu, request) = (self.vm(client).vcpu(0), self.secret ^ self.marks);
            rig.guest_write(client_vcpu, page, request).unwrap();
            assert_eq!(rig.guest_read(vm.vcpu(0), address), Ok(request));
            rig.guest_write(vm.vcpu(0), address, self.secret).unwrap();
            assert_eq!(rig.guest_read(client_vcpu, page), Ok(self.secret));
            assert_eq!(rig.read(peer_frame(client, page)), Err(Aborted));
        }
    }
}
