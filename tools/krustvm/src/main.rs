// SPDX-License-Identifier: GPL-2.0-only
//! The `krustvm` command.

mod cli;
#[cfg(test)]
mod fixture;
mod report;
mod selftest;
mod status;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ArgMatches;

use cli::command;
use status::Status;

const RELEASE: &str = "/proc/sys/kernel/osrelease";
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

fn selftest(given: &ArgMatches) -> io::Result<u8> {
    let path = |name| given.get_one::<PathBuf>(name).cloned().unwrap_or_default();
    let kernel = match given.get_one::<PathBuf>("kernel") {
        Some(kernel) => kernel.clone(),
        None => format!("/boot/vmlinuz-{}", fs::read_to_string(RELEASE)?.trim()).into(),
    };
    let parts = selftest::Parts { qemu: path("qemu"), kernel, busybox: path("busybox") };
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
