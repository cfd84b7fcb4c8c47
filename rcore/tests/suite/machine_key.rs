// SPDX-License-Identifier: GPL-2.0-only
//! The machine key: it outlives an upgrade, certifies each Rcore, and is kept by none.
//!
//! The model has no boot stack, so `tests/signed/test_machine_key.py` searches a real one.

use std::collections::BTreeSet;

use coset::cbor::{Value, cbor};
use coset::{CoseSign1, Label, TaggedCborSerializable};
use ed25519_dalek::{SigningKey, VerifyingKey};
use hkdf::Hkdf;
use sha2::digest::common::hazmat::SerializableState;
use sha2::{Digest as _, Sha256};

use crate::attestation::{public_key, report, verified_claims};
use crate::rig::*;

const SECRET: [u8; 32] = *b"the platform secret of this test";
const MACHINE_SALT: &[u8] = b"KrustVM machine";
const SEALING_SALT: &[u8] = b"KrustVM";
const OLD: [u8; 32] = [0xd1; 32];
const NEW: [u8; 32] = [0xd2; 32];

fn booted(rcore: [u8; 32]) -> Rig {
    Rig::trusting(|trust| (trust.secret, trust.rcore_digest) = (SECRET, rcore))
}

fn machine_key(rig: &Rig) -> VerifyingKey {
    public_key(rig, abi::CALL_MACHINE_KEY).unwrap()
}

fn platform_key(rig: &Rig) -> VerifyingKey {
    public_key(rig, abi::CALL_PLATFORM_KEY).unwrap()
}

fn derived(salt: &[u8], info: &[&[u8]]) -> SigningKey {
    let mut seed = [0; 32];
    let root = Hkdf::<Sha256>::new(Some(salt), &SECRET);
    root.expand_multi_info(info, &mut seed).unwrap();
    SigningKey::from_bytes(&seed)
}

/// A root as HMAC keeps it: the states of its inner and its outer hash.
fn hmac_states(salt: &[u8]) -> [Vec<u8>; 2] {
    let (root, _) = Hkdf::<Sha256>::extract(Some(salt), &SECRET);
    [0x36, 0x5c].map(|pad| {
        let mut block = [pad; 64];
        block.iter_mut().zip(root).for_each(|(to, key)| *to ^= key);
        Sha256::new_with_prefix(block).serialize()[..32].to_vec()
    })
}

#[test]
fn keys_are_the_documented_derivations() {
    let rig = booted(OLD);
    let machine = derived(MACHINE_SALT, &[b"machine\0"]);
    let platform = derived(MACHINE_SALT, &[b"attestation\0", &OLD]);
    assert_eq!(machine_key(&rig), machine.verifying_key());
    assert_eq!(platform_key(&rig), platform.verifying_key());
}

#[test]
fn machine_key_follows_the_secret_and_nothing_else() {
    let key = |change: fn(&mut abi::Trust)| machine_key(&Rig::trusting(change));
    let usual = key(|_| ());
    assert_eq!(usual, key(|trust| trust.rcore_digest = NEW));
    assert_eq!(usual, key(|trust| trust.seed[0] ^= 1));
    assert_eq!(usual, key(|trust| trust.flags |= abi::TRUST_DMA_CLOSED));
    assert_ne!(usual, key(|trust| trust.secret[31] ^= 1));
}

#[test]
fn one_machine_key_certifies_each_rcores_own_key_and_digest() {
    let machine = machine_key(&booted(OLD));
    let stranger = machine_key(&Rig::trusting(|_| ()));
    for rcore in [OLD, NEW] {
        let rig = booted(rcore);
        let report = report(&rig, rig.launch_signed(0, &manifest()));
        let [(label, Value::Bytes(certificate))] = &report.protected.header.rest[..] else {
            panic!("the header has no certificate");
        };
        assert_eq!(*label, Label::Text("certificate".into()));
        let certificate = CoseSign1::from_tagged_slice(certificate).unwrap();

        let id = Sha256::digest(platform_key(&rig)).to_vec();
        assert_eq!(report.protected.header.key_id, id);
        assert_eq!(
            certificate.protected.header.key_id,
            Sha256::digest(machine)[..]
        );

        let key = Value::Bytes(platform_key(&rig).to_bytes().into());
        let expected = cbor!({
            8 => { 1 => { 1 => 1, 2 => Value::Bytes(id), 3 => -8, -1 => 6, -2 => key } },
            "rcore" => Value::Bytes(rcore.into()),
        });
        assert_eq!(verified_claims(&certificate, &machine), expected.ok());
        assert_eq!(verified_claims(&certificate, &stranger), None);
    }
}

#[test]
fn signatures_outlive_a_guest_that_overwrites_the_unprotected_header() {
    let rig = booted(OLD);
    let mut report = report(&rig, rig.launch_signed(0, &manifest()));
    let header = report.protected.header.clone();
    assert!(report.unprotected.is_empty());

    // What `krustvm guest report` does, with this library, in images that are signed already.
    report.unprotected.rest = vec![(Label::Text("disks".into()), "data=00\n".into())];
    let sent = CoseSign1::from_tagged_slice(&report.to_tagged_vec().unwrap()).unwrap();
    assert_eq!(sent.protected.header, header);
    assert!(verified_claims(&sent, &platform_key(&rig)).is_some());
}

#[test]
fn nothing_that_rcore_keeps_gives_the_machine_key_or_another_rcores_key() {
    let rig = booted(OLD);
    let area = rig.machine.copy_area(rig.board.config.area.clone());
    let area: Vec<u8> = area.into_iter().flat_map(u64::to_le_bytes).collect();
    let pieces: BTreeSet<&[u8]> = area.windows(8).filter(|piece| *piece != [0; 8]).collect();
    let holds = |secret: &[u8]| secret.chunks(8).any(|piece| pieces.contains(piece));

    // Whoever breaks into this Rcore does find its own key and the sealing root.
    let next = platform_key(&booted(NEW));
    assert!(hmac_states(SEALING_SALT).iter().all(|state| holds(state)));
    let from_sealing_root = |info: &[&[u8]]| derived(SEALING_SALT, info).verifying_key();
    assert_ne!(from_sealing_root(&[b"attestation\0", &NEW]), next);
    assert!(holds(
        derived(MACHINE_SALT, &[b"attestation\0", &OLD]).as_bytes()
    ));

    let machine = derived(MACHINE_SALT, &[b"machine\0"]);
    let (root, _) = Hkdf::<Sha256>::extract(Some(MACHINE_SALT), &SECRET);
    let [inner, outer] = hmac_states(MACHINE_SALT);
    let scalar = machine.to_scalar_bytes();
    for secret in [
        &SECRET[..],
        &root,
        &inner,
        &outer,
        machine.as_bytes(),
        &scalar,
    ] {
        assert!(!holds(secret), "{secret:x?}");
    }
    assert_ne!(from_sealing_root(&[b"machine\0"]), machine_key(&rig));
}
