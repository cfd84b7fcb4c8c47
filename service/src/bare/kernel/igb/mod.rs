// SPDX-License-Identifier: GPL-2.0-only
//! The network service's driver: a card, and a switch between it and the clients.
//!
//! A frame is checked only once it is in the card's own buffer, which no sandbox can change.

mod card;

use krustvm_format::Peers;

use super::memory::{Buffer, Staging};
use super::{Clients, Driver, Resources, each, rcore, time};
use crate::abi::{Call, MOST_FRAME_BYTES, Terms};
use crate::config::Client;
use crate::rules::switch::{self, Route};
use card::{BUFFER_BYTES, Card};

/// The frames that can wait for one client. They follow the one that it sends, in its staging.
const INBOX_FRAMES: usize = 256;
/// The most frames that one poll takes from the card.
const BATCH: usize = 64;
/// A card that has a link and sends nothing for this long is reset, by a restart.
const PATIENCE_SECONDS: u64 = 60;

/// The frames for one client. When it is full, further ones are lost.
struct Inbox {
    staging: Staging,
    lengths: [u16; INBOX_FRAMES],
    put: usize,
    taken: usize,
}

impl Inbox {
    fn offset(count: usize) -> usize {
        (1 + count % INBOX_FRAMES) * BUFFER_BYTES
    }

    #[inline]
    fn put(&mut self, frame: Buffer) {
        // The sandbox may still be reading the last one that it has taken.
        if self.put - self.taken < INBOX_FRAMES - 1 {
            let place = self.staging.part(Self::offset(self.put), frame.len());
            place.copy_from(frame);
            self.lengths[self.put % INBOX_FRAMES] = frame.len() as u16;
            self.put += 1;
        }
    }

    #[inline]
    fn take(&mut self) -> Option<u64> {
        let count = Some(self.taken).filter(|&taken| taken != self.put)?;
        self.taken += 1;
        Some(Self::offset(count) as u64 | u64::from(self.lengths[count % INBOX_FRAMES]) << 32)
    }
}

struct Switch {
    clients: &'static [Client],
    inboxes: [Inbox; Peers::MOST],
    /// The clients that have had a frame since the last poll.
    news: Clients,
}

impl Switch {
    #[inline]
    fn route(&self, sender: Option<usize>, frame: Buffer) -> Route {
        match frame.len() {
            ..switch::HEADER_BYTES => Route::default(),
            _ => switch::route(self.clients, sender, &frame.get(0)),
        }
    }

    #[inline]
    fn deliver(&mut self, clients: Clients, frame: Buffer) {
        each(clients).for_each(|client| self.inboxes[client].put(frame));
        self.news |= clients;
    }
}

/// The driver.
pub struct Igb {
    card: Card,
    switch: Switch,
    /// The count by which the card must have room again, while it has none.
    deadline: Option<u64>,
}

impl Driver for Igb {
    fn start(resources: Resources) -> Self {
        let inbox = |number: usize| Inbox {
            staging: resources.stagings[number],
            lengths: [0; _],
            put: 0,
            taken: 0,
        };
        Self {
            card: Card::start(&resources.device, resources.memory),
            switch: Switch {
                clients: resources.config.clients(),
                inboxes: core::array::from_fn(inbox),
                news: 0,
            },
            deadline: None,
        }
    }

    fn admit(&mut self, client: usize) -> Option<Terms> {
        let inbox = &mut self.switch.inboxes[client];
        inbox.taken = inbox.put;
        Some(Terms {
            mac: self.switch.clients[client].mac,
            ..Terms::NONE
        })
    }

    #[inline]
    fn call(&mut self, client: usize, call: Call, _: bool) -> Option<u64> {
        match call {
            Call::Send(bytes) => self.send(client, (bytes as usize).min(MOST_FRAME_BYTES)),
            Call::Receive => self.switch.inboxes[client].take(),
            _ => None,
        }
    }

    #[inline]
    fn poll(&mut self) -> Clients {
        let switch = &mut self.switch;
        let mut take = |frame| switch.deliver(switch.route(None, frame).clients, frame);
        for _ in 0..BATCH {
            if !self.card.receive(&mut take) {
                break;
            }
        }
        self.card.announce();
        core::mem::take(&mut self.switch.news)
    }

    fn prepare_to_sleep(&mut self) -> bool {
        self.card.set_interrupt(true);
        let is_idle = !self.card.has_received();
        if !is_idle {
            self.wake();
        }
        is_idle
    }

    fn wake(&mut self) {
        self.card.set_interrupt(false);
    }
}

impl Igb {
    /// Gives nothing if the frame has to wait for room.
    #[inline]
    fn send(&mut self, client: usize, bytes: usize) -> Option<u64> {
        let (buffer, has_room) = self.card.next_to_send();
        let frame = buffer.part(0, bytes);
        frame.copy_from(self.switch.inboxes[client].staging.part(0, bytes));
        let route = self.switch.route(Some(client), frame);
        if route.wire && has_room {
            self.card.send(bytes);
            self.deadline = None;
        } else if route.wire && self.card.has_link() {
            let patience = || time::after_microseconds(PATIENCE_SECONDS * 1_000_000);
            if time::has_come(*self.deadline.get_or_insert_with(patience)) {
                say!("restarting, since its card sends nothing");
                rcore::restart();
            }
            return None;
        }
        self.switch.deliver(route.clients, frame);
        Some(0)
    }
}
