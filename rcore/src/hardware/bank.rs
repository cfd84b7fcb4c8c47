// SPDX-License-Identifier: GPL-2.0-only
//! Where a vCPU's registers lie while it does not run: in its context, or on the run page.
//!
//! The host may write the run page at any time. So each word here is moved once, straight to or from
//! its register, and decides nothing in Rcore.

use core::arch::asm;
use core::marker::PhantomData;
use core::mem::{offset_of, transmute};
use core::{array, ptr};

use super::words::pointer;
use crate::abi::VcpuState;
use crate::arch::registers::Registers;
use crate::arch::state::{GicRegisters, GuestState, PointerKeys, SystemRegisters};

const _: () = {
    assert!(offset_of!(GuestState, system) == offset_of!(VcpuState, system));
    assert!(offset_of!(GuestState, gic) == offset_of!(VcpuState, gic));
    assert!(offset_of!(GuestState, keys) == offset_of!(VcpuState, keys));
    assert!(offset_of!(GuestState, fp) == size_of::<VcpuState>());
};

/// A `struct krustvm_vcpu_state`, aligned to 16 bytes.
pub struct Bank<'a>(*mut u8, PhantomData<&'a mut GuestState>);

/// The guest's registers that EL2 holds for it.
#[derive(Default)]
#[repr(C)]
pub(super) struct Virtual {
    pub gic: GicRegisters,
    pub vdisr: u64,
}

/// Each part is moved in pairs of words, which halves the instructions.
macro_rules! parts {
    ($($get:ident, $set:ident: $part:ty = $field:ident;)+) => {$(
        #[inline(always)]
        pub(super) fn $get(&self) -> $part {
            let first = self.0.wrapping_add(offset_of!(VcpuState, $field)).cast::<u128>();
            // SAFETY: the part is aligned, within the struct, and all integers.
            unsafe {
                let pairs = array::from_fn(|index| first.add(index).read_volatile());
                transmute::<[u128; size_of::<$part>() / 16], $part>(pairs)
            }
        }

        #[inline(always)]
        pub(super) fn $set(&self, part: $part) {
            let first = self.0.wrapping_add(offset_of!(VcpuState, $field)).cast::<u128>();
            // SAFETY: the part is aligned, within the struct, and all integers.
            unsafe {
                let pairs = transmute::<$part, [u128; size_of::<$part>() / 16]>(part);
                for (index, pair) in pairs.into_iter().enumerate() {
                    first.add(index).write_volatile(pair);
                }
            }
        }
    )+};
}

impl<'a> Bank<'a> {
    /// The registers of a protected vCPU.
    pub fn private(state: &'a mut GuestState) -> Self {
        Self::at(ptr::from_mut(state).expose_provenance() as u64)
    }

    /// The registers of an ordinary one.
    ///
    /// # Safety
    ///
    /// `address` is that of the `state` on a run page, which no reference points into.
    pub unsafe fn shared(address: u64) -> Self {
        Self::at(address)
    }

    fn at(mut address: u64) -> Self {
        // SAFETY: there is no instruction. This has the compiler count its offsets from here, since
        // those from the start of a page or a context are too long for a pair.
        unsafe {
            asm!("/* {} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags))
        };
        Self(pointer(address), PhantomData)
    }

    pub(super) fn address(&self) -> *mut u8 {
        self.0
    }

    parts! {
        system, set_system: SystemRegisters = system;
        virtuals, set_virtuals: Virtual = gic;
        keys, set_keys: PointerKeys = keys;
    }
}

/// Copies with two instructions for each pair. The compiler's own routine would take ten.
#[inline(always)]
pub fn copy_in_pairs(to: &mut Registers, from: &Registers) {
    let to = ptr::from_mut(to).cast::<u128>();
    let from = ptr::from_ref(from).cast::<u128>();
    for index in 0..size_of::<Registers>() / 16 {
        // SAFETY: both are aligned and have no padding, and a copy is as valid as its original.
        unsafe {
            to.add(index)
                .write_volatile(from.add(index).read_volatile())
        };
    }
}
