// SPDX-License-Identifier: GPL-2.0-only
//! One service's device: it moves requests from the guest's rings to the link, and answers back.

use alloc::boxed::Box;
use core::mem;

use super::link::{BadService, Link};
use super::parts::{Parts, STATUS_IO_ERROR};
use super::request::Request;
use super::room;
use super::transport::{INTERRUPT_USED_BUFFER, Order, QUEUES, Transport, receives_frames};
use crate::abi::Note;
use crate::context::Context;
use crate::machine::{Access, Machine};
use crate::virtio::{BadDriver, Kind, Name, SplitRing, Ticket};

struct Queue {
    ring: SplitRing,
    /// The request that waits for room, unless it is idle. Those behind it stay in the ring.
    next: Box<Request>,
    /// Present for a disk whose service limits its requests.
    parts: Option<Parts>,
    /// After a driver's mistake it takes no more requests.
    is_broken: bool,
    has_news: bool,
}

pub struct Device {
    pub transport: Transport,
    link: Link,
    queues: [Option<Queue>; QUEUES],
    /// The queue that is the next to get room in the link.
    turn: usize,
}

impl Device {
    /// That of the link with this `number`, whose pages are at `start`.
    pub fn new(number: usize, start: u64) -> Self {
        Self {
            transport: Transport::default(),
            link: Link::new(number, start),
            queues: [const { None }; _],
            turn: 0,
        }
    }

    /// Whether a service has ever said what it is.
    pub fn is_known(&self) -> bool {
        self.link.description.is_some()
    }

    /// The link to ring, if it has new requests.
    pub fn take_ring(&mut self) -> Option<usize> {
        mem::take(&mut self.link.is_unannounced).then_some(self.link.number)
    }

    /// Gives what a load has read.
    #[inline]
    pub fn access(&mut self, context: &Context<impl Machine>, offset: u64, access: Access) -> u64 {
        if access.data.is_none() {
            let description = self.link.description.as_ref();
            return self.transport.read(description, offset, access.size);
        }
        match self.transport.write(offset, access) {
            None => {}
            Some(Order::Look) => self.forward(context),
            Some(Order::Accept(features)) => self.link.accept(&context.machine, features),
            Some(Order::Reset) => {
                self.link.accept(&context.machine, 0);
                self.queues = [const { None }; _];
                self.link.reset(&context.machine);
            }
            Some(Order::Start(index, setup)) => {
                let ring = SplitRing::new(context, setup.areas, setup.size, false);
                let most_bytes = self.link.description.and_then(|said| said.most_bytes);
                self.queues[index] = ring.ok().map(|ring| Queue::new(ring, most_bytes));
            }
            // Its requests cannot end without it, and a driver stops all queues together.
            Some(Order::Stop(index)) => {
                self.queues[index] = None;
                self.link.reset(&context.machine);
            }
        }
        0
    }

    /// Acts on a change in the link's state. What the service has answered until then still counts.
    #[cold]
    pub fn follow_link(&mut self, context: &Context<impl Machine>) {
        self.deliver(&context.machine);
        self.link.follow(&context.machine);
    }

    /// Gives the guest what the service has finished, and the service what has had to wait.
    #[inline]
    pub fn catch_up(&mut self, context: &Context<impl Machine>) {
        let was_open = self.link.is_open();
        if let Err(BadService) = self.link.greet(&context.machine) {
            self.blame_service(&context.machine);
        }
        self.deliver(&context.machine);
        let mut queues = self.queues.iter().flatten();
        if !was_open || queues.any(Queue::is_waiting) {
            self.forward(context);
        }
    }

    fn blame_service(&mut self, machine: &impl Machine) {
        self.link.close();
        machine.note(Note::BadService, self.link.number as u64);
    }

    #[inline]
    fn deliver(&mut self, machine: &impl Machine) {
        loop {
            let finish = |request: &Request, reply, written| {
                let queue = self.queues[request.queue].as_mut();
                let queue = queue.expect("its requests end with it");
                queue.take_answer(machine, request, reply, written);
            };
            match self.link.receive(machine, finish) {
                Ok(true) => {}
                Ok(false) => break,
                Err(BadService) => self.blame_service(machine),
            }
        }
        self.publish(machine);
    }

    #[inline]
    fn publish(&mut self, machine: &impl Machine) {
        for queue in self.queues.iter_mut().flatten() {
            if mem::take(&mut queue.has_news) {
                queue.ring.publish(machine);
                if queue.ring.wants_interrupt(machine) {
                    self.transport.interrupt_status |= INTERRUPT_USED_BUFFER;
                }
            }
        }
    }

    #[inline]
    fn forward(&mut self, context: &Context<impl Machine>) {
        let is_live = self.link.is_open() && self.transport.is_driven();
        let Some(description) = self.link.description.as_ref().filter(|_| is_live) else {
            return;
        };
        let kind = description.kind;
        for _ in 0..QUEUES {
            let made = self.link.made;
            let is_waiting = self.forward_queue(context, kind);
            // A disk's queue keeps its turn until it has had some room, so that the other cannot starve it.
            if kind == Kind::Block && is_waiting && self.link.made == made {
                break;
            }
            self.turn = (self.turn + 1) % QUEUES;
        }
        // A request that was too large has failed.
        self.publish(&context.machine);
    }

    /// Serves the queue whose turn it is, and says whether a request of its waits for room.
    #[inline]
    fn forward_queue(&mut self, context: &Context<impl Machine>, kind: Kind) -> bool {
        let Some(queue) = self.queues[self.turn]
            .as_mut()
            .filter(|queue| !queue.is_broken)
        else {
            return false;
        };
        let name = Name {
            kind,
            index: self.turn as u16,
        };
        if let Err(BadDriver) = queue.forward(context, name, &mut self.link) {
            queue.is_broken = true;
            queue.next.forget();
            name.blame_driver(&context.machine);
        }
        queue.is_waiting()
    }
}

impl Queue {
    fn new(ring: SplitRing, most_bytes: Option<usize>) -> Self {
        Self {
            ring,
            next: Box::default(),
            parts: most_bytes.map(Parts::new),
            is_broken: false,
            has_news: false,
        }
    }

    fn is_waiting(&self) -> bool {
        !self.next.is_idle()
    }

    #[inline]
    fn take_answer(&mut self, machine: &impl Machine, request: &Request, reply: u64, written: u32) {
        let written = match self.parts.as_mut().filter(|_| request.part.is_some()) {
            Some(parts) => parts.join(machine, request, reply, written),
            None => Some(written),
        };
        if let Some(written) = written {
            self.finish(machine, request.chain.ticket, written);
        }
    }

    fn finish(&mut self, machine: &impl Machine, ticket: Ticket, written: u32) {
        self.ring.push(machine, ticket, written);
        self.has_news = true;
    }

    /// Moves requests to the `link`, until none is left or one has to wait.
    #[inline]
    fn forward(
        &mut self,
        context: &Context<impl Machine>,
        name: Name,
        link: &mut Link,
    ) -> Result<(), BadDriver> {
        let end = match receives_frames(name.kind, name.index.into()) {
            true => room::RECEIVE_END,
            false => room::UNITS,
        };
        while self.is_waiting() || self.take_next(context, name)? {
            if room::FIRST + self.next.units() > end {
                self.fail_next(&context.machine, name);
            } else if !link.submit(&context.machine, &mut self.next, end) {
                break;
            }
        }
        Ok(())
    }

    /// Copies and checks the guest's next request or its next part, and says whether there was one.
    #[inline]
    fn take_next(
        &mut self,
        context: &Context<impl Machine>,
        name: Name,
    ) -> Result<bool, BadDriver> {
        let next = &mut self.next;
        if self
            .parts
            .as_mut()
            .is_some_and(|parts| parts.take_next(next))
        {
            return Ok(true);
        }
        if !self.ring.pop(context, &mut next.chain)? {
            return Ok(false);
        }
        (next.queue, next.readable, next.writable) = (name.index.into(), 0, 0);
        next.part = None;
        for buffer in &next.chain.buffers {
            let is_in_order = buffer.is_writable || next.writable == 0;
            if !is_in_order || !context.board.is_guests(buffer.address, buffer.bytes()) {
                return Err(BadDriver);
            }
            match buffer.is_writable {
                true => next.writable += buffer.size as usize,
                false => next.readable += buffer.size as usize,
            }
        }
        if let Some(parts) = &mut self.parts {
            parts.cut_if_large(next);
        }
        Ok(true)
    }

    /// A disk's request ends with an error, and a packet is dropped.
    #[cold]
    fn fail_next(&mut self, machine: &impl Machine, name: Name) {
        let last = self.next.chain.buffers.last();
        let status = last.filter(|last| last.is_writable && last.size != 0);
        if let Some(status) = status.filter(|_| name.kind == Kind::Block) {
            machine.store8(status.address + status.bytes() - 1, STATUS_IO_ERROR);
        }
        self.finish(machine, self.next.chain.ticket, 0);
        self.next.forget();
        name.blame_request(machine);
    }
}
