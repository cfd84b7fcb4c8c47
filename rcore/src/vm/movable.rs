// SPDX-License-Identifier: GPL-2.0-only
//! What a VM has only if it is movable, beside its memory's part.

use crate::Error;
use crate::memory::eviction::Label;
use crate::trust::attestation::agreement::Agreement;
use crate::trust::attestation::charter::Charter;
use crate::trust::attestation::verification::Verifier;
use crate::trust::attestation::{Head, Identity};

/// A movable VM's own state.
pub struct Movable {
    /// What it is, and where it may go.
    pub charter: Charter,
    /// The key agreement that the host is leading, if any.
    pub agreement: Option<Agreement>,
    /// Checks the signature in a charter that it is to be resumed with.
    pub verifier: Verifier,
    /// The state that is being saved or resumed, if any.
    pub transfer: Option<Transfer>,
    /// How often it has been resumed.
    pub resumes: u64,
}

/// A saved state of which some pieces have been written, or read.
#[derive(Clone, Copy)]
pub struct Transfer {
    /// Names the state. Every piece has this in its nonce, so pieces of two states do not mix.
    pub state: Label,
    /// The format that its first piece gives.
    pub format: u64,
    /// Each piece is written only once, since it could differ the second time.
    pub next_piece: u64,
    /// While it is being saved, the root entry of the memory that goes with it.
    pub root: Option<[u64; 4]>,
}

impl Movable {
    /// For a VM that is being built.
    pub fn new(charter: Charter) -> Self {
        Self {
            charter,
            agreement: None,
            verifier: Verifier::default(),
            transfer: None,
            resumes: 0,
        }
    }

    /// How often it has been resumed.
    pub fn resumes(&self) -> u64 {
        self.resumes
    }

    /// Lets a signed image say where the VM may go. This fails unless it may move at all.
    pub fn take_terms(&mut self, head: &Head, identity: Identity) -> Result<(), Error> {
        self.charter.take_terms(head, identity)
    }
}
