// SPDX-License-Identifier: GPL-2.0-only
//! Signed images, and machines that have a secret.

use ed25519_dalek::{Signer, SigningKey};
pub use krustvm::format::{self, Manifest, Policy, calls};
use sha2::{Digest, Sha256};

use super::{Board, Error, FRAME, GUEST_RAM, MIB, PAGE, Rig, Vm, abi};

/// Where a guest has its image, and the host's device tree.
pub const IMAGE: u64 = GUEST_RAM + MIB;
pub const TREE: u64 = GUEST_RAM + 6 * MIB;

pub fn signer(number: u8) -> SigningKey {
    SigningKey::from_bytes(&[number; 32])
}

/// That of version 5 of "guest", by signer 1, with a shim of one page.
pub fn manifest() -> Manifest {
    let mut name = [0; 64];
    name[..5].copy_from_slice(b"guest");
    Manifest {
        version: 5,
        policy: Policy::OPEN,
        sizes: format::Sizes {
            shim: PAGE,
            initrd: 1,
            kernel: 1,
            kernel_memory: PAGE,
            kernel_offset: 0,
        },
        dma_pool: 0,
        signer: signer(1).verifying_key().to_bytes(),
        initrd_digest: [2; 32],
        kernel_digest: [3; 32],
        name,
        is_movable: false,
        takes_devices: false,
        has_peers: false,
    }
}

pub fn measurement(head: &[u8]) -> [u8; 32] {
    let hash = Sha256::new_with_prefix(&head[..format::SIGNATURE]);
    hash.chain_update(&head[format::PAGE..]).finalize().into()
}

/// The first page and the shim, which are all that Rcore reads.
pub fn sign(start: &[u8], key: &SigningKey) -> Vec<u8> {
    let mut head = vec![0; 2 * format::PAGE];
    head[..start.len()].copy_from_slice(start);
    head[format::PAGE..][..4].copy_from_slice(b"shim");
    with_signature(head, key)
}

pub fn with_signature(mut head: Vec<u8>, key: &SigningKey) -> Vec<u8> {
    let signature = key.sign(&format::signed_message(&measurement(&head)));
    head[format::SIGNATURE..format::PAGE].copy_from_slice(&signature.to_bytes());
    head
}

pub fn head(manifest: &Manifest) -> Vec<u8> {
    let key = (0..=255)
        .map(signer)
        .find(|key| *key.verifying_key().as_bytes() == manifest.signer);
    sign(&manifest.to_bytes().unwrap(), &key.unwrap())
}

/// The same, by signer 1 and with a command line.
pub fn head_with_line(manifest: &Manifest, line: &[u8]) -> Vec<u8> {
    let mut head = head(manifest);
    head[format::COMMAND_LINE][..line.len()].copy_from_slice(line);
    with_signature(head, &signer(1))
}

/// That of [`manifest`], for a VM that takes these kinds of device.
pub fn head_with_devices(kinds: &[u64]) -> Vec<u8> {
    let mut head = head(&Manifest {
        takes_devices: !kinds.is_empty(),
        ..manifest()
    });
    for (place, &kind) in head[format::DEVICES].chunks_mut(4).zip(kinds) {
        place.copy_from_slice(&(kind as u32).to_le_bytes());
    }
    with_signature(head, &signer(1))
}

impl Rig {
    /// [`Board::small`] with a seed and a secret, as `change` leaves them.
    pub fn trusting(change: impl FnOnce(&mut abi::Trust)) -> Self {
        let (board, flags) = (Board::small(), abi::TRUST_SEED | abi::TRUST_SECRET);
        let mut info = board.info();
        let (rcore_digest, seed, secret) = ([0xd1; 32], [0x5e; 32], [0x5c; 32]);
        info.trust = abi::Trust {
            flags,
            rcore_digest,
            seed,
            secret,
            ..Default::default()
        };
        change(&mut info.trust);
        Self::boot(&board, &info).unwrap()
    }

    /// Builds a VM that has `head` at [`IMAGE`], in frames that depend on its slot.
    pub fn loaded(&self, slot: u64, head: &[u8]) -> Vm {
        let (vm, frames) = (self.build(slot), FRAME + 16 * MIB + slot * 2 * PAGE);
        for (at, word) in (frames..).step_by(8).zip(head.as_chunks().0) {
            if *word != [0; 8] {
                self.write(at, u64::from_le_bytes(*word)).unwrap();
            }
        }
        self.load(vm, IMAGE, frames, head.len() as u64).unwrap();
        vm
    }

    pub fn verify(&self, vm: Vm) -> Result<(), Error> {
        self.call(abi::CALL_VM_VERIFY, &[vm.0, IMAGE, TREE, 2 * PAGE])
            .map(drop)
    }

    pub fn purge(&self, vm: Vm) -> Vm {
        assert!((0..1000).any(|_| self.call(abi::CALL_VM_PURGE, &[vm.0]).unwrap()[0] == 0));
        vm
    }

    pub fn launch_signed(&self, slot: u64, manifest: &Manifest) -> Vm {
        let vm = self.loaded(slot, &head(manifest));
        self.verify(vm).unwrap();
        self.start(self.purge(vm))
    }
}
