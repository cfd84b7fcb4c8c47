// SPDX-License-Identifier: GPL-2.0-only
//! A guest's disk that a service provides: one that is honest, one that restarts, and one that lies.
//!
//! The link's offsets are written out here, as docs/reference/services.md has them.

mod card;
mod disk;

use std::collections::BTreeMap;

use krustvm_paravisor::LinkState;

use crate::guest::*;
use crate::random::{effort, for_seeds};

const NETWORK: u64 = 1;
const BLOCK: u64 = 2;
const DEVICE_ID: u64 = SERVICE.start + 0x08;
const DOORBELL: u64 = SERVICE.start + 0x50;
const DEVICE_STATUS: u64 = SERVICE.start + 0x70;
const ENABLE: u64 = DISTRIBUTOR.start + 0x100 + SERVICE_INTERRUPT / 32 * 4;

/// A request as its service finds it.
struct Seen {
    offset: u64,
    bytes: Vec<u8>,
    writable: u64,
}

struct Scene {
    rig: Rig,
    ring: Ring,
    /// By the id of each request in flight, what it sends and where its reply goes.
    in_flight: BTreeMap<u64, (Vec<u8>, Buffer)>,
    /// The other words that each life of the service writes before its greeting, by their offsets.
    description: &'static [(u64, u64)],
    requests: u64,
    answers: u64,
}

/// What an honest service answers.
fn reply_to(bytes: &[u8], size: u64) -> Vec<u8> {
    data(
        bytes
            .iter()
            .fold(0, |sum: u64, &byte| sum.rotate_left(5) ^ u64::from(byte)),
        size,
    )
}

impl Scene {
    fn new() -> Self {
        Self::of(BLOCK, &[])
    }

    fn of(kind: u64, description: &'static [(u64, u64)]) -> Self {
        let rig = Rig::with_service();
        let ring = Ring::new(&rig, 256, INDIRECT_DESC);
        let mut scene = Self {
            rig,
            ring,
            in_flight: BTreeMap::new(),
            description,
            requests: 0,
            answers: 0,
        };
        scene.start_service(kind);
        assert_eq!(scene.rig.read(DEVICE_ID, 4), kind);
        scene.start_queue(0, &scene.ring);
        scene.rig.write(DEVICE_STATUS, 4, 0xf);
        scene.rig.write(ENABLE, 4, 1 << (SERVICE_INTERRUPT % 32));
        scene
    }

    fn start_queue(&self, index: u64, ring: &Ring) {
        let [descriptors, driver, device] = ring.areas;
        for (offset, value) in [
            (0x30, index),
            (0x38, 256),
            (0x80, descriptors),
            (0x90, driver),
            (0xa0, device),
            (0x44, 1),
        ] {
            self.rig.write(SERVICE.start + offset, 4, value);
        }
    }

    fn second_queue(&self) -> Ring {
        let ring = Ring::new(&self.rig, 256, INDIRECT_DESC);
        self.start_queue(1, &ring);
        ring
    }

    fn buffer(&self, size: u64, is_writable: bool) -> Buffer {
        Buffer {
            address: self.rig.allocate(size, 24),
            size,
            is_writable,
        }
    }

    fn change_link(&self, state: LinkState) {
        let mut link = self.rig.vm().link.borrow_mut();
        (link.state, link.has_changed) = (state, true);
        drop(link);
        self.poll();
    }

    fn poll(&self) {
        self.rig.vm().calls.set(0);
        self.rig.paravisor.poll_services(0);
    }

    fn start_service(&mut self, kind: u64) {
        self.change_link(LinkState::Up);
        self.greet(kind);
    }

    fn greet(&mut self, kind: u64) {
        assert_eq!(
            self.rig.memory().load(LINK.start, 8),
            1,
            "its format, and no request"
        );
        for &(offset, word) in self.description {
            self.rig.memory().store(LINK.start + offset, 4, word);
        }
        self.rig.memory().store(LINK.start + 0x84, 4, kind);
        self.rig.memory().store(LINK.start + 0x80, 4, 1);
        (self.requests, self.answers) = (0, 0);
        self.poll();
    }

    fn restart_service(&mut self) {
        self.change_link(LinkState::Down);
        self.start_service(BLOCK);
    }

    /// Gives the request's id.
    fn send(&mut self, bytes: Vec<u8>, room: u64) -> u64 {
        let (sent, reply) = (
            self.buffer(bytes.len() as u64, false),
            self.buffer(room, true),
        );
        self.rig.memory().write(sent.address, &bytes);
        let id = self.ring.add(&self.rig, &[sent, reply]).unwrap();
        self.in_flight.insert(id, (bytes, reply));
        self.rig.write(DOORBELL, 4, 0);
        id
    }

    fn take_requests(&mut self) -> Vec<Seen> {
        let memory = self.rig.memory();
        let count = memory.load(LINK.start + 4, 4);
        let read = |number| {
            let entry = LINK.start + 0x2000 + number % 512 * 16;
            let [offset, readable, writable] = [0, 8, 12].map(|at| memory.load(entry + at, 4));
            let bytes = memory.read(LINK.start + offset, readable);
            Seen {
                offset,
                bytes,
                writable,
            }
        };
        (std::mem::replace(&mut self.requests, count)..count)
            .map(read)
            .collect()
    }

    fn post_answer(&mut self, offset: u64, written: u64) {
        let mut memory = self.rig.memory();
        memory.store(
            LINK.start + 0x1000 + self.answers % 512 * 8,
            8,
            offset | written << 32,
        );
        self.answers += 1;
        memory.store(LINK.start + 0x100, 4, self.answers);
    }

    fn answer(&mut self, seen: &Seen) {
        let place = LINK.start + seen.offset + seen.bytes.len() as u64;
        self.rig
            .memory()
            .write(place, &reply_to(&seen.bytes, seen.writable));
        self.post_answer(seen.offset, seen.writable);
    }

    /// Gives the ids of the requests that have ended, each with the right reply.
    fn collect(&mut self) -> Vec<u64> {
        self.poll();
        let mut ids = Vec::new();
        while let Some((id, length)) = self.ring.pop(&self.rig) {
            let (bytes, reply) = self.in_flight.remove(&id).unwrap();
            assert_eq!(
                self.rig.memory().read(reply.address, length),
                reply_to(&bytes, reply.size)
            );
            ids.push(id);
        }
        ids
    }

    fn serve_all(&mut self) -> Vec<u64> {
        for seen in self.take_requests() {
            self.answer(&seen);
        }
        self.collect()
    }
}

#[test]
fn request_and_its_answer_pass_without_the_host() {
    let mut scene = Scene::new();
    let before = scene.rig.vm().exits.get();
    let id = scene.send(data(1, 4112), 513);
    assert_eq!(scene.rig.vm().link.borrow().rings, 1);
    assert_eq!(scene.serve_all(), [id]);
    assert_eq!(
        scene.rig.vm().link.borrow().interrupts,
        [(SERVICE_INTERRUPT, 0)]
    );
    assert_eq!(scene.rig.vm().exits.get(), before);
    assert!(!scene.rig.memory().host_finds(&data(1, 16)));
}

#[test]
fn interrupt_follows_what_the_guest_tells_the_distributor() {
    let mut scene = Scene::new();
    let interrupts = |scene: &Scene| scene.rig.vm().link.borrow().interrupts.clone();
    scene.rig.write(ENABLE + 0x80, 4, 1 << 31);
    scene.send(data(1, 16), 1);
    scene.serve_all();
    assert_eq!(interrupts(&scene), []);

    scene
        .rig
        .write(DISTRIBUTOR.start + 0x400 + 252, 4, 0xa0b0_c0d0);
    scene
        .rig
        .write(DISTRIBUTOR.start + 0x6000 + 8 * SERVICE_INTERRUPT, 8, 1);
    scene.rig.write(ENABLE, 4, 1 << 31);
    assert_eq!(scene.rig.vm().link.borrow().listener, 1);
    scene.poll();
    assert_eq!(interrupts(&scene), []);
    scene.rig.paravisor.poll_services(1);
    assert_eq!(interrupts(&scene), [(SERVICE_INTERRUPT, 0xa0)]);
}

#[test]
fn next_life_of_a_service_gets_the_unanswered_requests_whole_and_in_the_guests_order() {
    let mut scene = Scene::new();
    let ids = [1, 2, 3].map(|seed| scene.send(data(seed, 600), 1));
    let first = scene.take_requests().remove(0);
    scene.answer(&first);
    assert_eq!(scene.collect(), ids[..1]);
    // This takes the first one's place in the link, before the other two.
    let last = scene.send(data(4, 600), 1);
    scene.rig.memory().zero(LINK.start + 0x4000, 0x4000);

    scene.restart_service();
    let seen = scene.take_requests();
    assert!(
        seen.iter()
            .map(|seen| seen.bytes.clone())
            .eq([2, 3, 4].map(|seed| data(seed, 600)))
    );
    seen.iter().for_each(|seen| scene.answer(seen));
    assert_eq!(scene.collect(), [ids[1], ids[2], last]);
}

#[test]
fn each_request_ends_once_with_its_own_reply_however_the_service_restarts() {
    let steps = for_seeds(effort(10, 2000), &mut |mut random| {
        let (mut scene, mut held) = (Scene::new(), Vec::new());
        for _ in 0..300 {
            match random.below(16) {
                0..7 if scene.in_flight.len() < 200 => {
                    let sizes = [16, 528, 4112, 200 << 10];
                    scene.send(
                        data(random.word(), random.pick(&sizes)),
                        random.pick(&[1, 4097]),
                    );
                }
                7..10 => held.extend(scene.take_requests()),
                10..14 if !held.is_empty() => {
                    scene.answer(&held.swap_remove(random.below(held.len() as u64) as usize));
                }
                14 => _ = scene.collect(),
                15 => {
                    held.clear();
                    scene.restart_service();
                }
                _ => {}
            }
        }
        held.iter().for_each(|seen| scene.answer(seen));
        scene.collect();
        while !scene.serve_all().is_empty() {}
        assert!(scene.in_flight.is_empty() && scene.rig.notes().is_empty());
        300
    });
    println!("figure: {steps} steps");
}

#[test]
fn wrong_answer_reaches_no_buffer_and_the_next_life_is_heard_again() {
    for (shift, written) in [(0, 2), (2048, 0), (8, 0), (1 << 20, 0)] {
        let mut scene = Scene::new();
        let id = scene.send(data(1, 16), 1);
        let seen = scene.take_requests().remove(0);
        scene.post_answer(seen.offset + shift, written);
        scene.answer(&seen);
        assert_eq!(scene.collect(), []);
        assert_eq!(scene.rig.notes(), [(Note::BadService, 0)]);
        scene.restart_service();
        assert_eq!(scene.serve_all(), [id]);
    }
}

/// The model and the guest's ring check every access and every entry.
#[test]
fn service_that_writes_anything_reaches_only_the_buffers_that_are_for_it() {
    let steps = for_seeds(effort(60, 20_000), &mut |mut random| {
        let mut scene = Scene::new();
        for _ in 0..40 {
            scene.send(
                data(random.word(), 16 + random.below(3000)),
                1 + random.below(3000),
            );
            for seen in scene.take_requests() {
                scene.answer(&seen);
            }
            let last_answer = 0x1000 + scene.answers.saturating_sub(1) % 512 * 8;
            let place =
                LINK.start + random.pick(&[0, 4, 0x80, 0x84, 0x100, last_answer, last_answer + 4]);
            let truth = scene.rig.memory().load(place, 4);
            scene.rig.memory().store(place, 4, random.instead_of(truth));
            scene.poll();
            while scene.ring.pop(&scene.rig).is_some() {}
            scene.restart_service();
        }
        assert_eq!(scene.rig.open_pages(), []);
        40
    });
    println!("figure: {steps} steps");
}

#[test]
fn disk_cannot_come_back_as_a_network_card_as_another_disk_or_under_another_key() {
    for (kind, changed) in [(NETWORK, 0xc0), (BLOCK, 0xa0), (BLOCK, 0xbc)] {
        let mut scene = Scene::new();
        let id = scene.send(data(1, 16), 1);
        scene.change_link(LinkState::Up);
        scene.rig.memory().store(LINK.start + changed, 4, 1);
        scene.greet(kind);
        assert!(scene.take_requests().is_empty());
        assert_eq!(scene.rig.notes(), [(Note::BadService, 0)]);
        scene.restart_service();
        assert_eq!(scene.serve_all(), [id]);
    }
}

#[test]
fn slot_is_empty_if_no_service_comes() {
    let rig = Rig::with_service();
    assert_eq!(rig.read(DEVICE_ID, 4), 0);
    assert_eq!(rig.notes(), [(Note::NoService, 0)]);
}

#[test]
fn request_larger_than_the_link_fails_and_holds_up_no_other() {
    let mut scene = Scene::new();
    scene.rig.vm().link.borrow_mut().listener = 9;
    let large = scene.send(data(1, 1 << 20), 1);
    let (_, status) = scene.in_flight.remove(&large).unwrap();
    assert_eq!(scene.ring.pop(&scene.rig), Some((large, 0)));
    assert_eq!(scene.rig.memory().load(status.address, 1), 1);
    assert_eq!(
        scene.rig.vm().link.borrow().listener,
        0,
        "it is made to poll"
    );
    let small = scene.send(data(2, 16), 1);
    assert_eq!(scene.serve_all(), [small]);
}

#[test]
fn guest_cannot_have_the_paravisors_memory_sent_or_written() {
    for is_writable in [false, true] {
        let mut scene = Scene::new();
        let own = Buffer {
            address: OWN.start,
            size: 512,
            is_writable,
        };
        scene.ring.add(&scene.rig, &[own]);
        scene.rig.write(DOORBELL, 4, 0);
        assert!(scene.take_requests().is_empty());
        assert_eq!(scene.rig.notes()[0].0, Note::BadDriver);
    }
}

#[test]
fn late_answer_reaches_no_buffer_after_the_driver_has_reset_the_device() {
    let mut scene = Scene::new();
    scene.send(data(1, 16), 512);
    let seen = scene.take_requests().remove(0);
    scene.rig.write(DEVICE_STATUS, 4, 0);
    scene.ring.free(&scene.rig);
    assert_eq!(scene.rig.vm().link.borrow().grants, 2);
    scene.answer(&seen);
    scene.poll();
    let (_, reply) = scene.in_flight.pop_first().unwrap().1;
    assert_eq!(scene.rig.memory().read(reply.address, 512), [CANARY; 512]);
}

#[test]
fn hosts_own_disks_and_cards_are_hidden_from_a_guest_with_services() {
    let is_found = |rig: Rig, transport: Transport, kind| {
        let address = rig.plug(transport, kind).address;
        match transport.is_pci() {
            true => rig.read(address, 2) == 0x1af4,
            false => rig.read(address + 8, 4) == kind,
        }
    };
    for transport in [Transport::Pci, Transport::LegacyPci, Transport::Mmio] {
        // A card, a disk, a SCSI host and a console.
        for (kind, stays) in [(1, false), (2, false), (8, false), (3, true)] {
            assert!(is_found(Rig::new(), transport, kind));
            assert_eq!(is_found(Rig::with_service(), transport, kind), stays);
        }
    }
}
