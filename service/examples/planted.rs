// SPDX-License-Identifier: GPL-2.0-only
//! The program for a disk, with a bug planted in it. tests/services/test_sandbox.py exploits that.
//!
//! A sector that starts with [`MARK`] is obeyed on its way to the disk, and its result is stored in its
//! place. So a client runs whatever it likes in its sandbox, and reads the outcome back.

#![no_std]
#![no_main]

use core::arch::asm;

use krustvm_service::abi::{Call, Command, Operation, STAGING};
use krustvm_service::bare::sandbox::call;
use krustvm_service::program::block::{Block, Cipher};

const MARK: u64 = u64::from_le_bytes(*b"EXPLOIT!");
const STOPPED: u64 = u64::from_le_bytes(*b"STOPPED!");
const LAST_TAG: u64 = 63;

struct Planted;

impl Cipher for Planted {
    fn new(_: &[u8; 64]) -> Self {
        Self
    }

    fn encrypt(&self, _: u64, data: &mut [u8]) {
        let words = data.as_chunks_mut::<8>().0;
        let [mark, attempt, order, first, second, third] =
            core::array::from_fn(|index| u64::from_le_bytes(words[index]));
        if mark != MARK {
            return;
        }
        // The staging outlives a sandbox, so the next one knows the request that has ended it.
        // SAFETY: no request lies at its start.
        let last_attempt = unsafe { (STAGING as *mut u64).read_volatile() };
        // SAFETY: as above.
        unsafe { (STAGING as *mut u64).write_volatile(attempt) };
        let result = match last_attempt == attempt {
            true => STOPPED,
            false => obey(order, first, second, third),
        };
        words[0] = result.to_le_bytes();
    }

    fn decrypt(&self, _: u64, _: &mut [u8]) {}
}

fn obey(order: u64, first: u64, second: u64, third: u64) -> u64 {
    match order {
        // The word that follows `third`, in the memory from `first` to `second`.
        0 => {
            let mut places = (first..second).step_by(16);
            let found = places.find(|&at| load(at) == third && load(at + 8) != 0);
            found.map_or(0, |at| load(at + 8))
        }
        1 => load(first),
        // Fills that memory.
        2 => {
            for at in (first..second).step_by(8) {
                // SAFETY: none.
                unsafe { asm!("str {}, [{}]", in(reg) third, in(reg) at) };
            }
            0
        }
        // Whether the kernel takes a read of the sector `first`, to the offset `second`.
        3 => {
            let read = Command {
                operation: Operation::Read,
                tag: LAST_TAG,
                sector: first,
                offset: second,
                bytes: 512,
            };
            let is_taken = call(Call::Submit(read)).is_some();
            while is_taken && call(Call::Finished).is_none() {
                call(Call::Yield);
            }
            is_taken.into()
        }
        _ => loop {
            core::hint::spin_loop();
        },
    }
}

fn load(address: u64) -> u64 {
    let value;
    // SAFETY: none.
    unsafe { asm!("ldr {}, [{}]", out(reg) value, in(reg) address) };
    value
}

krustvm_service::program!(Block<Planted>);
