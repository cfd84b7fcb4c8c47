// SPDX-License-Identifier: GPL-2.0-only
//! The calls to Rcore. docs/reference/guest-interface.md describes them.

use core::arch::asm;

use krustvm_paravisor::{Bar, PAGE_SIZE, Page, Rights, Span, Stop, abi};

/// Gives x0 to x2.
pub fn call(function: u64, arguments: [u64; 3]) -> [u64; 3] {
    let [x1, x2, x3] = arguments;
    let (status, first, second);
    // SAFETY: the calls here change no other register. Their callers vouch for the memory.
    unsafe {
        asm!("hvc #0", inout("x0") function => status, inout("x1") x1 => first,
             inout("x2") x2 => second, inout("x3") x3 => _, options(nostack));
    }
    [status, first, second]
}

fn change_grant(function: u64, pages: Span, rights: Rights) -> bool {
    let flags = match rights {
        Rights::Read => abi::GRANT_READ_ONLY,
        Rights::ReadWrite => 0,
    };
    let more_pages = (pages.end - pages.start) / PAGE_SIZE - 1;
    assert!(more_pages <= abi::RANGE_MORE_PAGES && pages.start.is_multiple_of(PAGE_SIZE));
    let [status, ..] = call(function, [flags, 1, pages.start | more_pages]);
    status == 0
}

/// # Safety
///
/// No value of Rust's lies in `pages`.
pub unsafe fn grant(pages: Span, rights: Rights) -> bool {
    change_grant(abi::GUEST_GRANT, pages, rights)
}

pub fn revoke(pages: Span, rights: Rights) -> bool {
    change_grant(abi::GUEST_REVOKE, pages, rights)
}

/// # Safety
///
/// No value of Rust's lies in `pages`.
pub unsafe fn relinquish(pages: Span) {
    let mut start = pages.start;
    while start < pages.end {
        // The host can free a huge page only if it gets the whole of it in one call.
        let end = pages
            .end
            .min((start + 1).next_multiple_of(abi::RELINQUISH_BYTES));
        call(abi::GUEST_RELINQUISH, [start, end - start, 0]);
        start = end;
    }
}

pub fn set_window(index: usize, pages: Span) -> bool {
    let arguments = [index as u64, pages.start, pages.end - pages.start];
    let [status, ..] = call(abi::GUEST_SET_WINDOW, arguments);
    status == 0
}

pub fn device_config(tag: u32, offset: usize) -> Option<(u32, u32)> {
    let (status, word, fixed): (u64, u64, u64);
    // SAFETY: the call changes only x0 to x3.
    unsafe {
        asm!("hvc #0", inout("x0") abi::GUEST_DEVICE_CONFIG => status,
             inout("x1") u64::from(tag) => _, inout("x2") offset as u64 => word, out("x3") fixed,
             options(nomem, nostack));
    }
    (status == 0).then_some((word as u32, fixed as u32))
}

pub fn set_dma(tag: u32, is_on: bool) {
    call(abi::GUEST_DEVICE_DMA, [tag.into(), is_on.into(), 0]);
}

pub fn map_bar(bar: &Bar) -> bool {
    let (status, reason): (u64, u64);
    // SAFETY: the call changes only x0 and x1, and Rcore refuses a range that has any RAM in it.
    unsafe {
        asm!("hvc #0", inout("x0") abi::GUEST_MAP_BAR => status,
             inout("x1") u64::from(bar.tag) => reason, in("x2") bar.number,
             in("x3") bar.span.start, in("x4") bar.span.end - bar.span.start, options(nostack));
    }
    // Without tables the range is there all the same, and is dead.
    status == 0 || reason == abi::Error::PoolEmpty as u64
}

pub fn unmap_bar(address: u64) {
    call(abi::GUEST_UNMAP_BAR, [address, 0, 0]);
}

pub fn granted_pages() -> u64 {
    let [_, pages, _] = call(abi::HANDLER_GRANTED, [0; 3]);
    pages
}

pub fn guest_has_asked() -> bool {
    let [_, _, has_asked] = call(abi::HANDLER_GRANTED, [0; 3]);
    has_asked != 0
}

/// Turns x0 and x1 of a signed guest's call into the reason for a refusal.
fn check(status: u64, reason: u64) -> Result<(), u32> {
    const NOT_SUPPORTED: u64 = u64::MAX;
    match status {
        0 => Ok(()),
        NOT_SUPPORTED => Err(abi::Error::NotSupported as u32),
        _ => Err(reason as u32),
    }
}

pub fn report(data: &[u8; 64], page: &mut Page) -> Result<usize, u32> {
    let word = |index: usize| u64::from_le_bytes(data.as_chunks().0[index]);
    let (status, reason, size): (u64, u64, u64);
    // SAFETY: the call changes only x0 to x2 and the page, which is ours and may hold any bytes. With
    // no stage 1, the page's address is its guest address.
    unsafe {
        asm!("hvc #0", inout("x0") abi::GUEST_REPORT => status,
             inout("x1") page.0.as_mut_ptr() => reason, inout("x2") word(0) => size,
             in("x3") word(1), in("x4") word(2), in("x5") word(3), in("x6") word(4),
             in("x7") word(5), in("x8") word(6), in("x9") word(7), options(nostack));
    }
    check(status, reason).map(|()| size as usize)
}

pub fn sealing_key(version: u32, flags: u32, reply: &mut [u8; 40]) -> Result<(), u32> {
    let (status, reason, its_version, is_for_confined_dma): (u64, u64, u64, u64);
    let mut key = [0_u64; 4];
    // SAFETY: the call changes only x0 to x7.
    unsafe {
        asm!("hvc #0", inout("x0") abi::GUEST_SEALING_KEY => status,
             inout("x1") u64::from(version) => reason, inout("x2") u64::from(flags) => key[0],
             out("x3") key[1], out("x4") key[2], out("x5") key[3], out("x6") its_version,
             out("x7") is_for_confined_dma, options(nomem, nostack));
    }
    check(status, reason)?;
    // Word by word, so that the key passes from the registers to the reply, and leaves no copy.
    let words = reply.as_chunks_mut().0;
    words[0] = key[0].to_le_bytes();
    words[1] = key[1].to_le_bytes();
    words[2] = key[2].to_le_bytes();
    words[3] = key[3].to_le_bytes();
    words[4] = (its_version | is_for_confined_dma << 32).to_le_bytes();
    Ok(())
}

pub fn note(note: abi::Note, detail: u64) {
    call(abi::HANDLER_NOTE, [note as u64, detail, 0]);
}

/// Never lets this vCPU's guest run again.
pub fn stop(cause: Stop) -> ! {
    loop {
        note(cause.note, cause.detail);
    }
}
