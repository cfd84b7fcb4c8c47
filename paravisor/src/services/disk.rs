// SPDX-License-Identifier: GPL-2.0-only
//! What the paravisor adds to the disk that a service describes. The service need not know of it.

use krustvm_format::ring::CONFIG_BYTES;

use super::transport::{MOST_ENTRIES, QUEUES};
use crate::machine::PAGE_SIZE;

const F_SIZE_MAX: u32 = 1 << 1;
const F_SEG_MAX: u32 = 1 << 2;
const F_MQ: u32 = 1 << 12;
/// Offsets in the configuration.
const SIZE_MAX: usize = 8;
const SEG_MAX: usize = 12;
const NUM_QUEUES: usize = 34;
/// Several parts of this size fit in the link together.
const MOST_BYTES: u64 = 128 << 10;

/// Offers a second queue. With only one, Linux would sort each request in an I/O scheduler.
pub fn add_queue(features: &mut u32, config: &mut [u8; CONFIG_BYTES]) {
    *features |= F_MQ;
    config[NUM_QUEUES..][..2].copy_from_slice(&(QUEUES as u16).to_le_bytes());
}

/// Takes the limit on a request's size away, and gives the most data that the service takes at once.
///
/// virtio can limit a request only by the size and the number of its buffers. A guest that kept to the
/// service's limit that way would cut every request into pages, which costs more than copying it.
pub fn lift_limit(features: &mut u32, config: &mut [u8; CONFIG_BYTES]) -> Option<usize> {
    let words = config.as_chunks_mut().0;
    let [size, count] = [SIZE_MAX, SEG_MAX].map(|at| u64::from(u32::from_le_bytes(words[at / 4])));
    // No disk has blocks of more than a page.
    let most = (size * count).min(MOST_BYTES) / PAGE_SIZE * PAGE_SIZE;
    let has_limit = *features & F_SIZE_MAX != 0 && *features & F_SEG_MAX != 0;
    if !has_limit || most == 0 {
        return None;
    }
    *features &= !F_SIZE_MAX;
    words[SIZE_MAX / 4] = [0; _];
    // The header and the status take an entry each.
    words[SEG_MAX / 4] = u32::from(MOST_ENTRIES - 2).to_le_bytes();
    Some(most as usize)
}
