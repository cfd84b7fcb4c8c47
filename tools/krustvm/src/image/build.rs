// SPDX-License-Identifier: GPL-2.0-only
//! `krustvm image build`. The same inputs give the same bytes.

use std::io::{Error, Result};
use std::path::Path;

use krustvm_format::paravisor::split_shim;
use krustvm_format::{DeviceIds, Digest, Layout, PAGE, Peers, Platforms, Policy};

use super::contents::{Contents, refuse_to_replace_other_files};
use super::io_path::{self, IoPath};
use super::kernel::Kernel;
use super::{append, initrd, peers, policy};
use crate::files::{self, at};
use crate::keys;

const BUILT_IN_SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim"));

pub struct Inputs<'a> {
    pub kernel: &'a Path,
    pub initrd: Option<&'a Path>,
    pub append: &'a str,
    pub debug_console: bool,
    pub name: &'a str,
    pub version: u32,
    pub policy: Option<&'a Path>,
    /// Makes the image movable, whatever its policy says.
    pub platforms: Option<Platforms>,
    pub shim: Option<&'a Path>,
    pub key: &'a Path,
}

/// Gives the measurement.
pub fn build(inputs: &Inputs, output: &Path) -> Result<Digest> {
    refuse_to_replace_other_files(output)?;
    let (name, key, shim) = (
        name(inputs.name)?,
        keys::private(inputs.key)?,
        shim(inputs.shim)?,
    );
    let read = |path| policy::read(path, &key.verifying_key());
    let wishes = inputs.policy.map(read).transpose()?.unwrap_or_default();
    let (policy, pool) = (wishes.policy, wishes.dma_pool);
    let platforms = inputs.platforms.or(wishes.platforms);
    let takes_devices = wishes.devices != DeviceIds::NONE;
    let has_services = wishes.services != Peers::default();
    if (takes_devices || has_services) && platforms.is_some() {
        return Err(Error::other(
            "a movable VM cannot have devices or services, since none can move with it; leave out one of the two",
        ));
    }
    let kernel = Kernel::read(inputs.kernel)?;
    let (shim_alone, paravisor) = split_shim(&shim);
    let io_path = io_path::choose(&policy, pool, &kernel, paravisor.is_some())
        .map_err(at(inputs.policy.unwrap_or(inputs.kernel)))?;
    if takes_devices && kernel.is_linux() && !kernel.has_driver() && io_path != IoPath::Paravisor {
        return Err(at(inputs.policy.unwrap_or(inputs.kernel))(
            "under it this kernel gets no paravisor, without which the host would play its \
             devices; allow \"grant\" and 8M of max_granted, and leave out dma_pool",
        ));
    }
    if has_services {
        peers::check_client(inputs.name, &kernel, io_path).map_err(Error::other)?;
    }
    // A shim starts a paravisor if it carries one.
    let (shim, dma_pool) = match io_path {
        IoPath::Direct { dma_pool } => (shim_alone, dma_pool),
        IoPath::Paravisor => (&shim[..], 0),
    };
    let has_paravisor = io_path == IoPath::Paravisor;
    let line = append::command_line(inputs.append, &kernel, inputs.debug_console, has_paravisor)?;
    let mut contents = Contents {
        name,
        version: inputs.version,
        policy,
        dma_pool,
        platforms,
        devices: wishes.devices,
        peers: wishes.services,
        command_line: command_line(&line)?,
        shim,
        kernel: &kernel,
        initrd: Vec::new(),
    };
    if let Some(path) = inputs.initrd {
        contents.initrd = initrd::read(path, contents.room()?, &kernel, &key)?;
    }
    contents.sign(&key, output)
}

/// Fails as [`build`] would for this kernel and this command line, or for want of a shim.
pub fn check_parts(kernel: Kernel, append: &str) -> Result<()> {
    let carries_paravisor = split_shim(&shim(None)?).1.is_some();
    let io_path = io_path::choose(&Policy::OPEN, None, &kernel, carries_paravisor);
    let has_paravisor = io_path.map_err(Error::other)? == IoPath::Paravisor;
    let line = append::command_line(append, &kernel, false, has_paravisor)?;
    command_line(&line).map(drop)
}

fn padded<const N: usize>(text: &str, room: usize, what: &str) -> Result<[u8; N]> {
    if text.len() > room {
        return Err(Error::other(format!(
            "{what} has {} bytes; the limit is {room}",
            text.len()
        )));
    }
    let mut bytes = [0; N];
    bytes[..text.len()].copy_from_slice(text.as_bytes());
    Ok(bytes)
}

fn command_line(text: &str) -> Result<[u8; 2048]> {
    padded(text, 2047, "the command line")
}

fn name(text: &str) -> Result<[u8; 64]> {
    if !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Err(Error::other(
            "--name must be printable ASCII, since keys depend on its bytes",
        ));
    }
    if text.is_empty() || text != text.trim() {
        return Err(Error::other(format!(
            "--name {text:?} is empty, or has a space at an end that nobody would see; \
             give a name such as \"notes\""
        )));
    }
    padded(text, 64, "--name")
}

pub fn shim(path: Option<&Path>) -> Result<Vec<u8>> {
    let shim = path.map_or(Ok(BUILT_IN_SHIM.to_vec()), files::read_small)?;
    let fits = shim.len() as u64 <= Layout::MAX_SHIM && shim.len().is_multiple_of(PAGE);
    match path {
        _ if fits && !shim.is_empty() => Ok(shim),
        Some(path) => Err(at(path)("it is not a shim, which is 1 to 64 whole pages")),
        None => Err(Error::other(
            "this krustvm was built without a shim; pass --shim the file from `make shim`",
        )),
    }
}
