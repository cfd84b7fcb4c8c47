// SPDX-License-Identifier: GPL-2.0-only
//! Turns any bytes into steps of four signed VMs and their host, and compares each with the
//! specification. A slot gets any image, so there are twins and impostors among them.

use std::collections::BTreeMap;

use super::Dice;
use super::spec::{Image, Links, Role};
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

pub struct Linking {
    pub rig: Rig,
    spec: Links,
    vms: Vec<Vm>,
    pool_free: u64,
    marks: u64,
    /// How often each step has been accepted, and how often refused.
    pub tally: BTreeMap<(&'static str, bool), u64>,
}

impl Linking {
    pub fn new() -> Self {
        let rig = Rig::seeded(&Board::small());
        let (mut spec, pool_free) = (Links::default(), rig.pool_free());
        let launch = |(slot, image)| {
            spec.launch(slot, image);
            rig.launch_peer(slot, image)
        };
        Self {
            vms: (0..SLOTS).zip(IMAGES).map(launch).collect(),
            rig,
            spec,
            pool_free,
            marks: 0,
            tally: BTreeMap::new(),
        }
    }

    /// Takes the next step. Returns false when the bytes are spent.
    pub fn roll(&mut self, dice: &mut Dice) -> bool {
        self.rig.cpu = dice.below(4) as usize;
        let end = (dice.below(SLOTS), dice.pick(&[0, 0, 0, 1, 1, 2, 3]));
        match dice.below(64) {
            0..16 => self.connect(end.0, dice.below(SLOTS)),
            16..28 => self.grant(end, dice),
            28..42 => {
                let wanted = self.spec.accept(end);
                self.call("accept", end, abi::GUEST_LINK_ACCEPT, wanted);
            }
            42..47 => {
                self.spec.revoke(end);
                self.call("revoke", end, abi::GUEST_LINK_REVOKE, Some(()));
            }
            47..53 => {
                let wanted = self.spec.ring(end);
                self.call("ring", end, abi::GUEST_LINK_RING, wanted);
            }
            53..59 => {
                let news = self
                    .rig
                    .link_call(self.vm(end.0), &[abi::GUEST_LINK_EVENTS]);
                assert_eq!(news, Ok(self.spec.take_news(end.0)));
            }
            59..63 => self.relinquish(end.0, DATA + dice.below(PEER_PAGES) * PAGE),
            _ => self.restart(end.0, dice),
        }
        assert!(!self.rig.machine.holds_stale_entries());
        (0..SLOTS).for_each(|slot| self.look(slot));
        !dice.is_spent()
    }

    fn vm(&self, slot: u64) -> Vm {
        self.vms[slot as usize]
    }

    fn agree(&mut self, step: &'static str, result: Result<(), Error>, wanted: Option<()>) {
        assert_eq!(result.ok(), wanted, "{step} gave {result:?}");
        *self.tally.entry((step, result.is_ok())).or_default() += 1;
    }

    fn call(
        &mut self,
        step: &'static str,
        (slot, number): (u64, u64),
        function: u64,
        wanted: Option<()>,
    ) {
        let result = self.rig.link_call(self.vm(slot), &[function, number]);
        self.agree(step, result.map(drop), wanted);
    }

    fn connect(&mut self, client: u64, service: u64) {
        let result = self.rig.link(self.vm(client), self.vm(service));
        let wanted = self.spec.connect(client, service);
        self.agree("connect", result, wanted);
    }

    fn grant(&mut self, end: (u64, u64), dice: &mut Dice) {
        let first = dice.below(PEER_PAGES);
        let own = (1 + dice.below(PEER_PAGES - first)) * PAGE;
        let (start, size) = (DATA + first * PAGE, dice.pick(&[own, own, own, MIB + PAGE]));
        let call = [abi::GUEST_LINK_GRANT, end.1, start, size];
        let result = self.rig.link_call(self.vm(end.0), &call);
        let wanted = self.spec.grant(end, span(start, size));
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

    fn restart(&mut self, slot: u64, dice: &mut Dice) {
        let other = dice.pick(&IMAGES);
        let image = dice.pick(&[IMAGES[slot as usize], other]);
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
            let client_vcpu = self.vm(client).vcpu(0);
            rig.guest_write(client_vcpu, page, self.marks).unwrap();
            assert_eq!(rig.guest_read(vm.vcpu(0), address), Ok(self.marks));
            rig.guest_write(vm.vcpu(0), address, SECRET).unwrap();
            assert_eq!(rig.guest_read(client_vcpu, page), Ok(SECRET));
            assert_eq!(rig.read(peer_frame(client, page)), Err(Aborted));
        }
    }

    /// Ends every VM, and checks that nothing is left of any.
    pub fn finish(&mut self) {
        self.vms.iter().for_each(|&vm| self.rig.destroy(vm));
        assert_eq!(self.rig.pool_free(), self.pool_free);
        assert!(!self.rig.machine.dram_holds(SECRET));
        self.rig.audit();
    }
}
