// SPDX-License-Identifier: GPL-2.0-only
//! What an owner keeps of each converted VM: its keys, and a record of whom and what to trust.
//!
//! They lie in the owner's data folder and not beside the image, so that copying a VM to its host
//! cannot take them along.

pub mod boot;
pub mod commands;
pub mod guest_files;
mod record;

use std::fs::{self, File};
use std::io::{Error, Result, Write};
use std::path::{Path, PathBuf};
use std::{env, path};

use crate::files::{self, at};
pub use record::{Hex, Machine, Record};

const RECORD: &str = "vm.toml";
const LONGEST_NAME: usize = 64;

/// The folder of one VM.
pub struct Vm {
    pub name: String,
    pub folder: PathBuf,
}

/// The folder that has one for each VM.
pub fn home() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_DATA_HOME").filter(|folder| !folder.is_empty());
    let data = chosen
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".local/share")))
        .ok_or_else(|| Error::other("there is no home folder; set XDG_DATA_HOME"))?;
    path::absolute(data.join("krustvm"))
}

/// A name becomes part of paths, of shell text and of XML.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.chars().all(is_plain) && name.len() <= LONGEST_NAME {
        return Ok(());
    }
    Err(Error::other(format!(
        "{name:?} cannot be a VM's name; give up to {LONGEST_NAME} letters, digits, dots and \
         dashes, starting with a letter or a digit"
    )))
}

impl Vm {
    pub fn named(name: &str) -> Result<Self> {
        check_name(name)?;
        Ok(Self {
            name: name.into(),
            folder: home()?.join(name),
        })
    }

    /// The VM of that name, or else the only one. Failing that, `is_meant` picks one of them.
    pub fn find(name: Option<&str>, is_meant: impl Fn(&Self) -> bool) -> Result<Self> {
        let mut all = Self::all()?;
        let names: Vec<&str> = all.iter().map(|vm| vm.name.as_str()).collect();
        let names = names.join(", ");
        if all.is_empty() {
            return Err(at(&home()?)(
                "there is no VM here; make one with `krustvm image convert`",
            ));
        }
        match name {
            Some(name) => all.retain(|vm| vm.name == name),
            None if all.len() > 1 => all.retain(is_meant),
            None => {}
        }
        let [vm] = <[Self; 1]>::try_from(all)
            .map_err(|_| Error::other(format!("give --vm one of these names: {names}")))?;
        Ok(vm)
    }

    fn all() -> Result<Vec<Self>> {
        let home = home()?;
        if !home.exists() {
            return Ok(Vec::new());
        }
        let mut all = Vec::new();
        for entry in fs::read_dir(&home).map_err(at(&home))? {
            let vm = Self::named(&entry?.file_name().to_string_lossy());
            all.extend(vm.ok().filter(|vm| vm.folder.join(RECORD).exists()));
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    pub fn signer_key(&self) -> PathBuf {
        self.folder.join("signer.key")
    }

    /// Logging in needs only this half.
    pub fn signer_public_key(&self) -> PathBuf {
        self.folder.join("signer.pub")
    }

    pub fn disk_key(&self) -> PathBuf {
        self.folder.join("disk.key")
    }

    /// Root's, for ssh.
    pub fn login_key(&self) -> PathBuf {
        self.folder.join("login")
    }

    /// Has the host key that the last report has vouched for.
    pub fn known_hosts(&self) -> PathBuf {
        self.folder.join("known_hosts")
    }

    pub fn record_file(&self) -> PathBuf {
        self.folder.join(RECORD)
    }

    pub fn record(&self) -> Result<Record> {
        Record::read(&self.record_file())
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        let text = record.to_text()?;
        files::replace(&self.record_file(), |file| file.write_all(text.as_bytes()))
    }

    /// Changes the record as it is now, since other logins may have changed it meanwhile.
    pub fn update(&self, change: impl FnOnce(&mut Record)) -> Result<Record> {
        let lock = File::open(&self.folder).map_err(at(&self.folder))?;
        lock.lock()?;
        let before = self.record()?;
        let mut record = before.clone();
        change(&mut record);
        if record != before {
            self.save(&record)?;
        }
        Ok(record)
    }

    /// Where the files for the host go, unless the owner says otherwise.
    pub fn usual_output(&self) -> PathBuf {
        Path::new(&format!("{}-vm", self.name)).into()
    }
}
