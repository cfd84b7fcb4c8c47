// SPDX-License-Identifier: GPL-2.0-only
//! `krustvm guest`: what a signed guest asks of Rcore.

mod header;
pub mod luks;
mod mappings;
pub mod power_button;
pub mod system;
mod transport;

use std::io::{Error, Result};

use crate::attest::disks::Statement;
use transport::{Service, ask};

const OWN_VERSION: u32 = 1;
const WITHOUT_DMA: u32 = 2;

/// Which of an image's sealing keys.
#[derive(Clone, Copy, PartialEq)]
pub struct Level {
    pub version: u32,
    pub dma_protected: bool,
}

/// Gives a report that answers `challenge`, and names the disks that are open.
pub fn report(challenge: [u8; 64]) -> Result<Vec<u8>> {
    let statement = Statement {
        challenge,
        disks: mappings::open_disks()?,
    };
    statement.attach_to(ask(Service::Report, &statement.data())?)
}

/// Gives the key and its level, which is this VM's own where nothing lower is asked for.
pub fn sealing_key(version: Option<u32>, without_dma: bool) -> Result<([u8; 32], Level)> {
    let flags = u32::from(version.is_none()) * OWN_VERSION + u32::from(without_dma) * WITHOUT_DMA;
    let request = [version.unwrap_or(0), flags].map(u32::to_le_bytes);
    let reply = ask(Service::SealingKey, request.as_flattened())?;
    match reply
        .split_first_chunk()
        .map(|(key, rest)| (key, rest.as_chunks().0))
    {
        Some((key, &[version, dma])) => Ok((
            *key,
            Level {
                version: u32::from_le_bytes(version),
                dma_protected: dma != [0; 4],
            },
        )),
        _ => Err(Error::other(
            "the reply with the sealing key has the wrong size",
        )),
    }
}
