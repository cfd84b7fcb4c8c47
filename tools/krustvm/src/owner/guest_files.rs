// SPDX-License-Identifier: GPL-2.0-only
//! The files that KrustVM adds to a converted system. Each upgrade puts them there again.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{Cursor, Error, Result};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use cpio::NewcBuilder;

use crate::files::{self, at};

const BUILT_IN_COMMAND: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest-command"));
const PROGRAM: u32 = 0o755;
const TEXT: u32 = 0o644;
const REGULAR: u32 = 0o100_000;

pub const MAKE_BOOT_FILES: &str = "usr/local/share/krustvm/make-boot-files";

macro_rules! embedded {
    ($($place:expr, $mode:ident, $source:literal;)+) => {
        &[$(($place, $mode, include_bytes!(concat!("../../", $source)))),+]
    };
}

const EMBEDDED: &[(&str, u32, &[u8])] = embedded! {
    "etc/kernel/postinst.d/zz-krustvm", PROGRAM, "system/remind";
    "etc/modprobe.d/krustvm.conf", TEXT, "system/modprobe.conf";
    "etc/sysctl.d/zz-krustvm.conf", TEXT, "system/sysctl.conf";
    "etc/systemd/system/krustvm-grow.service", TEXT, "system/krustvm-grow.service";
    "etc/systemd/system/krustvm-network.service", TEXT, "system/krustvm-network.service";
    "etc/systemd/system/krustvm-power.service", TEXT, "system/krustvm-power.service";
    "usr/local/share/krustvm/find-network", PROGRAM, "system/find-network";
    "usr/local/share/krustvm/grow", PROGRAM, "system/grow";
    MAKE_BOOT_FILES, PROGRAM, "system/make-boot-files";
    "usr/local/share/krustvm/start-cpus", PROGRAM, "system/start-cpus";
    "usr/local/share/krustvm/initramfs/initramfs.conf", TEXT, "initramfs/initramfs.conf";
    "usr/local/share/krustvm/initramfs/hooks/krustvm", PROGRAM, "initramfs/hooks/krustvm";
    "usr/local/share/krustvm/initramfs/scripts/krustvm", TEXT, "initramfs/scripts/krustvm";
};

struct File {
    place: &'static str,
    mode: u32,
    content: Vec<u8>,
}

pub struct GuestFiles(Vec<File>);

impl GuestFiles {
    /// `command` is a static arm64 `krustvm`, in place of the one that this program carries.
    pub fn new(command: Option<&Path>) -> Result<Self> {
        let mut files = Self(Vec::new());
        files.add("usr/local/bin/krustvm", PROGRAM, guest_command(command)?);
        for &(place, mode, content) in EMBEDDED {
            files.add(place, mode, content.to_vec());
        }
        Ok(files)
    }

    pub fn add_text(&mut self, place: &'static str, text: String) {
        self.add(place, TEXT, text.into());
    }

    fn add(&mut self, place: &'static str, mode: u32, content: Vec<u8>) {
        self.0.push(File {
            place,
            mode,
            content,
        });
    }

    /// Gives the folders and the files their modes whatever the umask is.
    pub fn write_below(&self, root: &Path) -> Result<()> {
        for file in &self.0 {
            let path = root.join(file.place);
            let folders: Vec<&Path> = path.ancestors().skip(1).collect();
            DirBuilder::new()
                .recursive(true)
                .mode(PROGRAM)
                .create(folders[0])?;
            for folder in folders.iter().filter(|folder| folder.starts_with(root)) {
                fs::set_permissions(folder, Permissions::from_mode(PROGRAM))?;
            }
            fs::write(&path, &file.content).map_err(at(&path))?;
            fs::set_permissions(&path, Permissions::from_mode(file.mode))?;
        }
        Ok(())
    }

    pub fn to_cpio(&self) -> Result<Vec<u8>> {
        let entries = self.0.iter().map(|file| {
            let header = NewcBuilder::new(file.place).mode(REGULAR | file.mode);
            (header, Cursor::new(&file.content))
        });
        cpio::write_cpio(entries, Vec::new())
    }
}

fn guest_command(given: Option<&Path>) -> Result<Vec<u8>> {
    let runs_in_a_guest = cfg!(all(target_arch = "aarch64", target_feature = "crt-static"));
    let path = match given {
        Some(path) => path,
        None if runs_in_a_guest => Path::new("/proc/self/exe"),
        None if !BUILT_IN_COMMAND.is_empty() => return Ok(BUILT_IN_COMMAND.to_vec()),
        None => {
            return Err(Error::other(
                "this krustvm does not carry its arm64 build for the guest; use the one from \
                 `make command`, or pass that build with --guest-command",
            ));
        }
    };
    let program = files::read(path, 64 << 20)?;
    if !files::is_static_arm64(&program) {
        return Err(at(path)(
            "it is not a static arm64 program; `make command` builds one",
        ));
    }
    Ok(program)
}
