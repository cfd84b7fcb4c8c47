// SPDX-License-Identifier: GPL-2.0-only
//! Two machines take the same steps, and their VMs send different words over their links. The host
//! must see no difference.

use crate::effort::*;
use crate::oracle::{Dice, Linking, Subject};
use crate::rig::*;
use crate::search::view::View;

/// Gives the number of steps, unless the host could tell the machines apart. `also` follows each.
fn look_alike(seed: u64, also: impl Fn(&Linking)) -> Option<u64> {
    let bytes = seeded_bytes(seed, 1 << 10);
    let start = |secret| (Dice::new(&bytes), Linking::with_secret(secret));
    let next_view = |(dice, linking): &mut (Dice, Linking)| {
        View::of_step(linking, Linking::rig, |linking| {
            let goes_on = linking.roll(dice);
            also(linking);
            goes_on
        })
    };
    let (mut both, mut steps) = ([SECRET, !SECRET].map(start), 0);
    loop {
        match both.each_mut().map(next_view) {
            [None, None] => return Some(steps),
            [one, other] if one != other => return None,
            _ => steps += 1,
        }
    }
}

#[test]
fn host_sees_the_same_whatever_passes_over_the_links() {
    let steps = |seed| look_alike(seed, |_| {}).unwrap_or_else(|| panic!("seed {seed}"));
    let total: u64 = (0..effort(2, 200)).map(steps).sum();
    println!("figure: {total} steps of linked VMs");
}

#[test]
fn host_sees_a_difference_once_a_client_grants_it_a_links_page() {
    let show_each_page = |linking: &Linking| {
        for (client, page) in linking.spec.reaches(0).into_values() {
            let (rig, vcpu) = (&linking.rig, linking.vms[client as usize].vcpu(0));
            rig.quietly(vcpu, &hvc(&[abi::GRANT_MEM, page, PAGE]));
        }
    };
    assert!((0..6).any(|seed| look_alike(seed, show_each_page).is_none()));
}
