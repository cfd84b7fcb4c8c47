// SPDX-License-Identifier: GPL-2.0-only
//! The command line, from which the manual pages and the completions are made too.

mod owner;
mod service;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgGroup, Command, ValueHint, value_parser};

type Text = &'static str;

fn flag(name: Text, help: Text) -> Arg {
    Arg::new(name)
        .long(name)
        .action(ArgAction::SetTrue)
        .help(help)
}

fn option(name: Text, value: Text, help: Text) -> Arg {
    Arg::new(name).long(name).value_name(value).help(help)
}

fn number(name: Text, help: Text) -> Arg {
    option(name, "N", help).value_parser(value_parser!(u32))
}

fn file(name: Text, help: Text) -> Arg {
    option(name, "FILE", help)
        .value_hint(ValueHint::FilePath)
        .value_parser(value_parser!(PathBuf))
}

fn operand(value: Text, help: Text) -> Arg {
    file("file", help)
        .long(None)
        .value_name(value)
        .required(true)
}

fn json() -> Arg {
    flag("json", "Print JSON")
}

fn group<const N: usize>(name: Text, about: Text, members: [Command; N]) -> Command {
    let group = Command::new(name).about(about).subcommands(members);
    group.subcommand_required(true).arg_required_else_help(true)
}

pub fn command() -> Command {
    let members = [
        attest(),
        check(),
        guest(),
        image(),
        key(),
        service::log(),
        platform(),
        run(),
        selftest(),
        service::service(),
        owner::ssh(),
        status(),
    ];
    group("krustvm", env!("CARGO_PKG_DESCRIPTION"), members).version(env!("CARGO_PKG_VERSION"))
}

fn check() -> Command {
    let kernel = file(
        "kernel",
        "A KrustVM kernel's release, or its unpacked package [default: the newest installed]",
    );
    Command::new("check")
        .about("Say whether KrustVM will start here, what it will protect, and what the host loses")
        .after_help(
            "It runs under any kernel, changes nothing, and finds out most as root. Exits with 0 \
             if KrustVM will start and the host keeps its disks and its network, 1 if not, 3 if \
             that is not known, and 2 on an error.",
        )
        .arg(
            kernel
                .value_name("RELEASE|FOLDER")
                .value_hint(ValueHint::DirPath),
        )
        .arg(json())
}

fn status() -> Command {
    Command::new("status")
        .about("Show whether Rcore is in control, what it protects, and its VMs")
        .after_help("Exits with 0 if Rcore is in control, 1 if it is not, and 2 on an error.")
        .arg(json())
}

fn mobility() -> [Arg; 2] {
    let to = file(
        "to",
        "Also to this host, from `krustvm platform key`; may be repeated",
    );
    [
        flag(
            "movable",
            "Protected, and the host can swap, save and migrate it, encrypted",
        ),
        to.value_name("PLATFORM_KEY")
            .action(ArgAction::Append)
            .requires("movable"),
    ]
}

fn run() -> Command {
    let command = Arg::new("command")
        .value_name("COMMAND")
        .help("The VMM, and its arguments");
    let command = command.required(true).num_args(1..).trailing_var_arg(true);
    Command::new("run")
        .about("Run a command whose VMs are all protected, or all ordinary")
        .after_help("Exits as the command does, or with 2 if that cannot start.")
        .arg(flag(
            "ordinary",
            "As under plain KVM: the host can read, save and migrate them",
        ))
        .arg(
            flag("protected", "The default, whatever the host's own is").conflicts_with("ordinary"),
        )
        .args(mobility().map(|option| option.conflicts_with("ordinary")))
        .arg(
            Arg::new("device")
                .long("device")
                .value_name("VENDOR:DEVICE")
                .help("Lets PCI devices with these ids be plugged in later; may be repeated")
                .action(ArgAction::Append)
                .conflicts_with_all(["ordinary", "movable"]),
        )
        .arg(
            command
                .value_parser(value_parser!(OsString))
                .value_hint(ValueHint::CommandWithArguments),
        )
}

fn selftest() -> Command {
    Command::new("selftest")
        .about("Run a guest, search it for a secret, try its I/O, and write a report")
        .after_help("Exits with 0 if no check fails, 1 if one does, and 2 on an error.")
        .arg(file(
            "kernel",
            "The guest's Image [default: the running kernel's, in /boot]",
        ))
        .arg(file("busybox", "A static busybox [default: /bin/busybox]"))
        .arg(file("qemu", "The VMM").default_value("qemu-system-aarch64"))
        .arg(
            file("output", "The report, a new file with no secret in it")
                .short('o')
                .default_value("selftest.txt"),
        )
}

fn key() -> Command {
    let new = Command::new("new")
        .about("Write a new private key, and print its public half")
        .arg(operand("FILE", "A file that does not exist yet"));
    let public = Command::new("public")
        .about("Print a key's public half, as krustvm.trust= takes it")
        .arg(operand("FILE", "Either half of an Ed25519 key"));
    group("key", "Keys that sign images", [new, public])
}

fn image() -> Command {
    let append = option("append", "TEXT", "The kernel's command line").allow_hyphen_values(true);
    let build = Command::new("build")
        .about("Pack and sign a kernel, an initrd and a command line, and print the measurement")
        .arg(
            file(
                "kernel",
                "An arm64 Image, gzipped or not, or an EFI zboot file",
            )
            .required(true),
        )
        .arg(file("initrd", "The initial file system"))
        .arg(append.default_value("console=ttyAMA0"))
        .arg(flag(
            "debug-console",
            "Show the host the kernel's log, registers and all",
        ))
        .arg(
            option(
                "name",
                "NAME",
                "Images of one signer and name share their keys",
            )
            .required(true),
        )
        .arg(
            number("version", "A later one can open what an earlier one sealed").default_value("1"),
        )
        .arg(file(
            "policy",
            "A TOML file that limits the VM's calls, grants and vCPUs, or lets it move",
        ))
        .arg(file("shim", "Another shim than this command's own"))
        .arg(file("key", "The signer's private key").required(true))
        .arg(
            file("output", "The image, for QEMU's -kernel")
                .short('o')
                .required(true),
        );
    let inspect = Command::new("inspect")
        .about("Check an image, and print its measurement and its manifest")
        .args([operand("IMAGE", "A signed image"), json()]);
    let log = Command::new("log")
        .about("Print what a guest wrote to its sealed console")
        .arg(operand("FILE", "A copy of the guest's serial console"))
        .arg(file(
            "key",
            "The private key that signed its image [default: your converted VM's]",
        ))
        .arg(owner::vm().conflicts_with("key"));
    let members = [build, owner::convert(), inspect, log, owner::upgrade()];
    group("image", "Signed images", members)
}

fn platform() -> Command {
    let init = Command::new("init")
        .about("Make the secret from which this machine's keys derive")
        .arg(file(
            "overlay",
            "Write it as a new device tree overlay, for the firmware to apply",
        ))
        .arg(flag(
            "uefi",
            "Leave it in this machine's UEFI variables, from the next boot on",
        ))
        .group(
            ArgGroup::new("store")
                .args(["overlay", "uefi"])
                .required(true),
        )
        .arg(
            flag(
                "protected-store",
                "Vouch that root on the host cannot read it there",
            )
            .conflicts_with("uefi"),
        );
    let key = Command::new("key")
        .about("Print the public key that verifies the reports of this Rcore on this machine");
    let machine_key = Command::new("machine-key")
        .about("Print the public key that verifies this machine's reports, under any Rcore");
    let members = [init, key, machine_key];
    group("platform", "The host's own secret and keys", members)
}

fn challenge() -> [Arg; 2] {
    [
        option(
            "nonce",
            "HEX",
            "16 to 64 fresh random bytes, or up to 32 with --guest-key",
        )
        .required(true),
        file(
            "guest-key",
            "An Ed25519 key that the guest holds, such as its ssh host key",
        ),
    ]
}

fn rcores() -> [Arg; 2] {
    [
        option(
            "accept-rcore",
            "DIGEST|any",
            "Pass this Rcore under a machine key; may be repeated",
        ),
        option(
            "revoke-rcore",
            "DIGEST",
            "Never pass this Rcore; may be repeated",
        ),
    ]
    .map(|option| option.action(ArgAction::Append))
}

fn attest() -> Command {
    let verify = verify().about("Check a report, and print what it says");
    group("attest", "Reports, for a guest's owner", [verify])
}

/// A command that checks a report.
fn verify() -> Command {
    let key = |name, help| file(name, help).value_name("KEY");
    Command::new("verify")
        .after_help(
            "A KEY is 64 hex digits or a file. \
             Exits with 0 if all matches, 1 if something does not, and 2 on an error.",
        )
        .arg(operand("REPORT", "From the guest"))
        .arg(
            key(
                "machine-key",
                "From `krustvm platform machine-key`; repeat it to pass any of several",
            )
            .action(ArgAction::Append),
        )
        .arg(key(
            "platform-key",
            "From `krustvm platform key`; it stands for one Rcore on one machine",
        ))
        .group(
            ArgGroup::new("where")
                .args(["machine-key", "platform-key"])
                .required(true),
        )
        .args(rcores())
        .args(challenge())
        .arg(file("image", "Expect exactly this image"))
        .arg(key(
            "signer",
            "Expect any image with this signer and --name",
        ))
        .group(
            ArgGroup::new("what")
                .args(["image", "signer"])
                .multiple(true)
                .required(true),
        )
        .arg(option("name", "NAME", "Expect this name"))
        .arg(number("min-version", "Expect this version or a later one").default_value("0"))
        .arg(file(
            "disks",
            "Expect these disks to be open, as `enrol` printed them [default: none]",
        ))
        .arg(flag(
            "accept-any-disk",
            "Pass whichever disks are open, or none",
        ))
        .arg(flag(
            "accept-debug-console",
            "Pass an image that shows the host its kernel's log",
        ))
        .arg(flag(
            "accept-devices",
            "Pass a VM that may own PCI devices, without its --image",
        ))
        .arg(flag(
            "accept-exposed-secret",
            "Pass a machine whose root can read its secret",
        ))
        .arg(flag(
            "accept-movable",
            "Pass a VM that its host can save and migrate, without its --image",
        ))
        .arg(flag(
            "accept-open-dma",
            "Pass a machine whose DMA is not protected",
        ))
        .arg(flag(
            "dma-protected",
            "Insist on protected DMA, despite --accept-open-dma",
        ))
        .arg(flag(
            "protected-store",
            "Insist on a safe secret, despite --accept-exposed-secret",
        ))
        .arg(json())
}

fn guest() -> Command {
    let disk = [
        operand("DISK", "A block device"),
        Arg::new("name")
            .value_name("NAME")
            .help("Open it as /dev/mapper/NAME")
            .required(true),
    ];
    let report = Command::new("report")
        .about("Write a report, which names the open disks, to stdout")
        .args(challenge());
    let sealing_key = Command::new("sealing-key")
        .about("Print the sealing key in hex")
        .arg(number("version", "That of this earlier version"))
        .arg(flag(
            "without-dma",
            "That of a machine whose DMA is not protected",
        ));
    let enrol = Command::new("enrol")
        .about("Open a LUKS disk with the key on stdin, and add the sealing key to it")
        .after_help(
            "A disk whose first 2 MiB are zero is formatted first. \
             Prints the disk's identity, for `attest verify --disks`.",
        )
        .args(disk.clone())
        .arg(flag(
            "existing",
            "Refuse a blank disk instead of formatting it",
        ))
        .arg(option(
            "expect",
            "NAME=HEX",
            "Only if it is this disk, as an earlier enrol printed it",
        ));
    let unlock = Command::new("unlock")
        .about("Open a LUKS disk with the sealing key")
        .args(disk)
        .arg(number(
            "min-version",
            "Also if it was enrolled by this earlier version, or a later one",
        ))
        .arg(flag(
            "dma-protected",
            "Only if it was enrolled on a machine whose DMA is protected",
        ));
    group(
        "guest",
        "For root in a signed guest",
        [report, sealing_key, enrol, unlock, owner::system()],
    )
}
