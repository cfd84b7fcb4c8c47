// SPDX-License-Identifier: GPL-2.0-only
//! What a signed VM knows of its links: whom its image names, and what is granted over each.
//!
//! A link joins a client to a service. Both have an [`End`] of it, and `linking` changes the two
//! together. So either VM learns the link's state under its own lock alone.

use crate::arch::address::{BLOCK_SIZE, GuestPages};
use crate::format::{Peer, Peers};
use crate::ids::VmHandle;
use crate::{Error, abi, invariant, require};

/// The number of one of a VM's links, which is the place of its peer in the image's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(u8);

impl LinkId {
    /// Takes an untrusted number.
    pub fn new(number: u64) -> Result<Self, Error> {
        require(number < Peers::MOST as u64, Error::NoLink)?;
        Ok(Self(number as u8))
    }

    /// The number.
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Where a service finds what is granted over this link.
    pub fn block(self) -> GuestPages {
        let start = abi::LINK_AREA | u64::from(self.0).wrapping_mul(BLOCK_SIZE);
        invariant(GuestPages::new(start, BLOCK_SIZE).ok())
    }
}

/// Every link's block.
pub fn whole_area() -> GuestPages {
    const SIZE: u64 = Peers::MOST as u64 * BLOCK_SIZE;
    invariant(GuestPages::new(abi::LINK_AREA, SIZE).ok())
}

/// What the client has granted, by its own addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Share {
    /// Nothing.
    None,
    /// Pages that the service cannot reach yet.
    Granted(GuestPages),
    /// Pages that are in the service's table.
    Accepted(GuestPages),
}

impl Share {
    /// The pages.
    pub fn pages(self) -> Option<GuestPages> {
        match self {
            Self::None => None,
            Self::Granted(pages) | Self::Accepted(pages) => Some(pages),
        }
    }
}

/// One VM's end of a link.
#[derive(Clone, Copy)]
pub struct End {
    /// The VM at the other end.
    pub peer: VmHandle,
    /// That VM's number for the link.
    pub far_id: LinkId,
    /// Whether the VM at this end is the client.
    pub is_client: bool,
    /// What is granted.
    pub share: Share,
    /// The tables that the pool has promised for it, at the service's end.
    pub(super) promised: u64,
}

/// A VM's links.
#[derive(Default)]
pub struct Links {
    peers: Peers,
    ends: [Option<End>; Peers::MOST],
}

impl Links {
    /// Takes the peers that its signer has named.
    pub fn name(&mut self, peers: &Peers) {
        self.peers = *peers;
    }

    /// Whether it can ever have one.
    pub fn are_possible(&self) -> bool {
        self.peers.iter().next().is_some()
    }

    /// Where its clients' pages go, if it names any client.
    pub fn area(&self) -> Option<GuestPages> {
        names_clients(&self.peers).then(whole_area)
    }

    /// The link for a peer in this `role`, which `is_it` knows by its entry.
    pub fn entry_for(&self, role: u8, is_it: impl Fn(&Peer) -> bool) -> Result<LinkId, Error> {
        let mut peers = self.peers.iter();
        let index = peers.position(|peer| peer.role == role && is_it(peer));
        LinkId::new(index.ok_or(Error::Policy)? as u64)
    }

    /// Its end of a link that is up.
    pub fn end(&self, id: LinkId) -> Result<End, Error> {
        invariant(self.ends.get(id.index())).ok_or(Error::NoLink)
    }

    /// One link that is up, if any is.
    pub fn first(&self) -> Option<LinkId> {
        LinkId::new(self.ends.iter().position(Option::is_some)? as u64).ok()
    }

    /// Whether it has granted one of `pages` to a service.
    pub(super) fn have_granted(&self, pages: GuestPages) -> bool {
        let own = self.ends.iter().flatten().filter(|end| end.is_client);
        own.filter_map(|end| end.share.pages())
            .any(|granted| granted.overlaps(pages))
    }

    pub(super) fn place(&mut self, id: LinkId) -> &mut Option<End> {
        invariant(self.ends.get_mut(id.index()))
    }
}

/// Whether an image with these `peers` is a service.
pub(super) fn names_clients(peers: &Peers) -> bool {
    peers.iter().any(|peer| peer.role == Peer::CLIENT)
}
