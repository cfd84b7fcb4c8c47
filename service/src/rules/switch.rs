// SPDX-License-Identifier: GPL-2.0-only
//! Decides where each frame goes. A client sends only from its own address, and gets only the frames
//! for that address and for groups.

use crate::config::{Client, Mac};

/// Of a frame's two addresses and its type.
pub const HEADER_BYTES: usize = 14;
/// IEEE 802.1 keeps the 16 addresses from this one on for the two ends of a cable. With a frame to one
/// of them, a client could have the switch pause or close the port for all.
const LINK_LOCAL: [u8; 5] = [0x01, 0x80, 0xc2, 0x00, 0x00];
/// Cisco's switches have two more such addresses.
const CISCO_LINK_LOCAL: [u8; 5] = [0x01, 0x00, 0x0c, 0xcc, 0xcc];
const MAC_CONTROL: [u8; 2] = [0x88, 0x08];

/// Where a frame goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// A bit for each client.
    pub clients: u32,
    /// Whether it leaves through the card.
    pub wire: bool,
}

/// The route of the frame with this `header`, from the client with the number `sender`, or else from the wire.
#[inline]
pub fn route(clients: &[Client], sender: Option<usize>, header: &[u8; HEADER_BYTES]) -> Route {
    let (&[to, from], kind) = header.as_chunks::<6>() else {
        unreachable!("a header has two addresses");
    };
    let client_at = |mac: Mac| clients.iter().position(|client| client.mac == mac);
    let is_for_the_cable = kind == MAC_CONTROL
        || to.starts_with(&CISCO_LINK_LOCAL)
        || (to.starts_with(&LINK_LOCAL) && to[5] < 0x10);
    // Nor may the wire speak for a client.
    if client_at(from) != sender || is_for_the_cable {
        return Route::default();
    }
    let addressed = client_at(to);
    let is_for_a_group = to[0] & 1 != 0;
    let receivers = match addressed {
        Some(client) => 1 << client,
        None if is_for_a_group => (1 << clients.len()) - 1,
        None => 0,
    };
    Route {
        clients: receivers & !sender.map_or(0, |sender| 1 << sender),
        wire: sender.is_some() && addressed.is_none(),
    }
}
