// SPDX-License-Identifier: GPL-2.0-only
//! The client's side of a link's pages.
//!
//! The service can write all of them, so each request in flight has its record here. An answer only
//! chooses among those. The records also outlive the service: its next life gets every request that
//! has had no answer, in the guest's order and copied anew. So the guest sees only a delay.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::{Ordering, fence};

use krustvm_format::ring::{self, CONFIG_BYTES, IDENTITY_BYTES, UNIT};

use super::disk;
use super::parts::HEADER_SECTOR;
use super::request::Request;
use super::room::{Room, UNITS};
use crate::machine::{LinkState, Machine};
use crate::virtio::Kind;

/// The features that belong to a type of device, and not to its rings.
const TYPES_FEATURES: u32 = (1 << 24) - 1;

/// The service has broken the rules.
pub struct BadService;

/// What a service says that it is.
#[derive(Clone, Copy)]
pub struct Description {
    pub kind: Kind,
    pub features: u32,
    pub config: [u8; CONFIG_BYTES],
    /// The most data of one request, if the paravisor is to cut larger ones.
    pub most_bytes: Option<usize>,
    identity: [u8; IDENTITY_BYTES],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// No service has the pages, or the one that does is not heard any more.
    Closed,
    /// They are granted, and the service has yet to say what it is.
    Granted,
    Open,
}

pub struct Link {
    pub number: usize,
    /// The address of its pages.
    start: u64,
    stage: Stage,
    /// From the first service that has answered.
    pub description: Option<Description>,
    room: Room,
    /// For each unit, the request that starts there. Any other is idle.
    #[allow(clippy::vec_box, reason = "a record changes places without a copy")]
    in_flight: Vec<Box<Request>>,
    /// The features of the service's that the guest's driver has taken.
    accepted: u32,
    /// How many requests it has ever taken.
    pub made: u64,
    requests: u32,
    answers: u32,
    /// Whether the service has had no doorbell for some of those requests.
    pub is_unannounced: bool,
}

impl Link {
    pub fn new(number: usize, start: u64) -> Self {
        Self {
            number,
            start,
            stage: Stage::Closed,
            description: None,
            room: Room::new(),
            in_flight: (0..UNITS).map(|_| Box::default()).collect(),
            accepted: 0,
            made: 0,
            requests: 0,
            answers: 0,
            is_unannounced: false,
        }
    }

    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    /// Grants the pages, if there is a service and it has lost them or has never had them.
    pub fn follow(&mut self, machine: &impl Machine) {
        let state = machine.link_state(self.number);
        if state == LinkState::Granted {
            return;
        }
        self.stage = Stage::Closed;
        if state == LinkState::Up {
            machine.zero(self.start, ring::DATA as u64);
            machine.store32(self.at(ring::CLIENT_FORMAT), ring::FORMAT);
            self.accept(machine, self.accepted);
            (self.requests, self.answers) = (0, 0);
            let pages = self.start..self.at(ring::LINK_BYTES);
            if machine.grant_to_service(self.number, pages) {
                self.stage = Stage::Granted;
            }
        }
    }

    /// Opens the link if the service has just said what it is.
    pub fn greet(&mut self, machine: &impl Machine) -> Result<(), BadService> {
        if self.stage != Stage::Granted {
            return Ok(());
        }
        let format = machine.load32(self.at(ring::SERVICE_FORMAT));
        if format == 0 {
            return Ok(());
        }
        fence(Ordering::Acquire);
        let said = self.read_description(machine);
        let said = said.filter(|_| format == ring::FORMAT).ok_or(BadService)?;
        let first = self.description.get_or_insert(said);
        if (first.kind, first.identity) != (said.kind, said.identity) {
            return Err(BadService);
        }
        self.stage = Stage::Open;
        let mut unanswered: Vec<usize> = self.unanswered().collect();
        unanswered.sort_unstable_by_key(|&unit| self.in_flight[unit].order);
        for unit in unanswered {
            self.send(machine, unit);
        }
        Ok(())
    }

    /// Tells the service, and each later life of it, which `features` the guest's driver has taken.
    pub fn accept(&mut self, machine: &impl Machine, features: u32) {
        self.accepted = features & TYPES_FEATURES;
        machine.store32(self.at(ring::ACCEPTED_FEATURES), self.accepted);
    }

    /// Hears no more of this life of the service.
    pub fn close(&mut self) {
        self.stage = Stage::Closed;
    }

    /// Takes `request` if there is room for it now below the unit `end`,
    /// and leaves an idle one in its place.
    #[inline]
    pub fn submit(
        &mut self,
        machine: &impl Machine,
        request: &mut Box<Request>,
        end: usize,
    ) -> bool {
        let Some(unit) = self.room.take(request.units(), end) else {
            return false;
        };
        self.made += 1;
        request.order = self.made;
        mem::swap(&mut self.in_flight[unit], request);
        self.send(machine, unit);
        true
    }

    /// Copies the next answer to the guest's buffers, and has `finish` give its request back, with the
    /// address of its reply and the bytes that were written there. Says whether there was one.
    #[inline]
    pub fn receive(
        &mut self,
        machine: &impl Machine,
        finish: impl FnOnce(&Request, u64, u32),
    ) -> Result<bool, BadService> {
        if !self.is_open() || machine.load32(self.at(ring::ANSWER_COUNT)) == self.answers {
            return Ok(false);
        }
        fence(Ordering::Acquire);
        let answer = machine.load64(self.at(ring::answer_at(self.answers)));
        let (offset, written) = (answer as u32 as usize, (answer >> 32) as u32);
        let request = self.in_flight.get_mut(offset / UNIT).ok_or(BadService)?;
        let is_in_flight = offset.is_multiple_of(UNIT) && !request.is_idle();
        if !is_in_flight || written as usize > request.writable {
            return Err(BadService);
        }
        let reply = self.start + (offset + request.readable) as u64;
        let (mut from, end) = (reply, reply + u64::from(written));
        for buffer in request.buffers(true) {
            let size = buffer.bytes().min(end - from);
            machine.copy(buffer.address, from, size);
            from += size;
        }
        finish(request, reply, written);
        self.room.give_back(offset / UNIT, request.units());
        request.forget();
        self.answers = self.answers.wrapping_add(1);
        Ok(true)
    }

    /// Forgets every request. If the service has any, it gets the pages anew.
    pub fn reset(&mut self, machine: &impl Machine) {
        if self.unanswered().next().is_none() {
            return;
        }
        machine.revoke_from_service(self.number);
        self.room = Room::new();
        for request in &mut self.in_flight {
            request.forget();
        }
        self.follow(machine);
    }

    fn unanswered(&self) -> impl Iterator<Item = usize> {
        (0..UNITS).filter(|&unit| !self.in_flight[unit].is_idle())
    }

    #[inline]
    fn send(&mut self, machine: &impl Machine, unit: usize) {
        let request = &self.in_flight[unit];
        let mut to = self.at(unit * UNIT);
        for buffer in request.buffers(false) {
            machine.copy(to, buffer.address, buffer.bytes());
            to += buffer.bytes();
        }
        if let Some(earlier) = request.part {
            let sector = self.at(unit * UNIT) + HEADER_SECTOR;
            // A sum that wrapped would name the start of the disk.
            machine.store64(sector, machine.load64(sector).saturating_add(earlier));
        }
        let entry = self.at(ring::request_at(self.requests));
        machine.store64(entry, ((unit * UNIT) | (request.queue << 32)) as u64);
        machine.store64(
            entry + 8,
            (request.readable | request.writable << 32) as u64,
        );
        self.requests = self.requests.wrapping_add(1);
        fence(Ordering::Release);
        machine.store32(self.at(ring::REQUEST_COUNT), self.requests);
        self.is_unannounced = true;
    }

    fn read_description(&self, machine: &impl Machine) -> Option<Description> {
        let kind = Kind::from_number(machine.load32(self.at(ring::DEVICE_TYPE)).into());
        let kind = kind.filter(|kind| matches!(kind, Kind::Block | Kind::Network))?;
        let mut features = machine.load32(self.at(ring::FEATURES)) & TYPES_FEATURES;
        let mut config = self.read_bytes(machine, ring::CONFIG);
        let mut most_bytes = None;
        if kind == Kind::Block {
            disk::add_queue(&mut features, &mut config);
            most_bytes = disk::lift_limit(&mut features, &mut config);
        }
        Some(Description {
            kind,
            features,
            config,
            most_bytes,
            identity: self.read_bytes(machine, ring::IDENTITY),
        })
    }

    fn read_bytes<const N: usize>(&self, machine: &impl Machine, start: usize) -> [u8; N] {
        let mut bytes = [0; N];
        for (word, offset) in bytes.as_chunks_mut().0.iter_mut().zip((start..).step_by(8)) {
            *word = machine.load64(self.at(offset)).to_le_bytes();
        }
        bytes
    }

    fn at(&self, offset: usize) -> u64 {
        self.start + offset as u64
    }
}
