// SPDX-License-Identifier: GPL-2.0-only
//! Two machines take the same steps. Their guests have different secrets in memory and in
//! registers, and different random numbers. The host must see no difference.

use crate::effort::*;
use crate::oracle::{Dice, World};
use crate::rig::*;
use crate::search::view::View;

/// Gives what the host has seen of the next step, unless that is the last. With it comes what the
/// host has loaded and fetched from the frames that changed hands or rights.
fn next_view(dice: &mut Dice, world: &mut World) -> Option<(View, Vec<u64>)> {
    let view = View::of_step(world, |world| &world.rig, |world| dice.roll(world))?;
    Some((view, std::mem::take(&mut world.found_by_host)))
}

/// Gives the number of steps, unless the host could tell the machines apart.
fn look_alike(seed: u64, careful: bool) -> Option<u64> {
    let bytes = seeded_bytes(seed, 1 << 15);
    let mut both = [SECRET, !SECRET].map(|secret| (Dice::new(&bytes), Dice::world(secret)));
    both.iter_mut()
        .for_each(|(_, world)| world.careful = careful);
    loop {
        match both.each_mut().map(|(dice, world)| next_view(dice, world)) {
            [None, None] => return Some(both[0].1.steps),
            [one, other] if one != other => return None,
            _ => {}
        }
    }
}

#[test]
fn host_sees_the_same_whatever_the_secrets() {
    let steps = |seed| look_alike(seed, true).unwrap_or_else(|| panic!("seed {seed}"));
    let total: u64 = (0..effort(3, 500)).map(steps).sum();
    println!("figure: {total} steps");
}

#[test]
fn host_sees_a_difference_once_a_guest_grants_its_secret() {
    assert!((0..6).any(|seed| look_alike(seed, false).is_none()));
}
