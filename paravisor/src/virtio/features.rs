// SPDX-License-Identifier: GPL-2.0-only
//! Which features the guest is offered, and which the host's device is told to use.

use super::kind::Kind;

const BALLOON_FREE_PAGE_HINT: u64 = 1 << 3;
const BALLOON_PAGE_POISON: u64 = 1 << 4;
const NOTIFY_ON_EMPTY: u64 = 1 << 24;
const ANY_LAYOUT: u64 = 1 << 27;
pub const INDIRECT_DESC: u64 = 1 << 28;
pub const EVENT_IDX: u64 = 1 << 29;
pub const VERSION_1: u64 = 1 << 32;
const ACCESS_PLATFORM: u64 = 1 << 33;
pub const RING_PACKED: u64 = 1 << 34;
const RING_RESET: u64 = 1 << 40;

/// Bits 24 to 49 are about rings and transports. All others belong to a type of device.
const COMMON: u64 = (1 << 50) - (1 << 24);
const UNDERSTOOD: u64 = NOTIFY_ON_EMPTY
    | ANY_LAYOUT
    | INDIRECT_DESC
    | EVENT_IDX
    | VERSION_1
    | ACCESS_PLATFORM
    | RING_PACKED
    | RING_RESET;

/// The features that a guest may have.
pub fn allowed(kind: Kind) -> u64 {
    let all = !COMMON | UNDERSTOOD;
    match kind {
        // A page that the guest has given up comes back as zeroes, and not as its poison. And a
        // guest reuses a hinted page when the host says so, even if the hint is still in its ring.
        Kind::Balloon => all & !(BALLOON_PAGE_POISON | BALLOON_FREE_PAGE_HINT),
        _ => all,
    }
}

/// The features for a device that has `offered` some, of which the guest has `chosen` these.
///
/// The host's rings are always split, so only one format is read from the host. An event index
/// saves most doorbells, but can put an interrupt off until the next request ends. So only a block
/// device gets one, since each of its requests ends by itself.
pub fn for_host(kind: Kind, offered: u64, chosen: u64) -> u64 {
    let for_its_rings = match kind {
        Kind::Block => INDIRECT_DESC | EVENT_IDX,
        _ => INDIRECT_DESC,
    };
    (chosen & !(RING_PACKED | EVENT_IDX)) | (offered & for_its_rings)
}
