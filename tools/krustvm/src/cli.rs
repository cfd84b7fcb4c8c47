// SPDX-License-Identifier: GPL-2.0-only
//! The command line, from which the manual pages and the completions are made too.

use std::path::PathBuf;

use clap::{Arg, ArgAction, Command, ValueHint, value_parser};

pub fn command() -> Command {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print JSON");
    let status = Command::new("status")
        .about("Show whether Rcore is in control, what it protects, and its VMs")
        .after_help("Exits with 0 if Rcore is in control, 1 if it is not, and 2 on an error.")
        .arg(json);
    let file = |name: &'static str, help: &'static str| {
        let arg = Arg::new(name).long(name).value_name("FILE").value_hint(ValueHint::FilePath);
        arg.value_parser(value_parser!(PathBuf)).help(help)
    };
    let selftest = Command::new("selftest")
        .about("Run a guest, search it for a secret, try its I/O, and write a report")
        .after_help("Exits with 0 if no check fails, 1 if one does, and 2 on an error.")
        .arg(file("kernel", "The guest's Image [default: the running kernel's, in /boot]"))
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
