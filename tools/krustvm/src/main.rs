// SPDX-License-Identifier: GPL-2.0-only
//! The `krustvm` command.

#[cfg(test)]
mod fixture;
mod report;
mod selftest;
mod status;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use status::Status;

const SYSFS: &str = "/sys/kernel/krustvm";

fn command() -> Command {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print JSON");
    let status = Command::new("status")
        .about("Show whether Rcore is in control, what it protects, and its VMs")
        .after_help("Exits with 0 if Rcore is in control, 1 if it is not, and 2 on an error.")
        .arg(json);
    let file = |name: &'static str, help: &'static str| {
        Arg::new(name).long(name).value_name("FILE").value_parser(value_parser!(PathBuf)).help(help)
    };
    let selftest = Command::new("selftest")
        .about("Run a guest, search it for a secret, try its I/O, and write a report")
        .after_help("Exits with 0 if no check fails, 1 if one does, and 2 on an error.")
        .arg(file("kernel", "The guest's Image, as `make guest-kernel` builds it").required(true))
        .arg(file("busybox", "A static busybox").default_value("/bin/busybox"))
        .arg(file("qemu", "The VMM").default_value("qemu-system-aarch64"))
        .arg(file("output", "The report, a new file").short('o').default_value("selftest.txt"));
    Command::new("krustvm")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(selftest)
        .subcommand(status)
}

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

fn selftest(given: &ArgMatches) -> io::Result<u8> {
    let path = |name| given.get_one::<PathBuf>(name).cloned().unwrap_or_default();
    let parts =
        selftest::Parts { qemu: path("qemu"), kernel: path("kernel"), busybox: path("busybox") };
    selftest::run(Path::new(SYSFS), &parts, &path("output"), &mut io::stdout())
}

fn main() -> ExitCode {
    let result = match command().get_matches().subcommand() {
        Some(("selftest", given)) => selftest(given),
        Some(("status", given)) => {
            status(Path::new(SYSFS), given.get_flag("json"), &mut io::stdout())
        }
        _ => unreachable!("clap requires a known subcommand"),
    };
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
        for words in [&["krustvm"][..], &["krustvm", "stat"], &["krustvm", "status", "-x"]] {
            assert_eq!(command().try_get_matches_from(words).unwrap_err().exit_code(), 2);
        }
    }
}
