// SPDX-License-Identifier: GPL-2.0-only
//! `krustvm platform`: the secret that the boot firmware passes, and the keys that follow from it.

use std::fs::{self, OpenOptions};
use std::io::{Error, Result, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};

use crate::files::{self, at};
use crate::keys;
use crate::status::{Rcore, Secret, Status};

const EFIVARS: &str = "/sys/firmware/efi/efivars";
const REQUEST: &str = "KrustVMNewSecret-5d3c1a8e-47b2-4f69-9c21-4b7275737456";
/// Non-volatile, and open to both boot and runtime services.
const ATTRIBUTES: u32 = 0b111;

fn new_secret(protected_store: bool) -> Result<Vec<u8>> {
    Ok([&keys::random()?[..], &[protected_store.into()]].concat())
}

/// Writes an overlay that adds a new secret to `/chosen`.
pub fn init_overlay(path: &Path, protected_store: bool) -> Result<()> {
    let mut overlay = DeviceTreeNode::new_unchecked("__overlay__");
    let secret = DeviceTreeProperty::new_unchecked("krustvm,secret", new_secret(protected_store)?);
    overlay.add_property(secret);
    let mut fragment = DeviceTreeNode::new_unchecked("fragment@0");
    fragment.add_property(DeviceTreeProperty::new_unchecked("target-path", "/chosen"));
    fragment.add_child(overlay);
    let mut tree = DeviceTree::new();
    tree.root.add_child(fragment);
    files::create_secret(path, &tree.to_dtb())
}

/// Leaves a request for the kernel's EFI stub, which hides the secret at the next boot.
pub fn init_uefi(status: &Status) -> Result<()> {
    if matches!(status, Status::Active(rcore) if rcore.secret != Secret::None) {
        return Err(Error::other(
            "this machine has a secret already, and it is never overwritten",
        ));
    }
    if fs::read_dir(EFIVARS).map_or(true, |mut entries| entries.next().is_none()) {
        return Err(at(Path::new(EFIVARS))(
            "no variables; boot through UEFI, and mount efivarfs",
        ));
    }
    let (path, secret) = (Path::new(EFIVARS).join(REQUEST), new_secret(false)?);
    // A write that failed leaves an empty file, which only a reboot removes.
    if path.metadata().is_ok_and(|found| found.len() != 0) {
        return Err(Error::other(
            "a new secret is waiting already; reboot to finish",
        ));
    }
    // efivarfs takes a variable in one write, and has no fsync.
    let file = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(&path);
    let variable = [&ATTRIBUTES.to_le_bytes()[..], &secret].concat();
    file.and_then(|mut file| file.write_all(&variable))
        .map_err(|error| {
            at(&path)(format!(
                "{error}; some firmware needs a boot with kvm-arm.mode=nvhe for this"
            ))
        })
}

pub fn key(status: &Status) -> Result<&str> {
    Ok(&with_keys(status)?.platform_key)
}

pub fn machine_key(status: &Status) -> Result<&str> {
    Ok(&with_keys(status)?.machine_key)
}

/// Says why, if this machine has no keys.
fn with_keys(status: &Status) -> Result<&Rcore> {
    match status {
        Status::Inactive { reason, .. } => Err(Error::other(format!("Rcore is off: {reason}"))),
        Status::Active(rcore) if rcore.unsigned_only => Err(Error::other(
            "this kernel was built without CONFIG_KRUSTVM_ATTESTATION",
        )),
        Status::Active(rcore) if rcore.secret == Secret::None => Err(Error::other(
            "the firmware passed no secret; see `krustvm platform init`",
        )),
        Status::Active(rcore) => Ok(rcore),
    }
}
