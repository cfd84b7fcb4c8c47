// SPDX-License-Identifier: GPL-2.0-only
//! libFuzzer chooses the steps. `make assurance PART=fuzz` builds and runs this.

#![no_main]

// The suite uses the rest of these.
#[allow(dead_code, unused_imports)]
#[path = "../tests/suite/oracle/mod.rs"]
mod oracle;
#[allow(dead_code, unused_imports)]
#[path = "../tests/suite/rig/mod.rs"]
mod rig;

use std::sync::atomic::{AtomicU64, Ordering};

use oracle::{Devices, Dice, Linking, Moves, Subject};

const MILLION: u64 = 1_000_000;
static STEPS: AtomicU64 = AtomicU64::new(0);

fn take_steps(bytes: &[u8]) -> u64 {
    let (mut dice, mut world) = (Dice::new(bytes), Dice::world(rig::SECRET));
    while dice.roll(&mut world) {}
    world.finish();
    world.steps
}

fn follow<S: Subject>(bytes: &[u8]) -> u64 {
    S::follow(bytes, None).values().sum()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let steps = match bytes {
        [0xa0..=0xbf, rest @ ..] => follow::<Linking>(rest),
        [0xc0..=0xdf, rest @ ..] => follow::<Devices>(rest),
        [0xe0..=0xff, rest @ ..] => follow::<Moves>(rest),
        _ => take_steps(bytes),
    };
    let before = STEPS.fetch_add(steps, Ordering::Relaxed);
    if (before + steps) / MILLION > before / MILLION {
        eprintln!("a million steps");
    }
});
