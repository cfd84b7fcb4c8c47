// SPDX-License-Identifier: GPL-2.0-only
//! Which builds of Rcore an owner trusts.
//!
//! A machine key certifies whichever Rcore the machine has booted, an old one with a known hole
//! too. So the owner names the builds to accept, and those never to accept again.

use std::io::{Error, Result};

use super::Anchor;

#[derive(Default)]
pub struct Rcores {
    /// Whether every Rcore is accepted that is not revoked.
    pub any: bool,
    pub accepted: Vec<[u8; 32]>,
    pub revoked: Vec<[u8; 32]>,
}

impl Rcores {
    /// Takes the values of `--accept-rcore` and of `--revoke-rcore`.
    pub fn parse(
        accepted: impl IntoIterator<Item = impl AsRef<str>>,
        revoked: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        let mut rcores = Self::default();
        for word in accepted {
            match word.as_ref() {
                "any" => rcores.any = true,
                word => rcores.accepted.push(digest("--accept-rcore", word)?),
            }
        }
        for word in revoked {
            let digest = digest("--revoke-rcore", word.as_ref())?;
            rcores.revoked.push(digest);
        }
        Ok(rcores)
    }

    /// Why a report of the Rcore with this digest must fail, if it must.
    pub(super) fn risk(&self, rcore: &[u8; 32], anchor: &Anchor) -> Option<String> {
        let digest = hex::encode(rcore);
        if self.revoked.contains(rcore) {
            return Some(format!(
                "Rcore: the host runs {digest}, which you have revoked; have its operator upgrade \
                 it, or use another host"
            ));
        }
        // A platform key belongs to one Rcore, so whoever gives it has chosen that one.
        let is_chosen = matches!(anchor, Anchor::Platform(_));
        if is_chosen || self.any || self.accepted.contains(rcore) {
            return None;
        }
        Some(format!(
            "Rcore: the host runs one that you have not accepted; if you trust that build, pass \
             --accept-rcore {digest}"
        ))
    }
}

fn digest(option: &str, word: &str) -> Result<[u8; 32]> {
    let bytes = hex::decode(word.trim()).ok();
    let digest = bytes.and_then(|bytes| bytes.try_into().ok());
    digest.ok_or_else(|| {
        Error::other(format!(
            "{option}: {word:?} is not the digest of an Rcore; give the 64 hex digits that \
             `krustvm status --json` has as rcore_digest"
        ))
    })
}
