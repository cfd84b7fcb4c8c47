// SPDX-License-Identifier: GPL-2.0-only
//! The arm64 Image header and the manifest, which start the first page.

use crate::{Digest, Error, Layout, PAGE, Sizes};
use crate::{Policy, calls};

/// What the signer says of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Manifest {
    /// A later one can derive an earlier one's sealing key.
    pub version: u32,
    pub policy: Policy,
    pub sizes: Sizes,
    /// The bytes of the restricted DMA pool, for a kernel without KrustVM's driver.
    pub dma_pool: u64,
    /// An Ed25519 public key.
    pub signer: [u8; 32],
    pub initrd_digest: Digest,
    pub kernel_digest: Digest,
    /// Printable ASCII, padded with NULs.
    pub name: [u8; 64],
    /// Whether its VM may be swapped, saved and migrated.
    pub is_movable: bool,
    /// Whether its VM may own PCI devices, which a movable one cannot.
    pub takes_devices: bool,
    /// Whether it names peers. Such an image has a list of devices too, which may be empty.
    pub has_peers: bool,
}

const FORMAT: u32 = 1;
/// An Rcore that cannot move a VM refuses this one as too new.
const MOVABLE_FORMAT: u32 = 2;
/// So does one that cannot give a VM a device.
const DEVICES_FORMAT: u32 = 3;
/// And one that cannot link VMs.
const PEERS_FORMAT: u32 = 4;
const HEADER: usize = 64;
/// `b` to the shim, on the second page.
const BRANCH: u32 = 0x1400_0000 | (PAGE as u32 / 4);
/// Little-endian, with 4 KiB pages, and anywhere in RAM.
const IMAGE_FLAGS: u64 = 0b1010;

/// Takes fields off the front of some bytes.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let (field, rest) = self.0.split_first_chunk().unwrap_or((&[0; N], &[]));
        self.0 = rest;
        *field
    }

    pub fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.bytes())
    }

    pub fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.bytes())
    }
}

impl Manifest {
    /// The size of the header and the manifest together.
    pub const SIZE: usize = 304;
    /// The header's second instruction, which never runs. The host knows an image by this or by
    /// [`Self::MAGIC`], so that no single flaw makes it pass for an unsigned kernel.
    pub const MARK: [u8; 4] = *b"KVMs";
    /// The manifest's first bytes.
    pub const MAGIC: [u8; 8] = *b"KrustIMG";

    /// Checks untrusted bytes. It does not check their signature.
    pub fn parse(bytes: &[u8; Self::SIZE]) -> Result<(Self, Layout), Error> {
        let mut from = Reader(bytes);
        let (_, magic, format) = (from.bytes::<HEADER>(), from.bytes(), from.u32());
        if magic != Self::MAGIC {
            return Err(Error::Magic);
        }
        if !(FORMAT..=PEERS_FORMAT).contains(&format) {
            return Err(Error::Format(format));
        }
        let manifest = Self {
            version: from.u32(),
            policy: Policy {
                calls: from.u32(),
                max_vcpus: from.u32(),
                max_granted: from.u64(),
            },
            sizes: Sizes {
                shim: from.u64(),
                initrd: from.u64(),
                kernel: from.u64(),
                kernel_memory: from.u64(),
                kernel_offset: from.u64(),
            },
            dma_pool: from.u64(),
            signer: from.bytes(),
            initrd_digest: from.bytes(),
            kernel_digest: from.bytes(),
            name: from.bytes(),
            is_movable: format == MOVABLE_FORMAT,
            takes_devices: format >= DEVICES_FORMAT,
            has_peers: format == PEERS_FORMAT,
        };
        if manifest.to_bytes()? != *bytes {
            return Err(Error::Inconsistent);
        }
        Ok((manifest, Layout::new(&manifest.sizes)?))
    }

    /// The name without its padding.
    pub fn name(&self) -> &[u8] {
        crate::until_nul(&self.name)
    }

    /// The only bytes that parse as this manifest.
    pub fn to_bytes(&self) -> Result<[u8; Self::SIZE], Error> {
        let Self { policy, sizes, .. } = self;
        let layout = Layout::new(sizes)?;
        let mut padding = self
            .name
            .iter()
            .skip_while(|byte| matches!(byte, b' '..=b'~'));
        let pool_fits =
            self.dma_pool.is_multiple_of(PAGE as u64) && self.dma_pool <= policy.max_granted;
        if padding.any(|&byte| byte != 0) || policy.calls & !calls::ALL != 0 || !pool_fits {
            return Err(Error::Inconsistent);
        }
        let format = match (self.is_movable, self.takes_devices, self.has_peers) {
            (false, false, false) => FORMAT,
            (true, false, false) => MOVABLE_FORMAT,
            (false, true, false) => DEVICES_FORMAT,
            (false, true, true) => PEERS_FORMAT,
            _ => return Err(Error::Inconsistent),
        };
        Ok(crate::joined(&[
            &BRANCH.to_le_bytes(),
            &Self::MARK,
            &layout.text_offset.to_le_bytes(),
            &layout.scratch.end.to_le_bytes(),
            &IMAGE_FLAGS.to_le_bytes(),
            &[0; 24],
            b"ARM\x64",
            &[0; 4],
            &Self::MAGIC,
            &format.to_le_bytes(),
            &self.version.to_le_bytes(),
            &policy.calls.to_le_bytes(),
            &policy.max_vcpus.to_le_bytes(),
            &policy.max_granted.to_le_bytes(),
            &sizes.shim.to_le_bytes(),
            &sizes.initrd.to_le_bytes(),
            &sizes.kernel.to_le_bytes(),
            &sizes.kernel_memory.to_le_bytes(),
            &sizes.kernel_offset.to_le_bytes(),
            &self.dma_pool.to_le_bytes(),
            &self.signer,
            &self.initrd_digest,
            &self.kernel_digest,
            &self.name,
        ]))
    }
}
