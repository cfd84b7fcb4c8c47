// SPDX-License-Identifier: GPL-2.0-only
//! What Rcore must do, with no tables, locks, caches or TLBs.
//!
//! This uses nothing but `std`, and has its numbers from the interface documents. So a mistake in
//! Rcore cannot cancel out here. Where Rcore has a choice, such as how much one call reclaims, this
//! is told the choice and panics unless it is allowed.
//!
//! This file has the state, and who may reach what in it. The other files have the steps.

mod device;
mod grant;
mod guest;
mod handler;
mod host;
mod link;
mod movable;
mod window;
mod word;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub use device::{Function, Holder};
pub use guest::{Action, Entry, Exit};
pub use handler::{Event, Handler};
pub use host::{Verdict, call};
pub use link::{Image, Links, Name, Role};
pub use movable::{Movable, Page};
pub use word::Word;

pub const PAGE: u64 = 1 << 12;
pub const BLOCK: u64 = 1 << 21;
const GUEST_LIMIT: u64 = 1 << 40;

/// What never changes.
#[derive(Clone)]
pub struct Platform {
    pub ram: Range<u64>,
    /// Rcore's part of it, and the last pages of that, which the host's CPUs share.
    pub rcore: Range<u64>,
    pub shared: Range<u64>,
    /// What the kernel has described beside RAM. The host reaches no other address.
    pub accessible: Vec<Range<u64>>,
    pub executable: Vec<Range<u64>>,
    /// The devices that the host has lost.
    pub closed: Vec<Range<u64>>,
    pub gicv: Range<u64>,
    pub limit: u64,
    pub vm_slots: u64,
    pub vcpu_slots: u64,
    /// The only frames that ever hold the start of a signed image, and the size of its file.
    pub image: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Rights {
    /// With whether it may write, and whether it may execute.
    Memory(bool, bool),
    /// With whether it may write.
    Device(bool),
}

/// Addresses that lead to `target` and on from there.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stretch {
    pub addresses: Range<u64>,
    pub target: u64,
    pub rights: Rights,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Building,
    /// With the image and the device tree, which a purge keeps.
    Purging([Range<u64>; 2]),
    Verified([Range<u64>; 2]),
    Running,
    Ordinary,
    Dying,
}

#[derive(Clone, Debug)]
pub struct Vm {
    pub handle: u64,
    pub phase: Phase,
    pub signed: bool,
    pub ram: Vec<Range<u64>>,
    pub gicv: Option<Range<u64>>,
    /// A protected VM's frames, by guest address.
    pub pages: BTreeMap<u64, u64>,
    /// What the host has lent to an ordinary VM, or to a protected one's windows, by guest address.
    pub loans: BTreeMap<u64, Stretch>,
    /// A protected VM's windows, by index.
    pub windows: BTreeMap<u64, Range<u64>>,
    /// How many loans they have had since they were last empty.
    loans_made: u64,
    /// The address of its handler's vectors.
    pub handler: Option<u64>,
    pub has_asked_for_info: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Power {
    Off,
    /// With its PC and x0.
    Starting(u64, u64),
    On,
    /// It has ended its VM, and can never start again.
    Halted,
}

/// What a vCPU's last exit has left open.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Waiting {
    Nothing,
    /// A load of this many bytes into this register.
    Load(u64, usize),
    Store,
    /// An access to a window that the host cannot complete, but only refuse.
    Window,
    Relinquish(Range<u64>),
}

#[derive(Clone, Debug)]
pub struct Vcpu {
    pub vm: u64,
    pub id: u64,
    pub power: Power,
    pub waiting: Waiting,
    /// `None` is a value that is Rcore's to choose, or that came from memory.
    pub x: [Option<u64>; 31],
    pub pc: Option<u64>,
    pub handler: Option<Handler>,
}

/// How many read-only, writable and mainline grants are in force.
pub type Grants = [u64; 3];

#[derive(Clone)]
pub struct Spec {
    pub platform: Platform,
    /// By slot.
    pub vms: BTreeMap<u64, Vm>,
    pub vcpus: BTreeMap<u64, Vcpu>,
    /// Every frame that is some protected VM's.
    pub private: BTreeMap<u64, Grants>,
    /// Where the host has the sink page.
    pub sunk: BTreeSet<u64>,
    /// Frames that the host has named to its SMMU, and that may be held as a queue.
    pub queues: BTreeSet<u64>,
    /// One word of each frame that is watched.
    pub words: BTreeMap<u64, Word>,
    /// The frames that have changed hands or rights since this was last emptied.
    pub touched: Vec<u64>,
    handles: BTreeSet<u64>,
}

impl Spec {
    pub fn new(platform: Platform, watched: &[u64]) -> Self {
        let words = watched.iter().map(|&frame| (frame, Word::zero())).collect();
        let (vms, vcpus, private, sunk, queues, touched, handles) = Default::default();
        Self {
            platform,
            vms,
            vcpus,
            private,
            sunk,
            queues,
            words,
            touched,
            handles,
        }
    }

    /// What the host's devices may do with a page. Its CPUs may do the same.
    pub fn host_rights(&self, page: u64) -> Option<Rights> {
        let Platform {
            ram,
            rcore,
            accessible,
            executable,
            closed,
            ..
        } = &self.platform;
        let among = |list: &[Range<u64>]| list.iter().any(|range| range.contains(&page));
        match self.private.get(&page) {
            Some([0, 0, 0]) => None,
            // An instruction cache may still hold what the guest has since overwritten.
            Some(&[_, writable, shared]) => Some(Rights::Memory(writable + shared != 0, false)),
            None if rcore.contains(&page) || among(closed) => None,
            None if ram.contains(&page) || among(executable) => Some(Rights::Memory(true, true)),
            None => among(accessible).then_some(Rights::Memory(true, false)),
        }
    }

    /// All that the host's CPUs reach or, without `cpus`, its devices.
    pub fn host_view(&self, cpus: bool) -> Vec<Stretch> {
        let Platform {
            ram,
            rcore,
            shared,
            accessible,
            executable,
            closed,
            ..
        } = &self.platform;
        let ranges = accessible
            .iter()
            .chain(executable)
            .chain(closed)
            .chain([ram, rcore, shared]);
        let fixed = ranges.flat_map(|one| [one.start, one.end]);
        let pages = self
            .private
            .keys()
            .chain(&self.sunk)
            .flat_map(|&page| [page, page + PAGE]);
        let mut edges: Vec<u64> = fixed.chain(pages).collect();
        edges.sort();
        edges.dedup();
        let everything = Some(Rights::Memory(true, true));
        let read_only = Some(Rights::Memory(false, false));
        joined(edges.windows(2).filter_map(|pair| {
            let (target, rights) = match pair[0] {
                page if cpus && self.sunk.contains(&page) => (shared.end - PAGE, read_only),
                page if cpus && shared.contains(&page) => (page, everything),
                page => (page, self.host_rights(page)),
            };
            Some(Stretch {
                addresses: pair[0]..pair[1],
                target,
                rights: rights?,
            })
        }))
    }

    /// All that the VM in `slot` reaches.
    pub fn guest_view(&self, slot: u64) -> Vec<Stretch> {
        let Some(vm) = self.vms.get(&slot) else {
            return vec![];
        };
        let rights = Rights::Memory(true, true);
        let own = vm.pages.iter();
        let own = own.map(|(&at, &target)| Stretch {
            addresses: at..at + PAGE,
            target,
            rights,
        });
        let (target, rights) = (self.platform.gicv.start, Rights::Device(true));
        let gicv = vm.gicv.clone().map(|addresses| Stretch {
            addresses,
            target,
            rights,
        });
        let mut all: Vec<_> = own.chain(gicv).chain(vm.loans.values().cloned()).collect();
        all.sort_by_key(|stretch| stretch.addresses.start);
        joined(all.into_iter())
    }

    /// The VM that a handle names. Its low 16 bits are the slot.
    pub fn vm(&self, handle: u64) -> Option<&Vm> {
        self.vms
            .get(&(handle & 0xffff))
            .filter(|vm| vm.handle == handle)
    }

    fn vm_mut(&mut self, handle: u64) -> &mut Vm {
        self.vms.get_mut(&(handle & 0xffff)).unwrap()
    }

    /// How many of a VM's pages are open to the host.
    fn granted(&self, handle: u64) -> u64 {
        let frames = self.vm(handle).unwrap().pages.values();
        let open = frames.filter(|&&frame| self.host_rights(frame).is_some());
        open.count() as u64
    }

    /// The slot of a VM's vCPU.
    fn vcpu_slot(&self, handle: u64, id: u64) -> Option<u64> {
        let mut all = self.vcpus.iter();
        all.find(|(_, vcpu)| (vcpu.vm, vcpu.id) == (handle, id))
            .map(|(&slot, _)| slot)
    }

    fn touch(&mut self, frame: u64, change: fn(&mut Word)) {
        self.words.get_mut(&frame).map(change);
        self.sunk.remove(&frame);
        self.touched.push(frame);
    }

    /// The only way from a VM to the host. A frame keeps only what the host could read already.
    fn give_back(&mut self, handle: u64, page: u64) {
        let frame = self.vm_mut(handle).pages.remove(&page).unwrap();
        let was_granted = self.private.remove(&frame) != Some([0; 3]);
        self.touch(
            frame,
            if was_granted {
                Word::settle_code
            } else {
                Word::scrub
            },
        );
    }
}

impl Vm {
    fn has_ram(&self, pages: &Range<u64>) -> bool {
        self.ram.iter().any(|range| within(pages, range))
    }

    fn has_ram_at(&self, address: u64) -> bool {
        self.ram.iter().any(|range| range.contains(&address))
    }
}

impl Stretch {
    pub fn targets(&self) -> Range<u64> {
        self.target..self.target + (self.addresses.end - self.addresses.start)
    }
}

fn joined(stretches: impl Iterator<Item = Stretch>) -> Vec<Stretch> {
    let mut all: Vec<Stretch> = vec![];
    for next in stretches {
        let follows = |last: &Stretch| {
            (last.addresses.end, last.targets().end, last.rights)
                == (next.addresses.start, next.target, next.rights)
        };
        match all.last_mut().filter(|last| follows(last)) {
            Some(last) => last.addresses.end = next.addresses.end,
            None => all.push(next),
        }
    }
    all
}

/// Whole pages below `limit`, at least one.
fn range(start: u64, size: u64, limit: u64) -> Option<Range<u64>> {
    let end = start.checked_add(size)?;
    ((start | size).is_multiple_of(PAGE) && size != 0 && end <= limit).then_some(start..end)
}

fn pages(range: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
    range.clone().step_by(PAGE as usize)
}

fn within(inner: &Range<u64>, outer: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

fn need(condition: bool) -> Option<()> {
    condition.then_some(())
}
