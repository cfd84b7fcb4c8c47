// SPDX-License-Identifier: GPL-2.0-only
//! A service's kernel: one vCPU, no heap, and interrupts masked but in a sandbox.
//!
//! It never reads a client's pages, which are not even in its address space. It gives each sandbox
//! turns, and passes what the rules allow to the [`Driver`].

#[macro_use]
mod console;

mod gic;
pub mod igb;
mod memory;
mod mmio;
pub mod nvme;
mod pci;
mod rcore;
mod seat;
mod space;
pub mod start;
mod time;
mod tree;

use core::slice;

use krustvm_format::{PAGE, Peers};

use crate::abi::{Call, STAGING_BYTES, Terms};
use crate::config::Config;
use gic::Gic;
use memory::{Memory, Staging};
use pci::Function;
use seat::Seat;
use tree::Machine;

/// A bit for each client.
type Clients = u32;

/// What a driver starts from.
pub struct Resources<'a> {
    config: &'static Config,
    device: Function,
    memory: &'a mut Memory,
    /// Each client's.
    stagings: &'a [Staging],
}

/// A device, and the rules by which its clients share it. A client is named by its number.
pub trait Driver {
    /// Sets the device up, or ends the service with the reason.
    fn start(resources: Resources) -> Self;

    /// Prepares for a new sandbox, unless the device is still at work for the last.
    fn admit(&mut self, client: usize) -> Option<Terms>;

    /// Serves a call. While a client `is_running`, the device is polled and raises no interrupt.
    fn call(&mut self, client: usize, call: Call, is_running: bool) -> Option<u64>;

    /// Gives the device what is new, and says for which clients there is news.
    fn poll(&mut self) -> Clients;

    /// Says whether the device's next news will come with an interrupt, and has none now.
    fn prepare_to_sleep(&mut self) -> bool;

    /// Follows [`Self::prepare_to_sleep`].
    fn wake(&mut self) {}
}

/// Runs the service.
fn run<D: Driver>(machine: &Machine, config: &'static Config, mut memory: Memory) -> ! {
    // SAFETY: the image has the program on the page after the configuration, and nothing writes it.
    let program = unsafe {
        let start = core::ptr::from_ref(config).addr() + PAGE;
        slice::from_raw_parts(start as *const u8, config.program_bytes as usize)
    };
    let stagings: [Staging; Peers::MOST] = core::array::from_fn(|_| memory.take(STAGING_BYTES));
    let mut seats: [Seat; Peers::MOST] = core::array::from_fn(|number| {
        Seat::new(
            &mut memory,
            number,
            &config.clients[number],
            stagings[number],
            program,
        )
    });
    let device = Function::find(machine);
    let gic = Gic::start(machine, &mut memory, &device);
    let driver = D::start(Resources {
        config,
        device,
        memory: &mut memory,
        stagings: &stagings,
    });
    say!("ready");
    Kernel {
        config,
        gic,
        driver,
        seats: &mut seats[..config.clients().len()],
        ready: 0,
        waiting: 0,
        turns: 0,
    }
    .serve()
}

struct Kernel<'a, D> {
    config: &'static Config,
    gic: Gic,
    driver: D,
    seats: &'a mut [Seat],
    /// The clients whose sandboxes have work.
    ready: Clients,
    /// Those that have granted pages, and have no sandbox for them yet.
    waiting: Clients,
    turns: u32,
}

impl<D: Driver> Kernel<'_, D> {
    fn serve(&mut self) -> ! {
        let restart = self.config.restart_milliseconds;
        let restart_at = (restart != 0).then(|| time::after_microseconds(restart * 1000));
        let mut poll_until = 0;
        loop {
            if restart_at.is_some_and(time::has_come) {
                say!("restarting, as its timer says");
                rcore::restart();
            }
            self.gather_news();
            if self.ready != 0 {
                if self.give_turns() {
                    poll_until = time::after_microseconds(self.config.poll_microseconds);
                }
            } else if !time::has_come(poll_until) || !self.driver.prepare_to_sleep() {
                time::pause();
            } else {
                rcore::sleep();
                self.gic.end_interrupts();
                self.driver.wake();
            }
        }
    }

    fn gather_news(&mut self) {
        let [rung, changed] = rcore::link_events();
        self.ready |= rung | self.driver.poll();
        for client in each(changed | self.waiting) {
            let seat = &mut self.seats[client];
            let is_waiting = seat.follow_link(|| self.driver.admit(client));
            self.waiting = (self.waiting & !(1 << client)) | Clients::from(is_waiting) << client;
            self.ready |= Clients::from(!is_waiting) << client;
        }
    }

    /// Gives each sandbox that has work one turn, and says whether any of their clients is running.
    fn give_turns(&mut self) -> bool {
        // Another goes first each time, and so finds the room that the device has made since.
        self.turns = self.turns.wrapping_add(1);
        let first = self.turns % self.seats.len() as u32;
        let ready = core::mem::take(&mut self.ready);
        let later = ready >> first << first;
        let mut any_is_running = false;
        for client in each(later).chain(each(ready & !later)) {
            let may_poll = self.config.poll_microseconds != 0;
            let is_running = may_poll && rcore::link_state(client).is_peer_running;
            let serve = |call| self.driver.call(client, call, is_running);
            let has_more = self.seats[client].take_turn(&mut self.gic, serve);
            self.ready |= Clients::from(has_more) << client;
            any_is_running |= is_running;
        }
        any_is_running
    }
}

/// The number of each of `clients`.
fn each(mut clients: Clients) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let client = core::num::NonZero::new(clients)?.trailing_zeros();
        clients &= clients - 1;
        Some(client as usize)
    })
}
