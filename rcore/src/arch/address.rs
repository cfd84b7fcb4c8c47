// SPDX-License-Identifier: GPL-2.0-only
//! Ranges of pages.
//!
//! Hypervisors have been broken by an address plus a size that wraps. So an untrusted range is
//! checked once, where it comes in, and then travels as a type: it is aligned, not empty and within
//! its address space, and no sum over it can wrap. The type also tells a guest's addresses from
//! physical ones.

use core::marker::PhantomData;

use crate::{Error, abi, require};

/// The only granule that Rcore uses.
pub const PAGE_SIZE: u64 = 1 << 12;
/// What one level 2 descriptor maps.
pub const BLOCK_SIZE: u64 = 1 << 21;
/// What one level 1 descriptor maps.
pub const GIB: u64 = 1 << 30;

/// An address space.
pub trait Space: Copy {
    /// One past its last address.
    const LIMIT: u64;
}

/// Physical addresses, which are also the host's intermediate addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Physical {}

/// A guest's intermediate physical addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guest {}

impl Space for Physical {
    const LIMIT: u64 = 1 << 48;
}

impl Space for Guest {
    const LIMIT: u64 = 1 << abi::GUEST_ADDRESS_BITS;
}

/// Consecutive pages in the space `S`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pages<S> {
    start: u64,
    end: u64,
    space: PhantomData<S>,
}

/// Consecutive physical pages.
pub type Frames = Pages<Physical>;
/// Consecutive pages of a guest.
pub type GuestPages = Pages<Guest>;

impl<S: Space> Pages<S> {
    /// The page at address 0.
    pub const FIRST: Self = Self {
        start: 0,
        end: PAGE_SIZE,
        space: PhantomData,
    };
    /// The whole space.
    pub const ALL: Self = Self {
        start: 0,
        end: S::LIMIT,
        space: PhantomData,
    };

    /// Checks an untrusted range.
    pub fn new(start: u64, size: u64) -> Result<Self, Error> {
        require((start | size).is_multiple_of(PAGE_SIZE), Error::Unaligned)?;
        let end = start.checked_add(size).ok_or(Error::BadRange)?;
        require(size != 0 && end <= S::LIMIT, Error::BadRange)?;
        Ok(Self {
            start,
            end,
            space: PhantomData,
        })
    }

    /// The page that holds `address`.
    pub fn containing(address: u64) -> Result<Self, Error> {
        Self::new(address & !(PAGE_SIZE - 1), PAGE_SIZE)
    }

    /// Every page that holds one of the `size` bytes at `address`.
    pub fn covering(address: u64, size: u64) -> Result<Self, Error> {
        let from_page_start = size.checked_add(address % PAGE_SIZE);
        let whole_pages = from_page_start.and_then(|size| size.checked_next_multiple_of(PAGE_SIZE));
        Self::new(
            address & !(PAGE_SIZE - 1),
            whole_pages.ok_or(Error::BadRange)?,
        )
    }

    /// What is left of these pages from `address` on, if anything.
    pub fn starting_at(self, address: u64) -> Option<Self> {
        let start = address.max(self.start);
        Self::new(start, self.end.checked_sub(start)?).ok()
    }

    /// These pages before the one that holds `address`, but at least the first.
    pub fn up_to(self, address: u64) -> Self {
        let least = self.start.wrapping_add(PAGE_SIZE);
        Self {
            end: (address & !(PAGE_SIZE - 1)).max(least).min(self.end),
            ..self
        }
    }

    /// The first `count` of these pages, but at least one.
    pub fn first(self, count: usize) -> Self {
        let size = (count as u64).saturating_mul(PAGE_SIZE);
        self.up_to(self.start.saturating_add(size))
    }

    /// The first address.
    pub fn start(self) -> u64 {
        self.start
    }

    /// One past the last address.
    pub fn end(self) -> u64 {
        self.end
    }

    /// The size in bytes.
    pub fn size(self) -> u64 {
        self.end.wrapping_sub(self.start)
    }

    /// The number of pages.
    pub fn count(self) -> usize {
        (self.size() / PAGE_SIZE) as usize
    }

    /// Whether every page of `other` is one of these.
    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// Whether one of these pages holds `address`.
    pub fn holds(self, address: u64) -> bool {
        self.start <= address && address < self.end
    }

    /// Whether any page of `other` is one of these.
    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// Those of these pages that are also `other`'s, if any.
    pub fn common_part(self, other: Self) -> Option<Self> {
        let start = self.start.max(other.start);
        Self::new(start, self.end.min(other.end).checked_sub(start)?).ok()
    }

    /// The 2 MiB block in which these pages start.
    pub fn whole_block(self) -> Self {
        let start = self.start & !(BLOCK_SIZE - 1);
        Self {
            start,
            end: start.wrapping_add(BLOCK_SIZE),
            ..self
        }
    }

    /// Each stretch of these pages that lies in none of the `holes`, from the lowest up.
    pub fn without(self, holes: impl Iterator<Item = Self> + Clone) -> impl Iterator<Item = Self> {
        let mut rest = Some(self);
        core::iter::from_fn(move || {
            loop {
                let left = rest?;
                let ahead = holes.clone().filter(|hole| hole.overlaps(left));
                let Some(next) = ahead.min_by_key(|hole| hole.start) else {
                    return rest.take();
                };
                rest = left.starting_at(next.end);
                if left.start < next.start {
                    return Some(left.up_to(next.start));
                }
            }
        })
    }

    /// The address of each page.
    pub fn addresses(self) -> impl Iterator<Item = u64> {
        (self.start / PAGE_SIZE..self.end / PAGE_SIZE).map(|page| page.wrapping_mul(PAGE_SIZE))
    }

    /// Cuts the range at each 2 MiB boundary.
    pub fn by_block(self) -> impl Iterator<Item = Self> + Clone {
        let mut rest = self;
        core::iter::from_fn(move || {
            let end = rest.whole_block().end.min(rest.end);
            let part = (rest.start < end).then_some(Self { end, ..rest });
            rest.start = end;
            part
        })
    }

    /// The most level 2 and level 3 tables that mapping these pages can ever take.
    pub fn worst_case_tables(self) -> u64 {
        let touched = |size: u64| {
            let first = self.start >> size.trailing_zeros();
            self.end.div_ceil(size).wrapping_sub(first)
        };
        touched(BLOCK_SIZE).wrapping_add(touched(GIB))
    }
}

impl TryFrom<&abi::Range> for Frames {
    type Error = Error;

    fn try_from(range: &abi::Range) -> Result<Self, Error> {
        Self::new(range.base, range.size)
    }
}

/// The first multiple of `size`, a power of two, above `address`.
pub fn next_boundary(address: u64, size: u64) -> u64 {
    (address | size.wrapping_sub(1)).saturating_add(1)
}
