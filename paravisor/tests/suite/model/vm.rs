// SPDX-License-Identifier: GPL-2.0-only
//! The paravisor's [`Machine`], which panics at the first access that breaks the promise.

use std::cell::{Cell, RefCell};

use krustvm_paravisor::abi::{Error, GRANT_BYTES, MAX_WINDOWS, Note};
use krustvm_paravisor::{Bar, Machine, Page, Rights, Span};

use super::heap;
use super::host::Host;
use super::ledger::{Copied, Ledger, Purpose};
use super::link::Link;
use super::memory::{Memory, pages_of};
use super::owned::Owned;
use super::pci::MODERN_BAR;
use super::{FLASH, LINK, OWN, PAGE, PCI_MEMORY, POOL, RAM, UART, covers, mask, overlap};
use crate::random::Random;

/// An event that takes more calls than this is taken to be endless.
const MAX_CALLS: u64 = 20_000_000;

/// Of the image. Rcore gives no later version's sealing key.
pub const VERSION: u32 = 3;

/// A host that changes one in so many of the values that it controls.
pub struct Liar {
    pub random: Random,
    pub register_odds: u64,
    pub memory_odds: u64,
}

/// What the host does on another CPU, just before the paravisor's next store to that address.
pub type Overtaker = (u64, Box<dyn FnOnce(&Vm)>);

pub struct Vm {
    pub memory: RefCell<Memory>,
    pub ledger: RefCell<Ledger>,
    pub host: RefCell<Host>,
    pub liar: RefCell<Option<Liar>>,
    pub overtaker: RefCell<Option<Overtaker>>,
    pub notes: RefCell<Vec<(Note, u64)>>,
    pub relinquished: RefCell<Vec<u64>>,
    /// Rcore refuses a grant that would open more pages than this.
    pub max_granted: Cell<u64>,
    /// Whether the guest has called `INFO`.
    pub has_asked: Cell<bool>,
    /// The bytes of Rcore's reports.
    pub report_size: Cell<usize>,
    /// How many accesses have reached the host.
    pub exits: Cell<u64>,
    /// What the host's UART has been given to send.
    pub console: RefCell<Vec<u8>>,
    /// Since the event began.
    pub calls: Cell<u64>,
    pub owned: RefCell<Owned>,
    pub link: RefCell<Link>,
    windows: RefCell<[Span; MAX_WINDOWS]>,
}

impl Vm {
    pub fn new() -> Self {
        Self {
            memory: RefCell::new(Memory::new()),
            ledger: RefCell::default(),
            host: RefCell::default(),
            liar: RefCell::default(),
            overtaker: RefCell::default(),
            notes: RefCell::default(),
            relinquished: RefCell::default(),
            max_granted: Cell::new(u64::MAX),
            has_asked: Cell::new(false),
            report_size: Cell::new(1700),
            exits: Cell::new(0),
            console: RefCell::default(),
            calls: Cell::new(0),
            owned: RefCell::default(),
            link: RefCell::default(),
            windows: RefCell::default(),
        }
    }

    pub fn open_windows(&self) -> Vec<Span> {
        let windows = self.windows.borrow();
        let open = windows.iter().filter(|window| !window.is_empty());
        open.cloned().collect()
    }

    /// An access in a window would not trap, so none may cover a register of a virtio function.
    pub fn check_windows(&self) {
        let host = self.host.borrow();
        let virtio = host.functions.iter().filter(|it| it.device.is_some());
        let decoded = virtio.filter_map(|function| function.decoded(MODERN_BAR));
        // No access of the guest's reaches any other address on the bus.
        for registers in decoded.filter(|span| overlap(span, &PCI_MEMORY)) {
            let is_covered = |window: &Span| overlap(window, &registers);
            let is_hidden = self.windows.borrow().iter().any(is_covered);
            assert!(!is_hidden, "a window covers {registers:#x?}");
        }
    }

    /// The guest reuses what `owner` had handed over, so the host must have none of it any more.
    pub fn take_back(&self, owner: u64) {
        let mut ledger = self.ledger.borrow_mut();
        let memory = self.memory.borrow();
        for span in ledger.end(owner) {
            for page in pages_of(&span).filter(|page| memory.grants.contains_key(page)) {
                let whole = page..page + PAGE;
                let is_lent = |purpose| ledger.allows(&whole, purpose);
                let is_in_flight = is_lent(Purpose::Send) || is_lent(Purpose::Receive);
                assert!(is_in_flight, "{page:#x} is still granted");
            }
            for copy in ledger
                .copies
                .iter()
                .filter(|copy| covers(&span, &copy.from))
            {
                let is_in_flight = ledger.allows(&copy.from, Purpose::Send);
                assert!(is_in_flight, "{:#x?} is still in the pool", copy.from);
            }
        }
    }

    fn count_call(&self) {
        self.calls.set(self.calls.get() + 1);
        assert!(self.calls.get() < MAX_CALLS, "the event does not end");
    }

    /// Checks an access, and says whether it is to the pool.
    fn check(&self, address: u64, size: u64, purpose: Purpose) -> bool {
        self.count_call();
        let span = address..address + size;
        let is_apart_from = |other: Span| span.start >= other.end || span.end <= other.start;
        // As on the real machine, this holds even for no bytes.
        assert!(is_apart_from(OWN.start..POOL), "{span:#x?} is private");
        if covers(&(POOL..OWN.end), &span) {
            return true;
        }
        assert!(is_apart_from(OWN), "{span:#x?} runs into the pool");
        assert!(size == 0 || covers(&RAM, &span), "{span:#x?} is not RAM");
        self.ledger.borrow().check(&span, purpose);
        false
    }

    /// Lets the host rewrite what is about to be loaded. No other change could be noticed.
    fn race(&self, address: u64, size: u64) {
        let mut memory = self.memory.borrow_mut();
        if let Some(liar) = &mut *self.liar.borrow_mut()
            && liar.random.one_in(liar.memory_odds)
            && size != 0
            && memory.is_open(address, size, Rights::ReadWrite)
        {
            let lie = liar.random.instead_of(memory.load(address, size));
            memory.store(address, size, lie);
        }
    }

    fn load(&self, address: u64, size: u64) -> u64 {
        self.check(address, size, Purpose::Load);
        self.race(address, size);
        self.memory.borrow().load(address, size)
    }

    fn store(&self, address: u64, size: u64, value: u64) {
        self.check(address, size, Purpose::Store);
        let overtaker = self.overtaker.borrow_mut().take_if(|it| it.0 == address);
        if let Some((_, act)) = overtaker {
            act(self);
        }
        self.memory.borrow_mut().store(address, size, value);
    }

    fn check_register(&self, address: u64) {
        self.exits.set(self.exits.get() + 1);
        self.count_call();
        assert!(!RAM.contains(&address), "{address:#x} is no register");
    }
}

impl Machine for Vm {
    fn load8(&self, address: u64) -> u8 {
        self.load(address, 1) as u8
    }

    fn load16(&self, address: u64) -> u16 {
        self.load(address, 2) as u16
    }

    fn load32(&self, address: u64) -> u32 {
        self.load(address, 4) as u32
    }

    fn load64(&self, address: u64) -> u64 {
        self.load(address, 8)
    }

    fn store8(&self, address: u64, value: u8) {
        self.check(address, 1, Purpose::Receive);
        self.memory.borrow_mut().store(address, 1, value.into());
    }

    fn store16(&self, address: u64, value: u16) {
        self.store(address, 2, value.into());
    }

    fn store32(&self, address: u64, value: u32) {
        self.store(address, 4, value.into());
    }

    fn store64(&self, address: u64, value: u64) {
        self.store(address, 8, value);
    }

    fn copy(&self, to: u64, from: u64, size: u64) {
        let _models_own = heap::Uncounted::begin();
        let is_to_pool = self.check(to, size, Purpose::Receive);
        let is_from_pool = self.check(from, size, Purpose::Send);
        if size == 0 {
            return;
        }
        assert_ne!(is_to_pool, is_from_pool);
        // What a service has seen once need not be wiped.
        let is_for_a_service = self.link.borrow().grants != 0 && LINK.contains(&to);
        if is_to_pool && !is_for_a_service {
            self.ledger.borrow_mut().copies.push(Copied {
                to: to..to + size,
                from: from..from + size,
            });
        }
        self.race(from, size.min(8));
        let mut memory = self.memory.borrow_mut();
        let bytes = memory.read(from, size);
        memory.write(to, &bytes);
    }

    fn zero(&self, address: u64, size: u64) {
        let _models_own = heap::Uncounted::begin();
        self.check(address, size, Purpose::Receive);
        let span = address..address + size;
        let copies = &mut self.ledger.borrow_mut().copies;
        copies.retain(|copy| !covers(&span, &copy.to));
        self.memory.borrow_mut().zero(address, size);
    }

    fn read_register(&self, address: u64, size: u64) -> u64 {
        self.check_register(address);
        if UART.contains(&address) {
            // It has room to send, and every register offers the guest input or an interrupt.
            return 0x41ef & mask(size);
        }
        let mut value = self.host.borrow_mut().read(address, size);
        if let Some(liar) = &mut *self.liar.borrow_mut()
            && liar.random.one_in(liar.register_odds)
        {
            value = liar.random.instead_of(value);
        }
        value & mask(size)
    }

    fn write_register(&self, address: u64, size: u64, value: u64) {
        self.check_register(address);
        if UART.contains(&address) {
            let sent = (address == UART.start).then_some(value as u8);
            return self.console.borrow_mut().extend(sent);
        }
        let memory = &mut self.memory.borrow_mut();
        let mut host = self.host.borrow_mut();
        host.write(memory, address, size, value & mask(size));
    }

    fn grant(&self, pages: Span, rights: Rights) -> bool {
        let size = pages.end - pages.start;
        assert!((pages.start | size).is_multiple_of(PAGE), "part of a page");
        assert!((PAGE..=GRANT_BYTES).contains(&size));
        let purpose = match rights {
            Rights::Read => Purpose::Send,
            Rights::ReadWrite => Purpose::Receive,
        };
        let is_pool = self.check(pages.start, size, purpose);
        let mut memory = self.memory.borrow_mut();
        let is_sent = |span: Span| !is_pool && self.ledger.borrow().allows(&span, Purpose::Send);
        for page in pages_of(&pages) {
            let may_be_seen = |byte| memory.load(byte, 1) == 0 || is_sent(byte..byte + 1);
            let is_clean = is_sent(page..page + PAGE)
                || memory.is_zero(page)
                || (page..page + PAGE).all(may_be_seen);
            assert!(is_clean, "{page:#x} has old contents");
        }
        let is_allowed = memory.grants.len() as u64 + size / PAGE <= self.max_granted.get();
        if is_allowed {
            memory.grant(&pages, rights);
        }
        is_allowed
    }

    fn revoke(&self, pages: Span, rights: Rights) {
        self.count_call();
        assert!((PAGE..=GRANT_BYTES).contains(&(pages.end - pages.start)));
        self.memory.borrow_mut().revoke(&pages, rights);
    }

    fn relinquish(&self, pages: Span) {
        assert!((pages.start | pages.end).is_multiple_of(PAGE));
        for page in pages_of(&pages) {
            self.check(page, PAGE, Purpose::Relinquish);
            let mut memory = self.memory.borrow_mut();
            if !memory.grants.contains_key(&page) {
                memory.zero(page, PAGE);
                self.relinquished.borrow_mut().push(page);
            }
        }
    }

    fn granted_pages(&self) -> u64 {
        self.memory.borrow().grants.len() as u64
    }

    fn guest_has_asked(&self) -> bool {
        self.has_asked.get()
    }

    fn set_window(&self, index: usize, pages: Span) -> bool {
        self.count_call();
        assert!((pages.start | pages.end).is_multiple_of(PAGE));
        // All else is RAM, the configuration space, or registers that never move.
        let is_memory = FLASH.contains(&pages) || covers(&PCI_MEMORY, &pages);
        assert!(pages.is_empty() || is_memory, "a window covers {pages:#x?}");
        let mut windows = self.windows.borrow_mut();
        let meets = |other: usize| other != index && overlap(&windows[other], &pages);
        let is_allowed = !(0..MAX_WINDOWS).any(meets);
        if is_allowed {
            windows[index] = pages;
        }
        is_allowed
    }

    fn device_config(&self, tag: u32, offset: usize) -> Option<(u32, u32)> {
        self.owned.borrow().config(tag, offset)
    }

    fn set_dma(&self, tag: u32, is_on: bool) {
        self.owned.borrow_mut().set_dma(tag, is_on);
    }

    fn map_bar(&self, bar: &Bar) -> bool {
        let _models_own = heap::Uncounted::begin();
        self.owned.borrow_mut().map(bar)
    }

    fn unmap_bar(&self, address: u64) {
        self.owned.borrow_mut().unmap(address);
    }

    /// The model's report repeats its data.
    fn report(&self, data: &[u8; 64], page: &mut Page) -> Result<usize, u32> {
        let report = &mut page.0[..self.report_size.get()];
        for (to, from) in report.iter_mut().zip(data.iter().cycle()) {
            *to = *from;
        }
        Ok(report.len())
    }

    /// The model's key ends with its arguments.
    fn sealing_key(&self, version: u32, flags: u32, reply: &mut [u8; 40]) -> Result<(), u32> {
        if version > VERSION {
            return Err(Error::NewerImage as u32);
        }
        reply[..32].fill(b'k');
        reply[32..].copy_from_slice([version, flags].map(u32::to_le_bytes).as_flattened());
        Ok(())
    }

    fn note(&self, note: Note, detail: u64) {
        self.notes.borrow_mut().push((note, detail));
    }
}
