// SPDX-License-Identifier: GPL-2.0-only
//! The cipher against its published vector, and the format against a host that has the key.
//!
//! Whoever launches an unsigned guest can name a key of their own. They can then read its state, and
//! make one up, which must harm nobody else.

use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};
use ed25519_dalek::VerifyingKey;
use hkdf::Hkdf;
use krustvm::cipher::Key;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sha2::Sha256;

use super::*;

/// Where a vCPU's piece has its `PSTATE`.
const PSTATE_WORD: usize = 38;
/// The associated data of each piece.
const FORMAT: [u8; 8] = 2u64.to_le_bytes();

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn words(bytes: &[u8]) -> Words {
    bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u64::from_le_bytes)
        .collect()
}

/// From appendix A.3.1 of draft-irtf-cfrg-xchacha-03.
#[test]
fn cipher_gives_the_published_vector() {
    let key = Key(std::array::from_fn(|index| 0x80 + index as u8));
    let nonce = std::array::from_fn(|index| 0x40 + index as u8);
    let public = [
        0x50, 0x51, 0x52, 0x53, 0xc0, 0xc1, 0xc2, 0xc3, 0xc4, 0xc5, 0xc6, 0xc7,
    ];
    let plain = b"Ladies and Gentlemen of the class of '99: If I could offer you only one tip for \
                  the future, sunscreen would be it.";
    let mut text = *plain;
    let tag = key.encrypt(&nonce, &public, &mut text);
    let hex = |bytes: &[u8]| {
        bytes
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    assert_eq!(hex(&tag), "c0875924c1c7987947deafd8780acf49");
    assert_eq!(
        hex(&text),
        "bd6d179d3e83d43b9576579493c0e939572a1700252bfaccbed2902c21396cbb731c7f1b0b4aa6440bf3a82f4e\
         da7e39ae64c6708c54c216cb96b72e1213b4522f8c9ba40db5d945b11b69b982c1bb9e3f3fac2bc369488f76b2\
         383565d3fff921f9664c97637da9768812f615c68b13b52e"
    );
    assert_eq!(
        key.decrypt(&nonce, &[], &mut text, &tag),
        Err(Error::BadTag)
    );
    key.decrypt(&nonce, &public, &mut text, &tag).unwrap();
    assert_eq!(&text, plain);
}

/// A saved state, and its key as docs/reference/formats.md derives that with the libraries alone.
struct Opened {
    rig: Rig,
    saved: Saved,
    cipher: XChaCha20Poly1305,
}

impl Opened {
    fn new() -> Self {
        let (rig, own) = (Rig::machine(1), signer(9));
        let receiver = own.verifying_key().to_bytes();
        let vm = rig.movable(0, &[receiver]);
        rig.quietly(vm.vcpu(0), &SECRET_REGISTERS);
        let saved = rig.save(vm, THIS_MACHINE);

        let wrap = bytes(&rig.wrap(vm, 0).unwrap());
        let sender = VerifyingKey::try_from(&wrap[..32]).unwrap();
        assert_eq!(sender.to_bytes(), rig.platform_key());
        let shared = sender.to_montgomery().mul_clamped(own.to_scalar_bytes());
        let mut channel = [0; 32];
        let info = [&b"wrap\0"[..], sender.as_bytes(), &receiver].concat();
        let root = Hkdf::<Sha256>::new(Some(b"KrustVM move"), shared.as_bytes());
        root.expand(&info, &mut channel).unwrap();

        let charter = &bytes(&saved.pieces[0])[32..792];
        let mut key: [u8; 32] = wrap[56..88].try_into().unwrap();
        let (nonce, tag) = (
            wrap[32..56].try_into().unwrap(),
            wrap[88..].try_into().unwrap(),
        );
        XChaCha20Poly1305::new(&channel.into())
            .decrypt_inout_detached(nonce, charter, key.as_mut_slice().into(), tag)
            .unwrap();
        let cipher = XChaCha20Poly1305::new(&key.into());
        Self { rig, saved, cipher }
    }

    /// Decrypts what has the `entry` of label and tag, and lies at `place`.
    fn decrypt(&self, entry: &[u64], place: u64, public: &[u8], secret: &[u64]) -> Words {
        let (nonce, tag) = (bytes(&[entry[0], entry[1], place]), bytes(&entry[2..4]));
        let (nonce, tag) = (nonce[..].try_into().unwrap(), tag[..].try_into().unwrap());
        let mut text = bytes(secret);
        let buffer = text.as_mut_slice().into();
        self.cipher
            .decrypt_inout_detached(nonce, public, buffer, tag)
            .unwrap();
        words(&text)
    }

    fn piece(&self, number: usize) -> Words {
        let (body, tag) = self.saved.pieces[number].split_at(510);
        let entry = [&self.saved.pieces[0][2..4], tag].concat();
        self.decrypt(&entry, number as u64, &FORMAT, body)
    }

    /// The state, with one word of one piece replaced.
    fn forged(&self, number: usize, index: usize, word: u64) -> Saved {
        let mut body = self.piece(number);
        body[index] = word;
        let mut saved = self.saved.clone();
        let nonce = bytes(&[saved.pieces[0][2], saved.pieces[0][3], number as u64]);
        let mut text = bytes(&body);
        let (nonce, buffer) = (nonce[..].try_into().unwrap(), text.as_mut_slice().into());
        let tag = self
            .cipher
            .encrypt_inout_detached(nonce, &FORMAT, buffer)
            .unwrap();
        saved.pieces[number] = [words(&text), words(&tag)].concat();
        saved
    }
}

#[test]
fn owner_of_a_named_key_reads_registers_and_memory_by_the_documented_format() {
    let opened = Opened::new();
    assert_eq!(opened.piece(2)[6..37], [SECRET; 31]);

    let mut entry = opened.piece(1)[57..61].to_vec();
    let tags = tag_page_of(DATA).unwrap();
    for (page, next) in [(TOP_TAG_PAGE, (tags - TAGS) / PAGE), (tags, 0), (DATA, 0)] {
        let contents = opened.decrypt(&entry, page, &[], &opened.saved.pages[&page]);
        entry = contents[4 * next as usize..][..4].to_vec();
    }
    assert_eq!(entry, [SECRET, 0, 0, 0]);
}

#[test]
fn made_up_state_does_not_enter_el2() {
    let opened = Opened::new();
    let resume = |pstate| {
        opened
            .rig
            .resume_saved(1, &opened.forged(2, PSTATE_WORD, pstate))
    };
    assert_eq!(resume(0x3c9), Err(Error::BadTag));
    let vm = resume(0x3c4).unwrap();
    assert_eq!(
        opened.rig.quietly(vm.vcpu(0), &[]).registers.pstate.bits(),
        0x3c4
    );
}

#[test]
fn made_up_state_runs_or_is_refused_and_harms_nothing() {
    let opened = Opened::new();
    let rig = &opened.rig;
    let before = rig.pool_free();
    let odd = [0, 1, 2, 3, PAGE, MMIO, GUEST_RAM, TAGS, 1 << 40, !0];
    let word = prop_oneof![prop::sample::select(odd.to_vec()), any::<u64>()];
    // Between those lie only registers.
    let index = prop_oneof![0..100usize, 420..470usize];
    let config = Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let script = [Op::Access(Access::load(MMIO)), Op::Hvc(0)];
    TestRunner::new(config)
        .run(&(1..4usize, index, word), |(number, index, word)| {
            if let Ok(vm) = rig.resume_saved(1, &opened.forged(number, index, word)) {
                let _ = rig.restore(vm, DATA);
                for id in 0..2 {
                    rig.enter(vm.vcpu(id), done(1), &script).unwrap();
                }
                rig.destroy(vm);
            }
            assert_eq!(rig.pool_free(), before);
            Ok(())
        })
        .unwrap();
    rig.audit();
}
