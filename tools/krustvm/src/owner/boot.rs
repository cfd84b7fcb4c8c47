// SPDX-License-Identifier: GPL-2.0-only
//! Signs a converted system's kernel and initrd, with the command line that closes it to its host.

use std::io::Result;
use std::path::Path;

use super::{Record, Vm};
use crate::files::{self, at};
use crate::image;

/// The file for QEMU's `-kernel`, in the folder that goes to the host.
pub const IMAGE: &str = "signed.img";

const SETTINGS: [&str; 12] = [
    "console=ttyAMA0 krustvm.sealed_console",
    "quiet",
    // No failure in the initrd opens a shell, and a guest that has crashed starts again.
    "panic=10",
    // A tmpfs would take a part of the initrd if the host gave too little RAM, and boot on.
    "rootfstype=ramfs",
    // The initrd starts the others: see system/start-cpus.
    "maxcpus=1",
    "noresume",
    "nohibernate",
    // Each of these would have the system look for something on the host's devices.
    "systemd.getty_auto=no",
    "systemd.gpt_auto=no",
    "systemd.import_credentials=no",
    "systemd.ssh_auto=no",
    "cloud-init=disabled",
];

pub fn command_line(vm: &Vm, record: &Record) -> Result<String> {
    let public = vm.login_key().with_extension("pub");
    let text = files::text(&files::read_small(&public)?).unwrap_or_default();
    let owner = text.split(' ').nth(1);
    let owner = owner.ok_or_else(|| at(&public)("it is not an ssh public key"))?;
    Ok(format!(
        "{} krustvm.root={} krustvm.owner={} {}",
        SETTINGS.join(" "),
        hex::encode(record.root.0),
        owner.trim(),
        record.append
    ))
}

/// Signs the files `kernel` and `initrd` in `parts` as the record's version.
pub fn sign(vm: &Vm, record: &Record, parts: &Path, output: &Path) -> Result<()> {
    let line = command_line(vm, record)?;
    let inputs = image::Inputs {
        kernel: &parts.join("kernel"),
        initrd: Some(&parts.join("initrd")),
        append: line.trim_end(),
        debug_console: false,
        name: &vm.name,
        version: record.version,
        policy: None,
        shim: None,
        key: &vm.signer_key(),
    };
    image::build(&inputs, output).map(drop)
}
