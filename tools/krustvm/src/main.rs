// SPDX-License-Identifier: GPL-2.0-only
//! The `krustvm` command.

mod attest;
mod check;
mod checks;
mod cli;
mod convert;
mod fields;
mod files;
#[cfg(test)]
mod fixture;
mod guest;
mod image;
mod keys;
mod log;
mod owner;
mod platform;
mod qemu;
mod report;
mod run;
mod selftest;
mod service;
mod ssh;
mod status;
mod tool;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ArgMatches;
use krustvm_format::{DeviceIds, Platforms};

use attest::disks::{Disks, Identity};
use attest::{Anchor, Passed, Rcores, Verdict};
use cli::command;
use image::Image;
use status::Status;

const SYSFS: &str = "/sys/kernel/krustvm";

/// Prints the status and gives the exit code.
fn status(sysfs: &Path, json: bool, out: &mut impl Write) -> io::Result<u8> {
    let status = Status::read(sysfs)?;
    if json {
        writeln!(out, "{:#}", report::json(&status))?;
    } else {
        report::text(&status, out)?;
    }
    Ok(match status {
        Status::Active(_) => 0,
        Status::Inactive { .. } => 1,
    })
}

/// A subcommand's arguments. Clap has checked that those without a default are there if needed.
#[derive(Clone, Copy)]
struct Given<'a>(&'a ArgMatches);

impl<'a> Given<'a> {
    fn maybe_path(self, name: &str) -> Option<&'a Path> {
        self.0.get_one::<PathBuf>(name).map(PathBuf::as_path)
    }

    fn path(self, name: &str) -> &'a Path {
        self.maybe_path(name).unwrap_or(Path::new(""))
    }

    fn maybe_text(self, name: &str) -> Option<&'a str> {
        self.0.get_one::<String>(name).map(String::as_str)
    }

    fn text(self, name: &str) -> &'a str {
        self.maybe_text(name).unwrap_or_default()
    }

    fn number(self, name: &str) -> Option<u32> {
        self.0.get_one(name).copied()
    }

    fn flag(self, name: &str) -> bool {
        self.0.get_flag(name)
    }

    fn challenge(self) -> io::Result<[u8; 64]> {
        attest::challenge(self.text("nonce"), self.maybe_path("guest-key"))
    }

    fn anchor(self) -> io::Result<Anchor> {
        let Some(machines) = self.0.get_many::<PathBuf>("machine-key") else {
            return keys::of_host(self.path("platform-key"), "key").map(Anchor::Platform);
        };
        let machines = machines.map(|given| keys::of_host(given, "machine-key"));
        machines.collect::<io::Result<_>>().map(Anchor::Machines)
    }

    /// Present with `--movable`.
    fn platforms(self) -> io::Result<Option<Platforms>> {
        let keys = self.0.get_many::<PathBuf>("to").unwrap_or_default();
        let read = || image::platforms::read(keys);
        self.flag("movable").then(read).transpose()
    }

    fn devices(self) -> io::Result<DeviceIds> {
        let names = self.0.get_many::<String>("device").unwrap_or_default();
        image::devices::parse(names.map(String::as_str))
            .map_err(|error| io::Error::other(format!("--device: {error}")))
    }

    fn rcores(self) -> io::Result<Rcores> {
        let all = |name| self.0.get_many::<String>(name).unwrap_or_default();
        Rcores::parse(all("accept-rcore"), all("revoke-rcore"))
    }
}

fn selftest(given: Given, out: &mut impl Write) -> io::Result<u8> {
    let parts = selftest::Parts {
        qemu: given.path("qemu"),
        kernel: given.maybe_path("kernel"),
        busybox: given.maybe_path("busybox"),
    };
    selftest::run(Path::new("/"), &parts, given.path("output"), out)
}

/// Returns only an error.
fn start(given: Given) -> io::Result<()> {
    let kind = match given.platforms()? {
        Some(platforms) => run::Kind::Movable(platforms.into()),
        None if given.flag("ordinary") => run::Kind::Ordinary,
        None => run::Kind::Protected(given.devices()?),
    };
    let status = || Status::read(Path::new(SYSFS));
    run::choose(Path::new(run::KIND), status, &kind)?;
    let command = given.0.get_many("command").unwrap_or_default();
    checks::prepare(qemu::CommandLine::parse(command.clone()), status, &kind)?;
    Err(run::exec(command))
}

fn build_image(given: Given) -> io::Result<[u8; 32]> {
    let inputs = image::Inputs {
        kernel: given.path("kernel"),
        initrd: given.maybe_path("initrd"),
        append: given.text("append"),
        debug_console: given.flag("debug-console"),
        name: given.text("name"),
        version: given.number("version").unwrap_or_default(),
        policy: given.maybe_path("policy"),
        platforms: None,
        shim: given.maybe_path("shim"),
        key: given.path("key"),
    };
    image::build(&inputs, given.path("output"))
}

/// Gives nothing if the report fails, and then has said why.
fn check_report(given: Given) -> io::Result<Option<Box<Passed>>> {
    let name: Option<String> = given.0.get_one("name").cloned();
    if name.is_none() && given.maybe_path("image").is_none() {
        return Err(io::Error::other(
            "--signer alone would pass every image that the key has ever signed; add --name",
        ));
    }
    let accepted = attest::Accepted {
        open_dma: given.flag("accept-open-dma") && !given.flag("dma-protected"),
        exposed_secret: given.flag("accept-exposed-secret") && !given.flag("protected-store"),
        debug_console: given.flag("accept-debug-console"),
        any_disk: given.flag("accept-any-disk"),
        movable: given.flag("accept-movable"),
        devices: given.flag("accept-devices"),
    };
    let expected = attest::Expected {
        anchor: given.anchor()?,
        rcores: given.rcores()?,
        challenge: given.challenge()?,
        binds_key: given.maybe_path("guest-key").is_some(),
        image: given.maybe_path("image").map(Image::read).transpose()?,
        signer: given.maybe_path("signer").map(keys::public).transpose()?,
        name,
        min_version: given.number("min-version").unwrap_or_default(),
        disks: given
            .maybe_path("disks")
            .map(Disks::read)
            .transpose()?
            .unwrap_or_default(),
        accepted,
    };
    let path = given.path("file");
    match attest::verify(&files::read_small(path)?, &expected).map_err(files::at(path))? {
        Verdict::Passed(passed) => Ok(Some(passed)),
        Verdict::Failed(reasons) => {
            for reason in reasons {
                writeln!(io::stderr(), "krustvm: wrong {reason}")?;
            }
            Ok(None)
        }
    }
}

fn verify(group: &str, given: Given, out: &mut impl Write) -> io::Result<u8> {
    let json = given.flag("json");
    match check_report(given)? {
        None => Ok(1),
        Some(passed) if group == "log" => log::verify(given.path("log"), &passed.claims, json, out),
        Some(passed) => passed.fields().show(json, out).map(|()| 0),
    }
}

fn enrol(given: Given, out: &mut impl Write) -> io::Result<()> {
    let name = given.text("name");
    let parse = |line: &String| match Identity::parse_line(line) {
        Some((found, identity)) if found == name => Ok(identity),
        _ => Err(io::Error::other(format!(
            "--expect needs {name}= and 64 hex digits, as an earlier `enrol` printed them"
        ))),
    };
    let expected = given.0.get_one("expect").map(parse).transpose()?;
    let (disk, existing) = (given.path("file"), given.flag("existing"));
    let identity = guest::luks::enrol(disk, name, expected, existing, io::stdin())?;
    writeln!(out, "{}", identity.line(name))
}

fn unlock(given: Given) -> io::Result<()> {
    let wanted = guest::luks::Wanted {
        min_version: given.number("min-version"),
        needs_dma: given.flag("dma-protected"),
        identity: None,
    };
    guest::luks::unlock(given.path("file"), given.text("name"), &wanted).map(drop)
}

fn init_platform(given: Given, out: &mut impl Write) -> io::Result<()> {
    let protected = given.flag("protected-store");
    if let Some(overlay) = given.maybe_path("overlay") {
        platform::init_overlay(overlay, protected)?;
        return writeln!(
            out,
            "Have the firmware apply {}, and reboot.",
            overlay.display()
        );
    }
    platform::init_uefi(&Status::read(Path::new(SYSFS))?)?;
    writeln!(out, "Reboot to finish.")
}

/// Gives the exit code.
fn run(matches: &ArgMatches, out: &mut impl Write) -> io::Result<u8> {
    let (group, matches) = matches.subcommand().unwrap_or(("", matches));
    let (action, matches) = matches.subcommand().unwrap_or(("", matches));
    let (given, sysfs) = (Given(matches), Path::new(SYSFS));
    let mut print = |bytes: &[u8]| writeln!(out, "{}", hex::encode(bytes));
    match (group, action) {
        ("attest" | "log", "verify") => return verify(group, given, out),
        ("check", _) => {
            let kernel = given.maybe_path("kernel");
            return check::run(Path::new("/"), kernel, given.flag("json"), out);
        }
        ("run", _) => start(given),
        ("selftest", _) => return selftest(given, out),
        ("ssh", _) => return Ok(owner::commands::ssh(given)),
        ("status", _) => return status(sysfs, given.flag("json"), out),
        ("guest", "enrol") => enrol(given, out),
        ("guest", "report") => out.write_all(&guest::report(given.challenge()?)?),
        ("guest", "sealing-key") => {
            print(&guest::sealing_key(given.number("version"), given.flag("without-dma"))?.0)
        }
        ("guest", "system") => owner::commands::in_the_guest(matches, out),
        ("guest", "unlock") => unlock(given),
        ("image", "build") => print(&build_image(given)?),
        ("image", "convert") => owner::commands::convert(given, out),
        ("image", "upgrade") => owner::commands::upgrade(given, out),
        ("image", "inspect") => Image::read(given.path("file"))?
            .fields()
            .show(given.flag("json"), out),
        ("image", "log") => owner::commands::log(given, out),
        ("key", "new") => print(keys::create(given.path("file"))?.as_bytes()),
        ("key", "public") => print(keys::public(given.path("file"))?.as_bytes()),
        ("log", "show") => {
            let (service, version) = (given.maybe_text("service"), given.number("version"));
            log::show(given.path("log"), service, version, given.flag("json"), out)
        }
        ("platform", "init") => init_platform(given, out),
        ("platform", "key") => writeln!(out, "{}", platform::key(&Status::read(sysfs)?)?),
        ("platform", "machine-key") => {
            writeln!(out, "{}", platform::machine_key(&Status::read(sysfs)?)?)
        }
        ("service", _) => service::run(action, given, out),
        _ => unreachable!("clap requires a known subcommand"),
    }?;
    out.flush().map(|()| 0)
}

fn main() -> ExitCode {
    let result = run(&command().get_matches(), &mut io::stdout());
    ExitCode::from(result.unwrap_or_else(|error| {
        if error.kind() != io::ErrorKind::BrokenPipe {
            eprintln!("krustvm: {error}");
        }
        2
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Sysfs;

    #[test]
    fn exit_code_says_whether_rcore_is_in_control() {
        let sysfs = Sysfs::active();
        assert_eq!(status(sysfs.path(), false, &mut io::sink()).unwrap(), 0);
        sysfs.set("state", "off");
        assert_eq!(status(sysfs.path(), true, &mut io::sink()).unwrap(), 1);
    }

    #[test]
    fn bad_usage_exits_with_2() {
        for words in [
            &["krustvm"][..],
            &["krustvm", "stat"],
            &["krustvm", "status", "-x"],
        ] {
            assert_eq!(
                command()
                    .try_get_matches_from(words)
                    .unwrap_err()
                    .exit_code(),
                2
            );
        }
    }
}
