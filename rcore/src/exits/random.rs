// SPDX-License-Identifier: GPL-2.0-only
//! Arm's TRNG calls (DEN0098), answered from a seed that the host never had.

use super::Guest;
use crate::arch::smccc::*;
use crate::trust;

/// 7c1f8e42-9b6d-4a35-8e0c-4b7275737456, which names Rcore's generator.
const UUID: [u64; 4] = [0x428e_1f7c, 0x354a_6d9b, 0x724b_0c8e, 0x5674_7375];

impl Guest<'_, '_> {
    pub(super) fn random_call(&mut self, function: u32, x1: u64) {
        let mut keys = self.core.keys.lock(self.held);
        let registers = &mut self.state.registers;
        let width = if function == TRNG_RND64 { u64::BITS } else { u32::BITS }.into();
        match function {
            _ if keys.require_entropy().is_err() => registers.reply([NOT_SUPPORTED]),
            TRNG_VERSION => registers.reply([VERSION_1_0]),
            TRNG_GET_UUID => registers.reply(UUID),
            TRNG_FEATURES => registers.reply([match x1 as u32 {
                TRNG_VERSION | TRNG_FEATURES | TRNG_GET_UUID | TRNG_RND32 | TRNG_RND64 => SUCCESS,
                _ => NOT_SUPPORTED,
            }]),
            _ if x1 == 0 || x1.div_ceil(width) > 3 => {
                registers.reply([INVALID_PARAMETERS, 0, 0, 0])
            }
            _ => {
                let Ok([a, b, c, _]) = keys.random().map(|bytes| trust::words(&bytes)) else {
                    return registers.reply([NOT_SUPPORTED]);
                };
                // The bits fill x3 first, then x2 and x1.
                let cut = |word: u64, below: u64| {
                    let bits = x1.saturating_sub(below.saturating_mul(width)).min(width) as u32;
                    word & !u64::MAX.unbounded_shl(bits)
                };
                registers.reply([SUCCESS, cut(a, 2), cut(b, 1), cut(c, 0)]);
            }
        }
    }
}
