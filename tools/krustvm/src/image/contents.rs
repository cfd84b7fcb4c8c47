// SPDX-License-Identifier: GPL-2.0-only
//! Lays an image out, signs it and writes it.

use std::fs::File;
use std::io::{Error, Read, Result, Write};
use std::path::Path;

use ed25519_dalek::{Signer, SigningKey};
use krustvm_format::{
    self as format, DeviceIds, Digest, Layout, Manifest, PAGE, Peers, Platforms, Policy, Sizes,
};
use sha2::{Digest as _, Sha256};

use super::kernel::Kernel;
use super::{measure, signed_message};
use crate::files::{self, at};

/// All that an image holds.
pub struct Contents<'a> {
    pub name: [u8; 64],
    pub version: u32,
    pub policy: Policy,
    pub dma_pool: u64,
    /// Present if the VM is movable.
    pub platforms: Option<Platforms>,
    pub devices: DeviceIds,
    pub peers: Peers,
    pub command_line: [u8; 2048],
    pub shim: &'a [u8],
    pub kernel: &'a Kernel,
    pub initrd: Vec<u8>,
}

impl Contents<'_> {
    /// How many more bytes it could hold.
    pub fn room(&self) -> Result<u64> {
        Ok(Layout::MAX_MEMORY - self.layout()?.scratch.end)
    }

    /// Gives the measurement.
    pub fn sign(&self, key: &SigningKey, output: &Path) -> Result<Digest> {
        let (layout, manifest) = (self.layout()?, self.manifest(key));
        let mut first = [0; PAGE];
        first[..Manifest::SIZE].copy_from_slice(&manifest.to_bytes().map_err(super::explain)?);
        first[format::COMMAND_LINE].copy_from_slice(&self.command_line);
        first[format::DEVICES].copy_from_slice(self.devices.0.map(u32::to_le_bytes).as_flattened());
        first[format::PLATFORMS]
            .copy_from_slice(self.platforms.unwrap_or_default().0.as_flattened());
        self.peers.write_to(&mut first);
        let measurement = measure(&first, self.shim);
        let signature = key.sign(&signed_message(&first, &manifest, &measurement));
        first[format::SIGNATURE..].copy_from_slice(&signature.to_bytes());

        let zeros = |from: u64, to: u64| vec![0; (to - from) as usize];
        let mark = layout.file - format::END_MARK.len() as u64;
        let parts: [&[u8]; 7] = [
            &first,
            self.shim,
            &self.initrd,
            &zeros(layout.initrd.end, layout.kernel.start),
            &self.kernel.bytes,
            &zeros(layout.kernel.end, mark),
            &format::END_MARK,
        ];
        files::replace(output, |file| {
            parts.into_iter().try_for_each(|part| file.write_all(part))
        })?;
        Ok(measurement)
    }

    fn sizes(&self) -> Sizes {
        Sizes {
            shim: self.shim.len() as u64,
            initrd: self.initrd.len() as u64,
            kernel: self.kernel.bytes.len() as u64,
            kernel_memory: self.kernel.memory,
            kernel_offset: self.kernel.offset,
        }
    }

    fn layout(&self) -> Result<Layout> {
        let limit = Layout::MAX_MEMORY >> 20;
        Layout::new(&self.sizes())
            .map_err(|_| Error::other(format!("an image has {limit} MiB at most")))
    }

    fn manifest(&self, key: &SigningKey) -> Manifest {
        let has_peers = self.peers != Peers::default();
        Manifest {
            version: self.version,
            policy: self.policy,
            sizes: self.sizes(),
            dma_pool: self.dma_pool,
            signer: key.verifying_key().to_bytes(),
            initrd_digest: Sha256::digest(&self.initrd).into(),
            kernel_digest: Sha256::digest(&self.kernel.bytes).into(),
            name: self.name,
            is_movable: self.platforms.is_some(),
            takes_devices: has_peers || self.devices != DeviceIds::NONE,
            has_peers,
        }
    }
}

/// A slip of the hand must not cost a key, a kernel or a device node.
pub fn refuse_to_replace_other_files(output: &Path) -> Result<()> {
    let Ok(found) = output.metadata() else {
        return Ok(());
    };
    let mut start = [0; 8];
    let mut read = || File::open(output).and_then(|mut file| file.read_exact(&mut start));
    if found.is_file() && (found.len() == 0 || read().is_ok() && start[4..] == Manifest::MARK) {
        return Ok(());
    }
    Err(at(output)(
        "it exists and is not a signed image, so it is left as it is",
    ))
}
