// SPDX-License-Identifier: GPL-2.0-only
//! One queue: a ring of the guest's, its stand-in for the host, and the requests between them.
//!
//! A request that finds no room waits, and those behind it stay in the guest's ring. It is tried again
//! whenever there may be room, so a full pool only makes I/O slower. A request that is too large ever
//! to find room fails if it is a disk's. Any other has no way to fail, and stops the VM.

use alloc::boxed::Box;
use core::sync::atomic::{AtomicBool, AtomicU16, Ordering};

use super::balloon;
use super::chain::{BadDriver, Chain};
use super::guest_ring::GuestRing;
use super::host_ring::{BadDevice, HostRing};
use super::kind::Kind;
use super::request::Request;
use super::{split, too_large};
use crate::abi::Note;
use crate::context::Context;
use crate::machine::{Access, Machine, Stop, Verdict};
use crate::pool::{Claim, Shares, Turn, Use};
use crate::sync::Mutex;

/// Which queue of which type of device, for the host's log.
#[derive(Clone, Copy)]
pub struct Name {
    pub kind: Kind,
    pub index: u16,
}

impl Name {
    fn detail(self) -> u64 {
        (self.kind as u64) << 16 | u64::from(self.index)
    }

    pub fn blame_driver(self, machine: &impl Machine) {
        machine.note(Note::BadDriver, self.detail());
    }

    pub fn blame_request(self, machine: &impl Machine) {
        machine.note(Note::RequestFailed, self.detail());
    }

    fn stop_at_request(self) -> Stop {
        Stop {
            note: Note::RequestTooLarge,
            detail: self.detail(),
        }
    }

    pub fn blame_device(self) -> Stop {
        Stop {
            note: Note::BadDevice,
            detail: self.detail(),
        }
    }
}

/// Why a queue cannot go on.
enum Fault {
    BadDriver,
    /// A request can neither be served nor be failed.
    TooLarge,
}

impl From<BadDriver> for Fault {
    fn from(BadDriver: BadDriver) -> Self {
        Self::BadDriver
    }
}

/// When there is room for a request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    Now,
    /// Not before one of the same queue's requests has ended.
    AfterOwn,
    /// When any queue has given something back.
    Later,
    Never,
}

pub struct Queue {
    pub name: Name,
    /// The address of the host's used index. With the next two, a poll can pass an idle queue by
    /// without its lock.
    used_index: u64,
    /// How far the guest has been given what the host has used.
    delivered: AtomicU16,
    /// Whether a request waits for room that another queue may give back.
    waits_for_others: AtomicBool,
    state: Mutex<State>,
}

struct State {
    name: Name,
    guest: GuestRing,
    host: HostRing,
    /// The request that has last been taken from the guest, and the plan for it while it waits.
    chain: Chain,
    next: Box<Request>,
    /// What its requests in flight count against its share of the pool.
    held: u64,
    /// Of its device.
    queue_pairs: u64,
    turn: Turn,
    /// The guest's last doorbell, to ring again for a request that has had to wait.
    doorbell: Option<Access>,
    /// Whether the host has requests for which it has had no chance of a doorbell.
    is_unannounced: bool,
    /// After a driver's mistake it takes no more requests, as under QEMU.
    is_broken: bool,
}

impl Queue {
    pub fn new(name: Name, guest: GuestRing, host: HostRing) -> Self {
        Self {
            name,
            used_index: host.areas().device + split::INDEX,
            delivered: AtomicU16::new(0),
            waits_for_others: AtomicBool::new(false),
            state: Mutex::new(State {
                name,
                guest,
                host,
                chain: Chain::default(),
                next: Box::default(),
                held: 0,
                queue_pairs: 1,
                turn: Turn::default(),
                doorbell: None,
                is_unannounced: false,
                is_broken: false,
            }),
        }
    }

    /// Tells it how many queues its device has, among which that device's room is divided.
    pub fn set_device_queues(&mut self, count: usize) {
        self.state.get_mut().queue_pairs = (count as u64 / 2).max(1);
    }

    /// Tells its two rings of features that have been chosen since they were made.
    pub fn set_features(&mut self, machine: &impl Machine, for_guest: u64, for_host: u64) {
        let state = self.state.get_mut();
        state.guest.set_features(for_guest);
        state.host.set_features(machine, for_host);
    }

    /// Gives the host the guest's new requests. The `doorbell` goes on only if the host wants it.
    #[inline]
    pub fn ring(&self, context: &Context<impl Machine>, doorbell: Access) -> Result<Verdict, Stop> {
        let mut state = self.state.lock();
        state.doorbell = Some(doorbell);
        self.forward(context, &mut state)?;
        Ok(match state.take_doorbell(&context.machine) {
            Some(_) => Verdict::Pass,
            None => Verdict::STORED,
        })
    }

    /// Gives the host the requests that the guest has made before it started the device.
    pub fn start(&self, context: &Context<impl Machine>) -> Result<(), Stop> {
        self.forward(context, &mut self.state.lock())
    }

    /// Gives the guest what the host has finished.
    #[inline]
    pub fn poll(&self, context: &Context<impl Machine>) -> Result<(), Stop> {
        let used = context.machine.load16(self.used_index);
        let is_idle = used == self.delivered.load(Ordering::Acquire);
        if is_idle && !self.waits_for_others.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.catch_up(context)
    }

    /// Takes all of its memory from the host. The guest is given nothing more.
    pub fn close(self, context: &Context<impl Machine>) {
        let mut state = self.state.into_inner();
        context.pool.lock().shares.end_turn(&mut state.turn);
        state.host.close(context);
    }

    #[inline(never)]
    fn catch_up(&self, context: &Context<impl Machine>) -> Result<(), Stop> {
        let mut state = self.state.lock();
        let delivered = state.deliver(context);
        delivered.map_err(|BadDevice| self.name.blame_device())?;
        self.delivered
            .store(state.host.next_used(), Ordering::Release);
        if !state.is_waiting() {
            return Ok(());
        }
        self.forward(context, &mut state)?;
        let doorbell = state.take_doorbell(&context.machine);
        drop(state);
        if let Some(doorbell) = doorbell {
            doorbell.forward(&context.machine);
        }
        Ok(())
    }

    fn forward(&self, context: &Context<impl Machine>, state: &mut State) -> Result<(), Stop> {
        if state.is_broken {
            return Ok(());
        }
        let waits_for_others = match state.forward(context) {
            Ok(waits_for_others) => waits_for_others,
            Err(Fault::BadDriver) => {
                state.is_broken = true;
                state.next.forget();
                self.name.blame_driver(&context.machine);
                false
            }
            Err(Fault::TooLarge) => return Err(self.name.stop_at_request()),
        };
        if state.is_unannounced {
            state.host.publish(&context.machine);
        }
        self.waits_for_others
            .store(waits_for_others, Ordering::Relaxed);
        Ok(())
    }
}

impl State {
    fn is_waiting(&self) -> bool {
        !self.next.pieces.is_empty()
    }

    /// Moves requests to the host's ring, until none is left or one has to wait. Says whether that
    /// one waits for other queues.
    #[inline]
    fn forward(&mut self, context: &Context<impl Machine>) -> Result<bool, Fault> {
        while self.is_waiting() || self.take_next(context)? {
            match self.take_room(context) {
                Room::Now if self.next.open(context) => {
                    self.held += self.next.cost;
                    self.host.add(&context.machine, &mut self.next);
                    self.is_unannounced = true;
                }
                Room::Now | Room::Later => {
                    if self.held == 0 {
                        context.has_starved_queue.store(true, Ordering::Relaxed);
                    }
                    return Ok(true);
                }
                Room::AfterOwn => break,
                Room::Never => self.refuse_next(context)?,
            }
        }
        Ok(false)
    }

    /// Plans the guest's next request, and says whether there was one.
    #[inline]
    fn take_next(&mut self, context: &Context<impl Machine>) -> Result<bool, BadDriver> {
        self.chain.buffers.clear();
        if !self.guest.pop(context, &mut self.chain)? {
            return Ok(false);
        }
        let is_balloon = self.name.kind == Kind::Balloon;
        let only_names = is_balloon && balloon::reports_free_pages(&self.chain);
        let most_pieces = self.host.most_pieces();
        let used_for = self.name.kind.use_of(&self.chain);
        self.next
            .plan(context, &self.chain, used_for, most_pieces, only_names)?;
        if is_balloon {
            balloon::give_up_pages(context, self.name.index, &self.chain);
        }
        Ok(true)
    }

    /// Takes the blocks for the planned request, if there is room for it now.
    #[inline]
    fn take_room(&mut self, context: &Context<impl Machine>) -> Room {
        if self.next.pieces.len() > self.host.most_pieces() {
            return Room::Never;
        }
        let used_for = self.next.used_for;
        let claim = Claim {
            used_for,
            held: self.held,
            wanted: self.next.cost,
            queue_pairs: self.queue_pairs,
            receives_packets: self.name.kind == Kind::Network && used_for == Use::Receive,
        };
        if !self.host.has_room_for(&self.next) || !context.quotas.allow(claim) {
            return Room::AfterOwn;
        }
        let machine = &context.machine;
        let indirect = self.host.wants_table_for(&self.next);
        let mut pool = context.pool.lock();
        let is_admitted = pool.shares.admits(claim, &self.turn);
        let mut take_from = |from| self.next.take_blocks(machine, &mut pool, from, indirect);
        let has_blocks = is_admitted
            && (take_from(used_for) || (claim.suits_a_latecomer() && take_from(Use::Latecomer)));
        let room = if has_blocks {
            Room::Now
        } else if self.held != 0 || self.is_worth_waiting(&pool.shares) {
            Room::Later
        } else {
            Room::Never
        };
        if room == Room::Later && self.held == 0 && used_for == Use::Disk {
            pool.shares.take_turn(&mut self.turn);
        } else {
            pool.shares.end_turn(&mut self.turn);
        }
        room
    }

    #[cold]
    fn is_worth_waiting(&self, shares: &Shares) -> bool {
        self.next.bytes_of_pool() <= shares.most_worth_waiting_for(self.next.used_for)
    }

    /// Plans a request that the device will fail, in place of the one that is planned.
    #[cold]
    fn refuse_next(&mut self, context: &Context<impl Machine>) -> Result<(), Fault> {
        let Name { kind, index } = self.name;
        let header = too_large::keep_only_status(context, kind, index, &mut self.chain);
        let header_bytes = header.ok_or(Fault::TooLarge)?;
        let most_pieces = self.host.most_pieces();
        self.next
            .plan(context, &self.chain, Use::Disk, most_pieces, false)?;
        self.next.add_impossible_header(header_bytes);
        if self.next.pieces.len() > most_pieces {
            return Err(Fault::TooLarge);
        }
        self.name.blame_request(&context.machine);
        Ok(())
    }

    /// The doorbell, if the host has to be told of new requests.
    #[inline]
    fn take_doorbell(&mut self, machine: &impl Machine) -> Option<Access> {
        let doorbell = self.doorbell?;
        let is_due = core::mem::take(&mut self.is_unannounced);
        (is_due && self.host.wants_doorbell(machine)).then_some(doorbell)
    }

    #[inline]
    fn deliver(&mut self, context: &Context<impl Machine>) -> Result<(), BadDevice> {
        let machine = &context.machine;
        while let count @ 1.. = self.host.finished(machine)? {
            for _ in 0..count {
                let (request, claimed) = self.host.take_finished(machine)?;
                self.held -= request.cost;
                let written = request.complete(context, self.name.kind, claimed);
                self.guest.push(machine, request.ticket, written);
            }
            self.guest.publish(machine);
            if !self.host.ask_for_interrupt(machine) {
                break;
            }
        }
        Ok(())
    }
}
