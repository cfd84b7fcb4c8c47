// SPDX-License-Identifier: GPL-2.0-only
//! What a user's started service keeps on the host: its record, its console and its monitor.
//!
//! QEMU has the locked record as its stdin. So the lock says whether it runs, however it has ended.

use std::env;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{Error, ErrorKind, Read, Result, Seek, SeekFrom};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::at;
use crate::image::peers;
use crate::tool::printable;

#[derive(Deserialize, Serialize)]
pub struct Record {
    pub name: String,
    pub version: u32,
    pub device: String,
    pub clients: Vec<String>,
    /// The unit of systemd's that has started it.
    pub unit: Option<String>,
}

pub struct Folder(PathBuf);

/// A user's runtime folder goes when they log out, and their services stay.
fn parent() -> Result<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return Ok("/run/krustvm/services".into());
    }
    let home = env::home_dir().ok_or_else(|| Error::other("HOME is not set"))?;
    Ok(home.join(".local/state/krustvm/services"))
}

impl Folder {
    pub fn of(name: &str) -> Result<Self> {
        peers::service_name(name).map_err(Error::other)?;
        Ok(Self(parent()?.join(name)))
    }

    pub fn all() -> Result<Vec<Self>> {
        let parent = parent()?;
        let entries = match fs::read_dir(&parent) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(at(&parent))?,
        };
        let mut paths = entries
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<Vec<_>>>()?;
        paths.sort();
        Ok(paths.into_iter().map(Self).collect())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Starts afresh with `record`. Gives that, locked, and the console, unless the service runs.
    pub fn claim(&self, record: &Record) -> Result<Option<(File, File)>> {
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0);
        made.map_err(at(&self.0))?;
        let open = |name| {
            OpenOptions::new()
                .create(true)
                .append(true)
                .open(self.0.join(name))
        };
        let lock = open("record").map_err(at(&self.0))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            other => other?,
        }
        let console = open("console")?;
        console.set_len(0)?;
        lock.set_len(0)?;
        serde_json::to_writer(&lock, record)?;
        Ok(Some((lock, console)))
    }

    pub fn is_running(&self) -> Result<bool> {
        let file = match File::open(self.0.join("record")) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            file => file.map_err(at(&self.0))?,
        };
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => Ok(true),
            other => Ok(other.map(|()| false)?),
        }
    }

    /// There is none while another command makes or removes the folder.
    pub fn record(&self) -> Option<Record> {
        serde_json::from_slice(&fs::read(self.0.join("record")).ok()?).ok()
    }

    /// The whole lines that the service and QEMU have written, from the byte `start` on.
    pub fn console(&self, start: u64) -> Result<String> {
        let (mut file, mut bytes) = (File::open(self.0.join("console"))?, Vec::new());
        file.seek(SeekFrom::Start(start))?;
        file.read_to_end(&mut bytes)?;
        bytes.truncate(memchr::memrchr(b'\n', &bytes).unwrap_or(0));
        Ok(printable(&bytes))
    }

    pub fn console_bytes(&self) -> Result<u64> {
        Ok(self.0.join("console").metadata()?.len())
    }

    pub fn remove(self) -> Result<()> {
        fs::remove_dir_all(&self.0).map_err(at(&self.0))
    }
}
