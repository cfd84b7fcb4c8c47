// SPDX-License-Identifier: GPL-2.0-only
//! The log's entries, their chain, and its head in a report.

use coset::cbor::Value;
use krustvm::format::log::{Entry, EntryBytes, event};
use sha2::{Digest, Sha256};

use crate::attestation::claim;
use crate::rig::*;

const PLACE: u64 = RAM + 3 * MIB;

/// The first entry from `number` on, after its number.
fn read(rig: &Rig, number: u64) -> Option<(u64, EntryBytes)> {
    let [found, ..] = rig.call(abi::CALL_LOG_READ, &[number, PLACE]).ok()?;
    let word = |at| rig.read(at).unwrap().to_le_bytes();
    let bytes: Vec<u8> = span(PLACE, abi::LOG_ENTRY_BYTES)
        .step_by(8)
        .flat_map(word)
        .collect();
    Some((found, bytes.try_into().unwrap()))
}

/// Checks the chain too.
pub fn entries(rig: &Rig) -> Vec<Entry> {
    let (mut all, mut head) = (Vec::new(), [0; 32]);
    while let Some((number, bytes)) = read(rig, all.len() as u64) {
        let entry = Entry::parse(&bytes);
        assert_eq!(
            (number, entry.number, entry.previous),
            (all.len() as u64, number, head)
        );
        head = Sha256::digest(bytes).into();
        all.push(entry);
    }
    all
}

fn events(rig: &Rig) -> Vec<(u32, u64, u64)> {
    entries(rig)
        .iter()
        .map(|entry| (entry.event, entry.vm, entry.detail))
        .collect()
}

#[test]
fn launches_links_and_ends_are_logged_with_their_images() {
    let rig = Rig::seeded(&Board::small());
    let (client, service) = rig.linked_pair();
    rig.destroy(service);
    rig.destroy(rig.build(3));
    rig.destroy(rig.ordinary(3));
    let unsigned = rig.launch(2);
    let expected = [
        (event::LAUNCH, client.0, 0),
        (event::LAUNCH, service.0, 0),
        (event::LINK, client.0, service.0),
        (event::END, service.0, 0),
        (event::LAUNCH, unsigned.0, 0),
    ];
    assert_eq!(events(&rig), expected);

    let [.., link, _, launch] = entries(&rig)[..] else {
        unreachable!()
    };
    assert_eq!(
        (format::until_nul(&link.name), link.version),
        (&b"web"[..], 5)
    );
    assert_eq!(link.signer, signer(1).verifying_key().to_bytes());
    assert_eq!(link.measurement, measurement(&head_of(WEB)));
    assert_eq!((launch.signer, launch.measurement), ([0; 32], [0; 32]));
}

#[test]
fn assignment_is_logged_with_the_devices_kind() {
    let rig = Board::pci().boot();
    rig.enumerate();
    let vm = rig.launch_owner(0);
    rig.assign(vm, OURS);
    assert_eq!(
        events(&rig),
        [(event::LAUNCH, vm.0, 0), (event::ASSIGN, vm.0, KIND)]
    );
}

#[test]
fn move_is_logged_on_both_machines() {
    let (first, second) = (Rig::machine(1), Rig::machine(1));
    let vm = first.movable(0, &[]);
    let copy = second
        .resume_saved(0, &first.save(vm, THIS_MACHINE))
        .unwrap();
    assert_eq!(
        events(&first),
        [(event::LAUNCH, vm.0, 0), (event::SAVE, vm.0, 0)]
    );
    assert_eq!(events(&second), [(event::RESUME, copy.0, 0)]);
}

#[test]
fn report_has_the_count_and_the_digest_of_the_last_entry() {
    let rig = Rig::trusting(|_| ());
    rig.destroy(rig.launch(1));
    let vm = rig.launch_signed(0, &manifest());
    let head = Sha256::digest(entries(&rig)[2].to_bytes());
    assert_eq!(
        claim(&rig, vm, "log"),
        Value::Array(vec![3.into(), head.to_vec().into()])
    );
}

#[test]
fn host_that_falls_behind_loses_the_oldest_entries() {
    let rig = Rig::new();
    (0..65).for_each(|_| rig.destroy(rig.launch(0)));
    assert_eq!(
        [0, 2, 3, 129, 130].map(|n| Some(read(&rig, n)?.0)),
        [Some(2), Some(2), Some(3), Some(129), None]
    );
}

#[test]
fn entry_is_written_only_to_a_frame_of_the_hosts() {
    let rig = Rig::new();
    let vm = rig.victim();
    for frame in [FRAME, rig.board.config.area.start, PLACE + 8, 0] {
        assert!(
            rig.call(abi::CALL_LOG_READ, &[0, frame]).is_err(),
            "{frame:#x}"
        );
    }
    assert_eq!(rig.guest_read(vm.vcpu(0), DATA), Ok(SECRET));
}
