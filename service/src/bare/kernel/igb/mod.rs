// SPDX-License-Identifier: GPL-2.0-only
//! The network service's driver: a card, and a switch between it and the clients.
//!
//! A frame is checked only once it is in the card's own buffer, which no sandbox can change.

mod card;
mod inbox;

use krustvm_format::Peers;

use super::memory::Buffer;
use super::{Clients, Driver, Resources, each, rcore, time};
use crate::abi::{Call, MOST_FRAME_BYTES, Terms};
use crate::config::Client;
use crate::rules::switch::{self, Route};
use card::Card;
use inbox::Inbox;

/// The most frames that one poll takes from the card.
const BATCH: usize = 64;
/// A card that has a link and sends nothing for this long is reset, by a restart.
const PATIENCE_SECONDS: u64 = 60;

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
    fn deliver(&mut self, clients: Clients, frame: Buffer, is_checked: bool) {
        each(clients).for_each(|client| self.inboxes[client].put(frame, is_checked));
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
        Self {
            card: Card::start(&resources.device, resources.memory),
            switch: Switch {
                clients: resources.config.clients(),
                inboxes: core::array::from_fn(|number| Inbox::new(resources.stagings[number])),
                news: 0,
            },
            deadline: None,
        }
    }

    fn admit(&mut self, client: usize) -> Option<Terms> {
        self.switch.inboxes[client].clear();
        Some(Terms {
            mac: self.switch.clients[client].mac,
            ..Terms::NONE
        })
    }

    #[inline]
    fn call(&mut self, client: usize, call: Call, _: bool) -> Option<u64> {
        match call {
            Call::Send(bytes) => self.send(client, (bytes as usize).min(MOST_FRAME_BYTES)),
            Call::Receive(most) => {
                Some(zerocopy::transmute!(self.switch.inboxes[client].take(most)))
            }
            _ => None,
        }
    }

    #[inline]
    fn poll(&mut self) -> Clients {
        let switch = &mut self.switch;
        let mut take = |frame, is_checked| {
            switch.deliver(switch.route(None, frame).clients, frame, is_checked);
        };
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
        self.switch.deliver(route.clients, frame, false);
        Some(0)
    }
}
