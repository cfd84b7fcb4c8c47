// SPDX-License-Identifier: GPL-2.0-only
//! A sandbox from the inside, at EL0.

use core::arch::asm;
use core::ops::Range;
use core::slice;
use core::sync::atomic::{AtomicU32, Ordering};

use krustvm_format::ring::LINK_BYTES;

use super::copy::copy;
use crate::abi::{Call, LINK, NOTHING, STAGING, STAGING_BYTES, Terms};
use crate::program::{BadClient, Program, Sandbox};

/// Makes a binary the sandbox's program of this type.
#[macro_export]
macro_rules! program {
    ($program:ty) => {
        #[unsafe(no_mangle)]
        #[unsafe(link_section = ".text.entry")]
        extern "C" fn program_start(terms: &$crate::abi::Terms) -> ! {
            // SAFETY: the kernel starts each sandbox here, once.
            unsafe { $crate::bare::sandbox::run::<$program>(terms) }
        }

        #[panic_handler]
        fn panic(_: &core::panic::PanicInfo) -> ! {
            $crate::bare::sandbox::crash()
        }
    };
}

/// Serves the client for as long as that keeps the rules.
///
/// # Safety
///
/// This is a sandbox's first code.
pub unsafe fn run<P: Program>(terms: &Terms) -> ! {
    let mut sandbox = Own(());
    let Err(BadClient) = serve::<P>(&mut sandbox, terms);
    sandbox.call(Call::Quit);
    crash()
}

fn serve<P: Program>(
    sandbox: &mut Own,
    terms: &Terms,
) -> Result<core::convert::Infallible, BadClient> {
    let mut program = P::start(sandbox, terms)?;
    loop {
        let has_more = program.turn(sandbox)?;
        sandbox.call(if has_more { Call::Yield } else { Call::Wait });
    }
}

/// Has the kernel end this sandbox.
pub fn crash() -> ! {
    // SAFETY: the exception never returns.
    unsafe { asm!("udf #0", options(noreturn, nostack)) }
}

/// Calls the kernel.
#[inline(always)]
pub fn call(call: Call) -> Option<u64> {
    let [x0, x1, x2, x3, x4] = call.encode();
    let result;
    // SAFETY: the kernel changes only x0, and the staging.
    unsafe {
        asm!("svc #0", inout("x0") x0 => result, in("x1") x1, in("x2") x2, in("x3") x3,
             in("x4") x4, options(nostack));
    }
    (result != NOTHING).then_some(result)
}

/// The only way to the link and to the staging.
struct Own(());

fn word(offset: usize) -> &'static AtomicU32 {
    assert!(offset < LINK_BYTES && offset.is_multiple_of(4));
    // SAFETY: it is aligned and in the link. If the client has revoked that, the sandbox ends.
    unsafe { AtomicU32::from_ptr((LINK + offset as u64) as *mut u32) }
}

/// Checks a copy between the link and the staging, which are equally large.
fn check(from: &Range<usize>, to: usize) {
    assert!(from.start <= from.end && from.end <= LINK_BYTES && to <= STAGING_BYTES - from.len());
}

impl Sandbox for Own {
    fn load(&self, offset: usize) -> u32 {
        word(offset).load(Ordering::Acquire)
    }

    fn store(&mut self, offset: usize, value: u32) {
        word(offset).store(value, Ordering::Release);
    }

    fn fetch(&mut self, from: Range<usize>, to: usize) {
        check(&from, to);
        // SAFETY: both ranges are checked, and any reference to the staging borrows `self`.
        unsafe { copy(STAGING + to as u64, LINK + from.start as u64, from.len()) }
    }

    fn give(&mut self, from: Range<usize>, to: usize) {
        check(&from, to);
        // SAFETY: both ranges are checked, and no reference points into the link but to atomics.
        unsafe { copy(LINK + to as u64, STAGING + from.start as u64, from.len()) }
    }

    fn staging(&mut self, range: Range<usize>) -> &mut [u8] {
        check(&range, 0);
        // SAFETY: the range is mapped, and borrows `self`. The disk writes it meanwhile only if the
        // client has made two requests overlap, and then garbles nothing but that client's data.
        unsafe { slice::from_raw_parts_mut((STAGING + range.start as u64) as *mut u8, range.len()) }
    }

    #[inline(always)]
    fn call(&mut self, which: Call) -> Option<u64> {
        call(which)
    }
}
