// SPDX-License-Identifier: GPL-2.0-only
//! Signed images: building one, and reading one back with every check that a launch makes.

mod append;
mod build;
mod capture;
mod compression;
pub mod contents;
pub mod devices;
mod initrd;
mod io_path;
mod kernel;
mod length;
pub mod log;
pub mod peers;
pub mod platforms;
pub mod policy;
mod seal;
pub mod size;

use std::io::{Error, Result};
use std::path::Path;

use ed25519_dalek::{Signature, VerifyingKey};
use krustvm_format::paravisor::split_shim;
use krustvm_format::shim::Refusal;
use krustvm_format::{
    self as format, DeviceIds, Digest, Layout, Manifest, PAGE, Peer, Peers, Platforms, Terms,
    command_line,
};
use serde_json::json;
use sha2::{Digest as _, Sha256};

use crate::fields::Fields;
use crate::files::{self, at};
pub use build::{Inputs, build, check_parts, shim};
pub use kernel::Kernel;

pub struct Image {
    pub manifest: Manifest,
    pub measurement: Digest,
    platforms: Platforms,
    pub devices: DeviceIds,
    pub peers: Peers,
    command_line: Vec<u8>,
    has_paravisor: bool,
    has_sealed_console: bool,
    shows_log: bool,
    shim_digest: Digest,
    memory: u64,
}

fn measure(first: &[u8; PAGE], shim: &[u8]) -> Digest {
    Sha256::new_with_prefix(&first[..format::SIGNATURE])
        .chain_update(shim)
        .finalize()
        .into()
}

fn signed_message(first: &[u8; PAGE], manifest: &Manifest, measurement: &Digest) -> Vec<u8> {
    if !manifest.is_movable {
        return format::signed_message(measurement).into();
    }
    let line = format::until_nul(&first[format::COMMAND_LINE]);
    let terms = Terms {
        measurement,
        name: &manifest.name,
        version: manifest.version,
        policy: manifest.policy,
        has_debug_console: command_line::has_debug_console(line),
        platforms: &Platforms::of_image(first),
    };
    terms.signed_message().into()
}

fn explain(error: format::Error) -> Error {
    Error::other(match error {
        format::Error::Magic => "it is not a signed image".into(),
        format::Error::Format(number) => format!("it has format {number}; use a newer krustvm"),
        format::Error::Size => "its manifest has a size that is out of range".into(),
        format::Error::Inconsistent => "its header or manifest is damaged".into(),
    })
}

impl Image {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read(path, Layout::MAX_MEMORY)?).map_err(at(path))
    }

    fn parse(file: &[u8]) -> Result<Self> {
        let head = file
            .first_chunk()
            .ok_or_else(|| explain(format::Error::Magic))?;
        let (manifest, layout) = Manifest::parse(head).map_err(explain)?;
        let (Some(first), true) = (file.first_chunk(), file.len() as u64 == layout.file) else {
            return Err(Error::other(format!(
                "it has {} of {} bytes",
                file.len(),
                layout.file
            )));
        };
        let (shim, payload) = file[PAGE..].split_at(manifest.sizes.shim as usize);
        let measurement = measure(first, shim);
        let verify = || {
            let signature = Signature::from_slice(&first[format::SIGNATURE..])?;
            let message = signed_message(first, &manifest, &measurement);
            VerifyingKey::from_bytes(&manifest.signer)?.verify_strict(&message, &signature)
        };
        verify().map_err(|_| Error::other("its signature does not match"))?;
        let hash = |bytes: &[u8]| Sha256::digest(bytes).into();
        format::check_payload(payload, (&manifest, &layout), hash).map_err(|refusal| {
            Error::other(match refusal {
                Refusal::Kernel => "its kernel has been changed",
                Refusal::Initrd => "its initrd has been changed",
                _ => "its padding has been changed",
            })
        })?;
        let command_line = format::until_nul(&first[format::COMMAND_LINE]).to_vec();
        let (shim_digest, memory) = (hash(shim), layout.scratch.end);
        let kernel = &file[layout.kernel.start as usize..layout.kernel.end as usize];
        let has_paravisor = split_shim(shim).1.is_some();
        let has_sealed_console = has_paravisor && seal::holds(&command_line);
        let shows_log = append::shows_log(&command_line, kernel, has_sealed_console);
        Ok(Self {
            manifest,
            measurement,
            platforms: Platforms::of_image(first),
            devices: DeviceIds::of_image(first),
            peers: Peers::of_image(first),
            command_line,
            has_paravisor,
            has_sealed_console,
            shows_log,
            shim_digest,
            memory,
        })
    }

    pub fn has_debug_console(&self) -> bool {
        self.shows_log
    }

    pub fn fields(&self) -> Fields {
        let Self { manifest, .. } = self;
        let mut fields = vec![
            ("measurement", json!(hex::encode(self.measurement))),
            ("signer", json!(hex::encode(manifest.signer))),
            ("name", json!(String::from_utf8_lossy(manifest.name()))),
            ("version", json!(manifest.version)),
        ];
        fields.extend(policy::fields(&manifest.policy));
        fields.extend([
            ("movable", json!(manifest.is_movable)),
            (
                "platforms",
                self.platforms.iter().map(hex::encode).collect(),
            ),
            ("devices", devices::json(&self.devices)),
            ("services", peers::json(&self.peers, Peer::SERVICE)),
            ("clients", peers::json(&self.peers, Peer::CLIENT)),
            ("paravisor", json!(self.has_paravisor)),
            ("dma_pool", json!(manifest.dma_pool)),
            (
                "command_line",
                json!(String::from_utf8_lossy(&self.command_line)),
            ),
            ("debug_console", json!(self.has_debug_console())),
            ("sealed_console", json!(self.has_sealed_console)),
            ("kernel_sha256", json!(hex::encode(manifest.kernel_digest))),
            ("initrd_sha256", json!(hex::encode(manifest.initrd_digest))),
            ("shim_sha256", json!(hex::encode(self.shim_digest))),
            ("memory_bytes", json!(self.memory)),
        ]);
        Fields(fields)
    }
}
