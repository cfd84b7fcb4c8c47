// SPDX-License-Identifier: GPL-2.0-only
//! The PCI bus: which functions are on it, and which of them an access is for.
//!
//! A function is read when the guest first looks at it, which also finds one that is plugged in
//! later. It is known by its place behind its bridge, since the guest may number the buses anew.
//!
//! The guest need not look again at a function that has been unplugged, and may give its addresses
//! to another. So an address belongs to the function that got it last. One that belongs to none
//! does not reach the host, where a driver that has lost its function could name private memory.

mod bars;
mod config;
mod function;
mod identity;
mod owned;
mod shape;

use alloc::boxed::Box;
use alloc::vec::Vec;

use crate::abi::Note;
use crate::context::Context;
use crate::machine::{Access, Bar, Machine, Span, Stop, Verdict, overlap};
use crate::virtio::Device;
use config::Config;
use function::Function;
pub use owned::MappedBars;
use shape::Shape;

/// The addresses of one function, and how many functions a bus has.
const FUNCTION_BYTES: u64 = 4096;
const FUNCTIONS_PER_BUS: u64 = 256;
/// This bounds the heap that the host can make the paravisor take. Any more are hidden.
const MAX_SLOTS: usize = 256;

const ABSENT: Verdict = Verdict::Done(u64::MAX);

/// What a bus hangs from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Parent {
    /// The host bridge, under this number.
    Root(u8),
    /// The bridge in the slot with this index, which is lower than that of any slot behind it.
    Bridge(usize),
}

/// A place at which there is a function, or has been one.
struct Slot {
    parent: Parent,
    /// Its device and function numbers.
    number: u8,
    /// The same with its bus's, as they were when it was last read.
    name: u64,
    /// Its vendor and device ids, as they were last read.
    id: u32,
    /// The bus behind it when it last changed, or 0. The guest still uses that number.
    former_bus: u8,
    /// `None` if it has gone, or is hidden.
    function: Option<Box<Function>>,
}

#[derive(Default)]
pub struct Bus {
    slots: Vec<Slot>,
    /// The indices of the slots that have a virtio device.
    virtio: Vec<usize>,
    /// The indices of the slots whose addresses the guest has changed, with the latest first.
    by_recency: Vec<usize>,
    /// The name of the last function that found no slot, so that it is logged only once.
    left_out: Option<u64>,
}

impl Bus {
    #[inline]
    pub fn virtio_devices(&self) -> impl Iterator<Item = &Device> {
        let device = |&index: &usize| self.function(index)?.virtio.as_ref();
        self.virtio.iter().filter_map(device)
    }

    /// The guest addresses of the BARs that hold no register which the paravisor follows.
    pub fn plain_memory(&self) -> Vec<Span> {
        let functions = self
            .by_recency
            .iter()
            .filter_map(|&index| self.function(index));
        // One that has been unplugged is no bus master, and its registers must not be in the way.
        let masters = functions
            .clone()
            .filter(|function| function.is_bus_master());
        let mut taken: Vec<&Span> = masters.flat_map(Function::followed).collect();
        let mut plain = Vec::new();
        for function in functions {
            taken.extend(function.followed());
            let is_free = |span: &&Span| !taken.iter().any(|other| overlap(other, span));
            plain.extend(function.plain_memory.iter().filter(is_free).cloned());
            taken.extend(&function.ranges);
        }
        plain
    }

    /// The BARs of the VM's own functions, but for those whose addresses another has got since.
    pub fn own_bars(&self) -> Vec<Bar> {
        let mut taken: Vec<&Span> = Vec::new();
        let mut bars = Vec::new();
        for function in self
            .by_recency
            .iter()
            .filter_map(|&index| self.function(index))
        {
            let is_free = |bar: &&Bar| !taken.iter().any(|other| overlap(other, &bar.span));
            bars.extend(function.own_bars.iter().filter(is_free).cloned());
            taken.extend(&function.ranges);
        }
        bars
    }

    /// The requester ids of the VM's own functions, which on QEMU's `virt` are their ids at the ITS.
    pub fn own_names(&self) -> Vec<u64> {
        let own = self.slots.iter().filter(|slot| slot.tag().is_some());
        own.map(|slot| slot.name).collect()
    }

    /// Ends the DMA of the VM's own functions.
    pub fn stop_own(&self, machine: &impl Machine) {
        for tag in self.slots.iter().filter_map(Slot::tag) {
            machine.set_dma(tag, false);
        }
    }

    /// Serves an access to a BAR that changes no set-up. Gives `None` for one that may.
    #[inline]
    pub fn serve(
        &self,
        context: &Context<impl Machine>,
        access: Access,
    ) -> Result<Option<Verdict>, Stop> {
        let owner = self.owner_of(access.address);
        let Some(function) = owner.and_then(|index| self.function(index)) else {
            return Ok(Some(ABSENT));
        };
        match (&function.virtio, function.registers_at(access.address)) {
            (Some(device), Some(registers)) => device.serve(context, registers, access),
            _ if function.is_played_by_host(access.address) => Ok(Some(Verdict::Pass)),
            _ => Ok(Some(ABSENT)),
        }
    }

    /// Serves any access to a BAR.
    pub fn configure(
        &mut self,
        context: &Context<impl Machine>,
        access: Access,
    ) -> Result<Verdict, Stop> {
        let owner = self.owner_of(access.address);
        let Some(function) = owner.and_then(|index| self.slots[index].function.as_mut()) else {
            return Ok(ABSENT);
        };
        let is_hosts = function.is_played_by_host(access.address);
        match (function.registers_at(access.address), &mut function.virtio) {
            (Some(registers), Some(device)) => device.configure(context, registers, access),
            _ => Ok(if is_hosts { Verdict::Pass } else { ABSENT }),
        }
    }

    /// Serves an access to the configuration spaces, which start at `base`.
    pub fn access_config(
        &mut self,
        context: &Context<impl Machine>,
        base: u64,
        access: Access,
    ) -> Verdict {
        if access.size > 4 || !access.address.is_multiple_of(access.size) {
            return ABSENT;
        }
        let offset = (access.address - base) % FUNCTION_BYTES;
        let config = Config(access.address - offset);
        let name = (config.0 - base) / FUNCTION_BYTES;
        let reads_id = access.data.is_none() && offset < 4;
        let Some(index) = self.find(context, config, name, reads_id) else {
            return ABSENT;
        };
        let function = self.function(index);
        if function.is_some_and(|function| function.resets_its_bus(config, access)) {
            self.reset_behind(context, index);
        }
        let Some(function) = &mut self.slots[index].function else {
            return ABSENT;
        };
        if offset >= config::BYTES as u64 {
            return function.tag().map_or(Verdict::Pass, |_| Verdict::Done(0));
        }
        let ranges_before = function.ranges.clone();
        let verdict = function.access_config(context, config, access);
        if function.ranges != ranges_before {
            self.by_recency.retain(|&other| other != index);
            self.by_recency.insert(0, index);
        }
        verdict
    }

    #[inline]
    fn function(&self, index: usize) -> Option<&Function> {
        self.slots[index].function.as_deref()
    }

    /// The slot of the function that this guest address belongs to.
    #[inline]
    fn owner_of(&self, address: u64) -> Option<usize> {
        let has_it = |&index: &usize| self.function(index).is_some_and(|it| it.decodes(address));
        self.by_recency.iter().copied().find(has_it)
    }

    /// The slot of the function with this `name`, which has its bus, device and function numbers.
    /// With `looks_again`, the guest wants to know whether that is still the same one.
    fn find(
        &mut self,
        context: &Context<impl Machine>,
        config: Config,
        name: u64,
        looks_again: bool,
    ) -> Option<usize> {
        let parent = self.parent_of((name / FUNCTIONS_PER_BUS) as u8);
        let number = name as u8;
        let is_it = |slot: &Slot| slot.parent == parent && slot.number == number;
        let known = self.slots.iter().position(is_it);
        if known.is_some() && !looks_again {
            return known;
        }
        let id = config.read(&context.machine, config::ID);
        let index = match known {
            Some(index) => index,
            None if is_absent(id) => return None,
            None if self.slots.len() == MAX_SLOTS => {
                if self.left_out.replace(name) != Some(name) {
                    context
                        .machine
                        .note(Note::HiddenPci, name << 32 | u64::from(id));
                }
                return None;
            }
            None => {
                self.slots.push(Slot {
                    parent,
                    number,
                    name,
                    id: u32::MAX,
                    former_bus: 0,
                    function: None,
                });
                self.slots.len() - 1
            }
        };
        self.slots[index].name = name;
        if self.slots[index].may_have_changed(&context.machine, config, id) {
            self.slots[index].read_again(context, config, name, id, known.is_none());
            self.hide_if_repeated(&context.machine, index, name);
            self.list_virtio();
        }
        Some(index)
    }

    /// The host may show one of the VM's own functions in two places. Only the first counts.
    fn hide_if_repeated(&mut self, machine: &impl Machine, index: usize, name: u64) {
        let tag = self.slots[index].tag();
        if tag.is_some() && self.slots.iter().filter(|slot| slot.tag() == tag).count() > 1 {
            let slot = &mut self.slots[index];
            machine.note(Note::MalformedPci, name << 32 | u64::from(slot.id));
            slot.function = None;
        }
    }

    fn parent_of(&self, bus: u8) -> Parent {
        let leads_there = |slot: &Slot| {
            let function = slot.function.as_ref();
            bus != 0 && function.is_some_and(|function| function.secondary_bus == bus)
        };
        let led_there = |slot: &Slot| bus != 0 && slot.former_bus == bus;
        let bridge = self.slots.iter().position(leads_there);
        let bridge = bridge.or_else(|| self.slots.iter().position(led_there));
        bridge.map_or(Parent::Root(bus), Parent::Bridge)
    }

    fn list_virtio(&mut self) {
        let has_virtio = |&index: &usize| {
            let function = self.slots[index].function.as_ref();
            function.is_some_and(|function| function.virtio.is_some())
        };
        self.virtio = (0..self.slots.len()).filter(has_virtio).collect();
    }

    fn reset_behind(&mut self, context: &Context<impl Machine>, bridge: usize) {
        for index in bridge + 1..self.slots.len() {
            let above = |&index: &usize| match self.slots[index].parent {
                Parent::Bridge(above) => Some(above),
                Parent::Root(_) => None,
            };
            let is_behind = core::iter::successors(Some(index), above).any(|at| at == bridge);
            if is_behind && let Some(function) = &mut self.slots[index].function {
                function.reset(context);
            }
        }
    }
}

impl Slot {
    fn tag(&self) -> Option<u32> {
        self.function.as_ref()?.tag()
    }

    fn may_have_changed(&self, machine: &impl Machine, config: Config, id: u32) -> bool {
        if let Some(tag) = self.tag() {
            return !owned::is_alive(machine, tag);
        }
        let function = self.function.as_ref();
        id != self.id || function.is_some_and(|known| known.has_lost_addresses(machine, config))
    }

    fn read_again(
        &mut self,
        context: &Context<impl Machine>,
        config: Config,
        name: u64,
        id: u32,
        is_first: bool,
    ) {
        let machine = &context.machine;
        self.id = id;
        if let Some(function) = &mut self.function {
            function.stop(context);
            if function.secondary_bus != 0 {
                self.former_bus = function.secondary_bus;
            }
        }
        if is_absent(id) {
            self.function = None;
            return;
        }
        match (Shape::read(context, config, id), &mut self.function) {
            (Ok(shape), Some(known)) if shape == known.shape => known.start_over(context, config),
            (Ok(shape), _) => self.function = Some(Box::new(Function::new(shape, is_first))),
            (Err(note), _) => {
                machine.note(note, name << 32 | u64::from(id));
                self.function = None;
            }
        }
    }
}

fn is_absent(id: u32) -> bool {
    id as u16 == config::NO_VENDOR || id == 0
}
