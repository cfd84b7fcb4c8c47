// SPDX-License-Identifier: GPL-2.0-only
//! The calls to Rcore. docs/reference/guest-interface.md describes them.

use core::arch::asm;

const CPU_SUSPEND: u64 = 0xc400_0001;
const SYSTEM_OFF: u64 = 0x8400_0008;
const SYSTEM_RESET: u64 = 0x8400_0009;
const TRNG_RND64: u64 = 0xc400_0053;
const GRANT_MEM: u64 = 0x8_1000;
const SEALING_KEY: u64 = 0xc600_4b87;
const DEVICE_CONFIG: u64 = 0xc600_4b90;
const DEVICE_DMA: u64 = 0xc600_4b91;
const MAP_BAR: u64 = 0xc600_4b92;
const LINK_ACCEPT: u64 = 0xc600_4ba1;
const LINK_REVOKE: u64 = 0xc600_4ba2;
const LINK_STATE: u64 = 0xc600_4ba3;
const LINK_RING: u64 = 0xc600_4ba4;
const LINK_EVENTS: u64 = 0xc600_4ba5;

/// Gives x2 to x7 of a call that succeeds.
#[inline]
fn call(function: u64, [x1, x2, x3, x4]: [u64; 4]) -> Option<[u64; 6]> {
    let (mut status, mut results) = (function, [x2, x3, x4, 0, 0, 0]);
    // SAFETY: the calls here change only these registers, and no memory that holds a value of Rust's.
    unsafe {
        asm!("hvc #0", inout("x0") status, inout("x1") x1 => _, inout("x2") results[0],
             inout("x3") results[1], inout("x4") results[2], out("x5") results[3],
             out("x6") results[4], out("x7") results[5], options(nostack));
    }
    (status == 0).then_some(results)
}

/// Gives the CPU to the host, until there is an interrupt or a link has news.
pub fn sleep() {
    call(CPU_SUSPEND, [0; 4]);
}

pub fn power_off() -> ! {
    loop {
        call(SYSTEM_OFF, [0; 4]);
    }
}

/// Ends this VM. The host then launches the image again, with the device reset.
pub fn restart() -> ! {
    loop {
        call(SYSTEM_RESET, [0; 4]);
    }
}

pub fn grant_to_host(address: u64, bytes: u64) {
    call(GRANT_MEM, [address, bytes, 0, 0]).expect("the policy allows that much");
}

pub fn random() -> [u8; 16] {
    let [high, low, ..] = call(TRNG_RND64, [128, 0, 0, 0]).expect("a signed guest has a seed");
    zerocopy::transmute!([low, high])
}

/// The key that all versions of this service share, and whether the host's DMA is confined.
pub fn sealing_key() -> Option<([u8; 32], bool)> {
    let [a, b, c, d, _, is_confined] = call(SEALING_KEY, [0; 4])?;
    Some((zerocopy::transmute!([a, b, c, d]), is_confined != 0))
}

/// A word of the configuration space of the VM's own function with this `tag`, if it has one.
pub fn device_config(tag: u32, offset: u64) -> Option<u32> {
    call(DEVICE_CONFIG, [tag.into(), offset, 0, 0]).map(|[word, ..]| word as u32)
}

pub fn start_dma(tag: u32) {
    call(DEVICE_DMA, [tag.into(), 1, 0, 0]);
}

/// Says whether the range now leads to that BAR, or else to nothing.
pub fn map_bar(tag: u32, number: u64, address: u64, bytes: u64) -> bool {
    call(MAP_BAR, [tag.into(), number, address, bytes]).is_some()
}

/// What a client has granted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Share {
    None,
    Granted,
    Accepted,
}

pub struct LinkState {
    pub share: Share,
    pub is_peer_running: bool,
}

pub fn link_state(link: usize) -> LinkState {
    let [state, is_running, ..] = call(LINK_STATE, [link as u64, 0, 0, 0]).unwrap_or_default();
    LinkState {
        share: match state {
            2 => Share::Granted,
            3 => Share::Accepted,
            _ => Share::None,
        },
        is_peer_running: is_running != 0,
    }
}

/// Gives the address of the client's pages.
pub fn link_accept(link: usize) -> Option<u64> {
    call(LINK_ACCEPT, [link as u64, 0, 0, 0]).map(|[address, ..]| address)
}

pub fn link_revoke(link: usize) {
    call(LINK_REVOKE, [link as u64, 0, 0, 0]);
}

pub fn link_ring(link: usize) {
    call(LINK_RING, [link as u64, 0, 0, 0]);
}

/// Takes the links that have rung, and those that have changed, as a bit for each.
pub fn link_events() -> [u32; 2] {
    let [rung, changed, ..] = call(LINK_EVENTS, [0; 4]).unwrap_or_default();
    [rung as u32, changed as u32]
}
