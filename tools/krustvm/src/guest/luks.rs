// SPDX-License-Identifier: GPL-2.0-only
//! A LUKS2 disk that opens with the sealing key.
//!
//! The host can rewrite the disk's header, and cryptsetup would follow one that names a null
//! cipher. So a copy in the guest's RAM is checked, and only that copy is ever used.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{Error, Read, Result, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};

use serde_json::{Value, json};

use super::header::{self, AUTHENTICATED, ENCRYPTED, HEADER_BYTES, Protection};
use super::mappings::{self, Mapping};
use super::{Level, sealing_key};
use crate::attest::disks::Identity;
use crate::files::{self, at};

/// The owner's key is in slot 0.
const SEALED_SLOT: &str = "1";
/// Both keys are random, so stretching them would add nothing.
const NO_STRETCHING: [&str; 2] = ["--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000"];
const SHORTEST_KEY: usize = 32;

/// A private folder in RAM, for the header's copy and the keys.
struct Workspace(PathBuf);

impl Drop for Workspace {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Workspace {
    /// Copies the disk's header.
    fn new(disk: &Path) -> Result<Self> {
        let folder = PathBuf::from(format!("/run/krustvm-{}", process::id()));
        DirBuilder::new()
            .mode(0o700)
            .create(&folder)
            .map_err(at(&folder))?;
        let space = Self(folder);
        space.copy_header(disk).map(|()| space)
    }

    fn copy_header(&self, disk: &Path) -> Result<()> {
        let mut header = vec![0; HEADER_BYTES as usize];
        File::open(disk)
            .and_then(|mut file| file.read_exact(&mut header))
            .map_err(at(disk))?;
        fs::write(self.0.join("header"), header)
    }

    fn is_blank(&self) -> Result<bool> {
        let header = fs::read(self.0.join("header"))?;
        Ok(header.iter().all(|&byte| byte == 0))
    }

    fn cryptsetup<T: AsRef<OsStr>>(&self, arguments: &[T]) -> Result<Vec<u8>> {
        let mut command = Command::new("cryptsetup");
        command
            .args(["--batch-mode", "--disable-external-tokens"])
            .args(arguments);
        let done = command.current_dir(&self.0).stdin(Stdio::null()).output();
        let done = done.map_err(at(Path::new("cryptsetup")))?;
        let reason = || Error::other(String::from_utf8_lossy(&done.stderr).trim().to_owned());
        if done.status.success() {
            Ok(done.stdout)
        } else {
            Err(reason())
        }
    }

    /// Makes a header that opens with the key in the folder's file `owner`.
    fn format(&self, disk: &Path, protection: &Protection, more: &[&str]) -> Result<()> {
        let mut words = vec!["luksFormat".to_owned(), "--key-file=owner".into()];
        words.extend(protection.format_options());
        words.extend(NO_STRETCHING.iter().chain(more).map(|&word| word.into()));
        words.push(std::path::absolute(disk)?.to_string_lossy().into_owned());
        self.cryptsetup(&words).map(drop)
    }

    fn metadata(&self) -> Result<Value> {
        let dumped = self.cryptsetup(&["luksDump", "--dump-json-metadata", "header"]);
        let dumped = dumped.map_err(|_| Error::other("it is not a disk that `enrol` has made"))?;
        let metadata = serde_json::from_slice(&dumped)?;
        header::check(&metadata).then_some(metadata).ok_or_else(|| {
            Error::other("its header has been tampered with, or `enrol` did not make it")
        })
    }

    /// Fails unless the key in the folder's `key_file` opens the header.
    fn identity(&self, key_file: &str) -> Result<Identity> {
        let dump = ["luksDump", "--dump-volume-key", "--volume-key-file=volume"];
        let key = format!("--key-file={key_file}");
        self.cryptsetup(&[&dump[..], &[&key, "header"]].concat())?;
        let volume_key = fs::read(self.0.join("volume"))?;
        // cryptsetup writes only to a new file.
        fs::remove_file(self.0.join("volume"))?;
        Ok(Identity::of_volume_key(&volume_key))
    }

    /// Opens the disk with the key in the folder's file `sealed`.
    fn open(&self, disk: &Path, name: &str, expected: Option<Identity>) -> Result<()> {
        let identity = self.identity("sealed")?;
        if expected.is_some_and(|expected| expected != identity) {
            return Err(Error::other("it is another disk"));
        }
        let options = [
            "open",
            "--type=luks2",
            "--header=header",
            "--key-file=sealed",
            "--",
        ];
        let (disk, options) = (std::path::absolute(disk)?, options.map(OsStr::new));
        self.cryptsetup(&[&options[..], &[disk.as_ref(), name.as_ref()]].concat())?;
        mappings::record(name, identity)
    }
}

pub fn read_key(from: impl Read) -> Result<Vec<u8>> {
    let key = files::read_limited(from, 1 << 20)?;
    if key.len() < SHORTEST_KEY {
        return Err(Error::other(format!(
            "stdin must give a key of {SHORTEST_KEY} or more bytes"
        )));
    }
    Ok(key)
}

/// Formats a blank disk for authenticated encryption. No sector is valid until it is written.
pub fn format_authenticated(disk: &Path, owners_key: impl Read) -> Result<Identity> {
    let owners_key = read_key(owners_key)?;
    let space = Workspace::new(disk)?;
    if !space.is_blank()? {
        return Err(at(disk)("it is not blank, so it is left as it is"));
    }
    fs::write(space.0.join("owner"), owners_key)?;
    space.format(disk, &AUTHENTICATED, &["--integrity-no-wipe"])?;
    space.copy_header(disk)?;
    space.metadata()?;
    space.identity("owner")
}

/// Makes the disk open with this VM's sealing key, and opens it. A blank disk is formatted,
/// unless it should be an `existing` one.
///
/// Nothing is written unless the disk is the `expected` one, and the one that is open as `name`.
pub fn enrol(
    disk: &Path,
    name: &str,
    expected: Option<Identity>,
    existing: bool,
    owners_key: impl Read,
) -> Result<Identity> {
    let owners_key = read_key(owners_key)?;
    let (sealed, level) = sealing_key(None, false)?;
    let space = Workspace::new(disk)?;
    let token = json!({
        "type": "krustvm", "keyslots": [SEALED_SLOT],
        "version": level.version, "dma_protected": level.dma_protected,
    });
    fs::write(space.0.join("owner"), &owners_key)?;
    fs::write(space.0.join("sealed"), sealed)?;
    fs::write(space.0.join("token"), token.to_string())?;

    let rewrite = || {
        let blank = space.is_blank()?;
        if blank && (existing || expected.is_some()) {
            return Err(Error::other(
                "it is blank; have the host attach the disk that you expect",
            ));
        }
        // After an upgrade, the earlier version's key may have opened it already.
        let mapping = Mapping::find(name)?;
        if blank && mapping.is_some() {
            return Err(other_disk_is_open(name));
        }
        if blank {
            space.format(disk, &ENCRYPTED, &["--header=header"])?;
        }
        let metadata = space.metadata()?;
        let identity = space.identity("owner")?;
        if expected.is_some_and(|expected| expected != identity) {
            return Err(Error::other(format!(
                "it is another disk, {}; have the host attach the one that you expect",
                identity.line(name)
            )));
        }
        if let Some(mapping) = &mapping
            && mapping.identity()? != Some(identity)
        {
            return Err(other_disk_is_open(name));
        }
        if !metadata["keyslots"][SEALED_SLOT].is_null() {
            space.cryptsetup(&["luksKillSlot", "--key-file=owner", "header", SEALED_SLOT])?;
        }
        let add = [
            "luksAddKey",
            "--key-file=owner",
            "--key-slot",
            SEALED_SLOT,
            "header",
            "sealed",
        ];
        space.cryptsetup(&[&add[..], &NO_STRETCHING].concat())?;
        let import = [
            "token",
            "import",
            "--token-id=0",
            "--token-replace",
            "--json-file=token",
        ];
        space.cryptsetup(&[&import[..], &["header"]].concat())?;
        space.metadata()?;

        let mut file = OpenOptions::new().write(true).open(disk)?;
        file.write_all(&fs::read(space.0.join("header"))?)?;
        file.sync_all()?;
        if mapping.is_none() {
            space.open(disk, name, expected)?;
        }
        Ok(identity)
    };
    rewrite().map_err(at(disk))
}

fn other_disk_is_open(name: &str) -> Error {
    Error::other(format!(
        "/dev/mapper/{name} is open already, and is not known to be this disk; \
         close it with `cryptsetup close {name}`, or restart the guest with the right disk"
    ))
}

/// Which disks `unlock` opens.
pub struct Wanted {
    /// By default, only a disk that this version has enrolled.
    pub min_version: Option<u32>,
    pub needs_dma: bool,
    pub identity: Option<Identity>,
}

/// Opens the disk as `/dev/mapper/name`, and says with which of the sealing keys.
pub fn unlock(disk: &Path, name: &str, wanted: &Wanted) -> Result<Level> {
    let space = Workspace::new(disk)?;
    let open = || {
        let token = &space.metadata()?["tokens"]["0"];
        let level = || {
            let version = token["version"].as_u64()?.try_into().ok()?;
            Some(Level {
                version,
                dma_protected: token["dma_protected"].as_bool()?,
            })
        };
        let level = level().ok_or_else(|| Error::other("no sealing key has been enrolled"))?;
        // A host that has learnt an earlier version's key could offer a disk of its own making.
        let own = sealing_key(None, false)?.1.version;
        if level.version < own.min(wanted.min_version.unwrap_or(own)) {
            let version = level.version;
            return Err(Error::other(format!(
                "the earlier version {version} has enrolled it"
            )));
        }
        if wanted.needs_dma && !level.dma_protected {
            return Err(Error::other(
                "it was enrolled on a machine whose DMA was not protected",
            ));
        }
        let (key, _) = sealing_key(Some(level.version), !level.dma_protected)?;
        fs::write(space.0.join("sealed"), key)?;
        space.open(disk, name, wanted.identity).map_err(|error| {
            Error::other(format!(
                "it does not open with this image on this machine: {error}"
            ))
        })?;
        Ok(level)
    };
    open().map_err(at(disk))
}
