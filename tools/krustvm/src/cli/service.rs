// SPDX-License-Identifier: GPL-2.0-only
//! The commands for service VMs, and for the log that says who has used them.

use clap::{Arg, Command, ValueHint};

use super::{file, group, json, number, operand, option, verify};

pub fn service() -> Command {
    let parts = file("parts", "Other parts than this command's own");
    let build = Command::new("build")
        .about("Make and sign the image of a service that shares a disk or a network card")
        .arg(operand(
            "FILE",
            "A TOML file that names its device and its clients",
        ))
        .arg(file("key", "The signer's private key").required(true))
        .arg(file("output", "The image").short('o').required(true))
        .arg(file("shim", "Another shim than this command's own"))
        .arg(parts.value_name("FOLDER").value_hint(ValueHint::DirPath))
        .arg(json());
    let start = Command::new("start")
        .about("Start a service in the background, and wait until it is ready")
        .arg(operand("IMAGE", "From krustvm service build"))
        .arg(option(
            "device",
            "ADDRESS",
            "Its PCI device [default: the only one of its kind that vfio-pci has]",
        ))
        .arg(file("qemu", "The VMM").default_value("qemu-system-aarch64"));
    let name = Arg::new("name")
        .value_name("NAME")
        .help("The service's")
        .required(true);
    let restart = Command::new("restart")
        .about("Bring a service back to a clean state, while its clients wait")
        .arg(name.clone());
    let stop = Command::new("stop")
        .about("Stop a service; its clients wait until it starts again")
        .arg(name);
    let list = Command::new("list")
        .about("Show the services that you have started")
        .arg(json());
    let members = [build, list, restart, start, stop];
    group(
        "service",
        "VMs that share a device among protected VMs",
        members,
    )
}

pub fn log() -> Command {
    let log = file("log", "The host's log, or a copy of it").default_value("/proc/krustvm_log");
    let show = Command::new("show")
        .about("Print the launches, links, assignments, restarts and moves of this boot")
        .arg(log.clone())
        .arg(option(
            "service",
            "NAME",
            "Only the VMs that have used this service",
        ))
        .arg(number("version", "Only this version of it").requires("service"))
        .arg(json());
    let verify = verify()
        .about("Check a report, and that no entry of the log has been changed or dropped")
        .arg(log);
    group("log", "Rcore's log of protected VMs", [show, verify])
}
