// SPDX-License-Identifier: GPL-2.0-only
//! All that the paravisor's logic needs of the VM, and what it gives back.
//!
//! Memory is named by its guest address and never by a reference, since the guest or the host may
//! change it at any time. Each value is loaded once, and only that copy is checked and used.

use crate::abi::Note;

/// The unit of a grant.
pub const PAGE_SIZE: u64 = 4096;

/// Guest addresses.
pub type Span = core::ops::Range<u64>;

/// A page of the paravisor's own, for Rcore to fill.
#[repr(C, align(4096))]
pub struct Page(pub [u8; PAGE_SIZE as usize]);

/// What a grant lets the host do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Rights {
    Read,
    ReadWrite,
}

/// A BAR of a function that the VM owns, and where the guest has put it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Bar {
    pub tag: u32,
    pub number: usize,
    pub span: Span,
}

/// How far a link to a service has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// The service is not running.
    Down,
    /// It has nothing of this VM's.
    Up,
    /// It has been granted pages.
    Granted,
}

/// The VM's links to its services, each by its number, and what waiting for one takes.
#[allow(missing_docs)]
pub trait Links {
    fn link_state(&self, link: usize) -> LinkState;
    /// Says whether Rcore has taken the grant, which it does unless the link has gone down.
    fn grant_to_service(&self, link: usize, pages: Span) -> bool;
    fn revoke_from_service(&self, link: usize);
    /// Rings the service, after every earlier store.
    fn ring(&self, link: usize);
    /// Takes the VM's news, and gives a bit for each link whose state has changed.
    fn take_changed_links(&self) -> u64;
    /// Has this vCPU poll now, and at all further news.
    fn listen(&self, vcpu: u64);
    /// Raises an SPI on the calling vCPU.
    fn interrupt(&self, id: u64, priority: u8);

    /// By the VM's own clock.
    fn seconds(&self) -> u64;
    /// Lets the host run something else.
    fn pause(&self);
}

/// The VM. A load or a store is little-endian, and atomic if it is aligned.
#[allow(missing_docs)]
pub trait Machine: Links {
    fn load8(&self, address: u64) -> u8;
    fn load16(&self, address: u64) -> u16;
    fn load32(&self, address: u64) -> u32;
    fn load64(&self, address: u64) -> u64;
    fn store8(&self, address: u64, value: u8);
    fn store16(&self, address: u64, value: u16);
    fn store32(&self, address: u64, value: u32);
    fn store64(&self, address: u64, value: u64);
    /// The two ranges are apart.
    fn copy(&self, to: u64, from: u64, size: u64);
    fn zero(&self, address: u64, size: u64);

    /// Has the host read a device's register of 1, 2, 4 or 8 bytes.
    fn read_register(&self, address: u64, size: u64) -> u64;
    /// Has the host write one.
    fn write_register(&self, address: u64, size: u64, value: u64);

    /// Opens whole pages to the host, all of them or none, and says whether it has.
    fn grant(&self, pages: Span, rights: Rights) -> bool;
    /// Takes one such grant back.
    fn revoke(&self, pages: Span, rights: Rights);
    /// Gives the frames of private pages back to the host, as far as it takes them.
    fn relinquish(&self, pages: Span);
    /// How many pages of the VM are open to the host, by anyone's grant.
    fn granted_pages(&self) -> u64;
    /// Whether the guest has called `INFO`, which only one that grants for itself does.
    fn guest_has_asked(&self) -> bool;

    /// Lets the host show its own memory in whole pages outside RAM, in place of the window that had
    /// this `index`. An empty span closes that. Says whether Rcore has allowed it.
    fn set_window(&self, index: usize, pages: Span) -> bool;

    /// Reads a word of the configuration space of the VM's own function with this `tag`, if it has
    /// one. Also gives the bits that count. The host plays the others.
    fn device_config(&self, tag: u32, offset: usize) -> Option<(u32, u32)>;
    /// Turns that function's bus mastering on or off.
    fn set_dma(&self, tag: u32, is_on: bool);
    /// Says whether Rcore has set the range aside, until [`Self::unmap_bar`].
    fn map_bar(&self, bar: &Bar) -> bool;
    fn unmap_bar(&self, address: u64);

    /// Has Rcore write a report with `data` in it. Gives its size, or the reason for a refusal.
    fn report(&self, data: &[u8; 64], page: &mut Page) -> Result<usize, u32>;
    /// Gives Rcore's key, and then its version and whether it is for confined DMA, in 4 bytes each.
    fn sealing_key(&self, version: u32, flags: u32, reply: &mut [u8; 40]) -> Result<(), u32>;

    /// Has the host log something.
    fn note(&self, note: Note, detail: u64);
}

/// A load or a store of the guest's, outside RAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Access {
    pub address: u64,
    /// 1, 2, 4 or 8 bytes.
    pub size: u64,
    /// What a store writes.
    pub data: Option<u64>,
}

impl Access {
    /// Makes the access on the host, and gives what a load has read.
    pub(crate) fn forward(self, machine: &impl Machine) -> u64 {
        match self.data {
            Some(data) => {
                machine.write_register(self.address, self.size, data);
                0
            }
            None => machine.read_register(self.address, self.size),
        }
    }

    /// The part of a 64-bit register that this access names.
    pub(crate) fn part_of(self, register: u64) -> u64 {
        (register & self.mask()) >> self.shift()
    }

    /// A 64-bit register as it is after this access.
    pub(crate) fn applied_to(self, register: u64) -> u64 {
        match self.data {
            Some(data) => (register & !self.mask()) | ((data << self.shift()) & self.mask()),
            None => register,
        }
    }

    fn shift(self) -> u64 {
        self.address % 8 * 8
    }

    fn mask(self) -> u64 {
        (u64::MAX >> (64 - self.size * 8)) << self.shift()
    }
}

/// What becomes of an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It goes to the host as it is.
    Pass,
    /// It is done, and a load has read this.
    Done(u64),
}

impl Verdict {
    /// A store is done.
    pub(crate) const STORED: Self = Self::Done(0);
}

/// Why the VM must not go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Stop {
    pub note: Note,
    pub detail: u64,
}

impl Stop {
    /// The pool or the heap is too small for what cannot wait.
    pub const NO_MEMORY: Self = Self {
        note: Note::NoMemory,
        detail: 0,
    };
}

pub fn overlap(a: &Span, b: &Span) -> bool {
    a.start < b.end && b.start < a.end
}
