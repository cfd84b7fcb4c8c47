// SPDX-License-Identifier: GPL-2.0-only
//! `krustvm image upgrade`: signs the next version of a converted guest, with its newest kernel.

use std::fs;
use std::io::{Error, Result, Seek, Write};
use std::path::Path;
use std::time::Duration;

use super::Target;
use super::connection::Connection;
use super::guest::Guest;
use crate::files::at;
use crate::keys;
use crate::owner::boot;
use crate::owner::guest_files::{GuestFiles, MAKE_BOOT_FILES};
use crate::tool::{Limits, printable, say};

const WORK: Limits = Limits {
    bytes: 256 << 20,
    time: Duration::from_secs(60 * 60),
};

/// Each file is whole before it takes its place, since every login needs the command among them.
const INSTALL: &str = r#"set -e
folder=$(mktemp -d -p /usr/local)
trap 'rm -r "$folder"' EXIT
cd "$folder"
cpio --extract --make-directories --quiet
sync
find . -type f | while read -r file; do
    mkdir -p "/${file%/*}"
    mv "$file" "/$file"
done"#;

pub struct Upgrade<'a> {
    pub output: Option<&'a Path>,
    pub kernel_release: Option<&'a str>,
    pub append: Option<&'a str>,
    pub guest_command: Option<&'a Path>,
}

pub fn upgrade(target: &Target, upgrade: &Upgrade, out: &mut impl Write) -> Result<()> {
    let (arguments, route, vm) = target.resolve()?;
    if !arguments.command.is_empty() {
        return Err(Error::other("give nothing after the host"));
    }
    let files = GuestFiles::new(upgrade.guest_command)?;
    keys::private(&vm.signer_key())?;
    let guest = Guest::reach(vm, &route, &target.choices)?;
    guest.require_running()?;
    let vm = &guest.vm;

    say("Making the initrd in the guest");
    let parts = tempfile::tempdir()?;
    install(&guest.connection, &files)?;
    let release = fetch(&guest.connection, upgrade.kernel_release, parts.path())?;

    let output = match upgrade.output {
        Some(output) => output.into(),
        None => {
            let folder = vm.usual_output();
            fs::create_dir_all(&folder).map_err(at(&folder))?;
            folder.join(boot::IMAGE)
        }
    };
    let mut next = vm.record()?;
    next.version += 1;
    next.append = upgrade.append.map_or(next.append, String::from);
    boot::sign(vm, &next, parts.path(), &output)?;
    vm.update(|record| (record.version, record.append) = (next.version, next.append))?;
    writeln!(
        out,
        "{} is version {}, with Linux {release}. Put it in the old one's place on the host, shut \
         the guest down, and have it started again.",
        output.display(),
        next.version
    )
}

fn install(connection: &Connection, files: &GuestFiles) -> Result<()> {
    let mut archive = tempfile::tempfile()?;
    archive.write_all(&files.to_cpio()?)?;
    archive.rewind()?;
    connection.ask(INSTALL, Some(archive), WORK).map(drop)
}

/// Writes `kernel` and `initrd` to `parts`, and gives the kernel's release.
fn fetch(connection: &Connection, release: Option<&str>, parts: &Path) -> Result<String> {
    let ask = |words: &[&str]| {
        let script = shlex::try_join(words.iter().copied()).map_err(Error::other)?;
        connection.ask(&script, None, WORK)
    };
    let line = |bytes: Vec<u8>| printable(String::from_utf8_lossy(&bytes).trim());
    let folder = line(ask(&["mktemp", "-d", "-p", "/var/tmp"])?);
    let fetch = || {
        let program = format!("/{MAKE_BOOT_FILES}");
        let release = ask(&[&program, &folder, release.unwrap_or_default()])?;
        for name in ["kernel", "initrd"] {
            fs::write(
                parts.join(name),
                ask(&["cat", &format!("{folder}/{name}")])?,
            )?;
        }
        Ok(line(release))
    };
    let fetched = fetch();
    let _ = ask(&["rm", "-r", &folder]);
    fetched
}
