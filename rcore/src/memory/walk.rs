// SPDX-License-Identifier: GPL-2.0-only
//! Reads a stage 2 table, as a CPU's walk does.
//!
//! This changes nothing and needs no lock. If the table can change meanwhile, each descriptor that
//! it finds was there at some moment.

use core::marker::PhantomData;

use super::descriptor::{Descriptor, INVALID, Leaf, Level};
use super::geometry::Geometry;
use crate::arch::address::{BLOCK_SIZE, Frames, PAGE_SIZE, Pages, Space, next_boundary};
use crate::arch::flag;
use crate::invariant;
use crate::regions::{ENTRIES, Table, TableRegion, TableWord};

/// Pages that lead to consecutive frames.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mapped<S> {
    pub pages: Pages<S>,
    pub frames: Frames,
}

/// Where a walk ends.
pub struct WalkEnd {
    pub entry: TableWord,
    pub level: Level,
    /// Where the address leads, if anywhere.
    pub target: Option<Leaf>,
}

impl WalkEnd {
    /// Of `count` pages that start with this walk's and lie in one block: where the one at `index`
    /// leads, and how many lead to consecutive frames from there. A block is one run.
    #[inline(always)]
    fn run(&self, index: u64, count: u64) -> Option<(u64, u64)> {
        if self.level != Level::L3 {
            return Some((self.target?.address, count));
        }
        let entry = self.entry.beside(index);
        let first = entry.read();
        let Descriptor::Leaf(leaf) = Descriptor::decode(first, Level::L3) else {
            return None;
        };
        let length = count_alike(entry, first, PAGE_SIZE, count.wrapping_sub(index));
        Some((leaf.address, length))
    }
}

/// How many descriptors from `entry` on, up to `most`, go on from `first` by `step` each.
#[inline(always)]
fn count_alike(entry: TableWord, first: u64, step: u64, most: u64) -> u64 {
    let mut count = 1;
    while count < most && entry.beside(count).read() == first.wrapping_add(count.wrapping_mul(step))
    {
        count = count.wrapping_add(1);
    }
    count
}

/// Where a table that translates the space `S` is.
#[derive(Clone, Copy)]
pub struct Walker<S> {
    pub root: TableRegion,
    pub root_level: Level,
    /// Where every table below the root is.
    tables: TableRegion,
    /// One past the last address that it translates.
    pub limit: u64,
    space: PhantomData<S>,
}

impl<S: Space> Walker<S> {
    pub fn new(root: TableRegion, tables: TableRegion, geometry: Geometry) -> Self {
        Self {
            root,
            root_level: geometry.root_level(),
            tables,
            limit: geometry.limit(),
            space: PhantomData,
        }
    }

    /// The first leaf that has any of `within`, whole.
    pub fn first_leaf(&self, within: Pages<S>) -> Option<Mapped<S>> {
        let mut start = within.start();
        while start < within.end().min(self.limit) {
            let WalkEnd { level, target, .. } = self.walk(start);
            if let Some(leaf) = target {
                let offset = level.offset(start);
                return Some(Mapped {
                    pages: Pages::new(start.wrapping_sub(offset), level.size()).ok()?,
                    frames: Frames::new(leaf.address.wrapping_sub(offset), level.size()).ok()?,
                });
            }
            start = next_boundary(start, level.size());
        }
        None
    }

    /// Whether the table translates all of `pages`.
    pub fn covers(&self, pages: Pages<S>) -> bool {
        pages.end() <= self.limit
    }

    /// The first pages in `within` that are mapped, up to a 2 MiB boundary or a jump in their
    /// frames.
    pub fn first_mapped(&self, within: Pages<S>) -> Option<Mapped<S>> {
        let mut rest = within;
        while rest.start() < self.limit {
            let (pages, target) = self.stretch(rest);
            if let Some(leaf) = target {
                let frames = Frames::new(leaf.address, pages.size()).ok()?;
                return Some(Mapped { pages, frames });
            }
            rest = rest.starting_at(pages.end())?;
        }
        None
    }

    /// The first pages of `within` that all lead nowhere, or to one run of frames in the same way,
    /// and where the first leads. A run ends at a 2 MiB boundary.
    pub fn stretch(&self, within: Pages<S>) -> (Pages<S>, Option<Leaf>) {
        let start = within.start();
        let WalkEnd {
            entry,
            level,
            target,
        } = self.walk(start);
        let span = if target.is_none() {
            level.size().max(BLOCK_SIZE)
        } else {
            BLOCK_SIZE
        };
        let mut pages = within.up_to(next_boundary(start, span));
        if level == Level::L3 {
            let step = flag(target.is_some(), PAGE_SIZE);
            let alike = count_alike(entry, entry.read(), step, pages.count() as u64);
            pages = pages.first(alike as usize);
        }
        (pages, target)
    }

    /// Gives `visit` the frames of `within` in order, in runs of up to 2 MiB. It stops at the first
    /// page that has none, and gives that page's address. The runs of one block share a walk.
    #[inline(always)]
    pub fn each_run(&self, within: Pages<S>, mut visit: impl FnMut(Frames)) -> Result<(), u64> {
        for part in within.by_block() {
            let end = self.walk(part.start());
            let count = part.count() as u64;
            let mut done = 0;
            while done < count {
                let hole = part.start().wrapping_add(done.wrapping_mul(PAGE_SIZE));
                let (address, length) = end.run(done, count).ok_or(hole)?;
                visit(invariant(
                    Frames::new(address, length.wrapping_mul(PAGE_SIZE)).ok(),
                ));
                done = done.wrapping_add(length);
            }
        }
        Ok(())
    }

    /// Where `address` leads.
    pub fn lookup(&self, address: u64) -> Option<Leaf> {
        self.walk(address).target
    }

    #[inline(always)]
    pub fn walk(&self, address: u64) -> WalkEnd {
        let mut entry = self.root_entry(address);
        let mut level = self.root_level;
        loop {
            let target = match Descriptor::decode(entry.read(), level) {
                Descriptor::Invalid => None,
                Descriptor::Leaf(leaf) => Some(leaf.plus(level.offset(address))),
                Descriptor::Table(table) => {
                    level = level.below();
                    entry = self.table(table).entry(level.index(address));
                    continue;
                }
            };
            return WalkEnd {
                entry,
                level,
                target,
            };
        }
    }

    /// The level 3 descriptor for `address`, if the walk gets that far.
    pub fn page_entry(&self, address: u64) -> Option<TableWord> {
        let WalkEnd { entry, level, .. } = self.walk(address);
        (level == Level::L3).then_some(entry)
    }

    /// A short cut to that descriptor, if it is invalid and the walk has three levels.
    #[inline(always)]
    pub fn gap(&self, address: u64) -> Option<TableWord> {
        if self.root_level != Level::L1 {
            return None;
        }
        let below = |entry: TableWord, level: Level| match Descriptor::decode(entry.read(), level) {
            Descriptor::Table(at) => Some(self.table(at).entry(level.below().index(address))),
            _ => None,
        };
        let l2 = below(self.root_entry(address), Level::L1)?;
        let l3 = below(l2, Level::L2)?;
        (l3.read() == INVALID).then_some(l3)
    }

    #[inline(always)]
    pub fn root_entry(&self, address: u64) -> TableWord {
        let index = self.root_level.index(address);
        invariant(self.root.nth(index / ENTRIES)).entry(index)
    }

    pub fn table(&self, address: u64) -> Table {
        invariant(self.tables.table(address))
    }
}
