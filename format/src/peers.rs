// SPDX-License-Identifier: GPL-2.0-only
//! The VMs with which an image may be linked.

/// One of them, in the 64 bytes that it has in the image. An entry of zeros ends the list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    /// The Ed25519 key that has signed its image.
    pub signer: [u8; 32],
    /// [`Self::SERVICE`] or [`Self::CLIENT`].
    pub role: u8,
    /// Its image's name, padded with NULs.
    pub name: [u8; 31],
}

impl Peer {
    /// The role of a peer to which the VM may grant pages.
    pub const SERVICE: u8 = 1;
    /// The role of a peer whose pages it may accept.
    pub const CLIENT: u8 = 2;

    /// Whether this names an image with that `signer` and `name`.
    pub fn is(&self, signer: &[u8; 32], name: &[u8]) -> bool {
        self.signer == *signer && crate::until_nul(&self.name) == crate::until_nul(name)
    }
}

/// An image's peers. A guest names a link by its peer's place here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peers(pub [Peer; Self::MOST]);

impl Peers {
    /// The longest list.
    pub const MOST: usize = 15;

    /// Those at [`crate::PEERS`] of an image's first page.
    pub fn of_image(first_page: &[u8; crate::PAGE]) -> Self {
        let mut peers = Self::default();
        let bytes = first_page.get(crate::PEERS).unwrap_or_default();
        for (to, from) in peers.bytes_mut().zip(bytes) {
            *to = *from;
        }
        peers
    }

    /// What [`Self::of_image`] reads.
    pub fn write_to(mut self, first_page: &mut [u8; crate::PAGE]) {
        let bytes = first_page.get_mut(crate::PEERS).unwrap_or_default();
        for (to, from) in bytes.iter_mut().zip(self.bytes_mut()) {
            *to = *from;
        }
    }

    fn bytes_mut(&mut self) -> impl Iterator<Item = &mut u8> {
        self.0.iter_mut().flat_map(|peer| {
            let Peer { signer, role, name } = peer;
            signer.iter_mut().chain([role]).chain(name)
        })
    }

    /// Each one.
    pub fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.0.iter().take_while(|peer| peer.role != 0)
    }
}
