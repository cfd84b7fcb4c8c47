// SPDX-License-Identifier: GPL-2.0-only
//! Takes the arguments of the commands for a converted VM to the code that does their work.

use std::ffi::OsString;
use std::io::{self, Error, Result, Write};
use std::path::{Path, PathBuf};

use clap::ArgMatches;

use super::Vm;
use crate::guest::{luks, power_button, system};
use crate::{Given, convert, image, keys, ssh, tool};

pub fn convert(given: Given, out: &mut impl Write) -> Result<()> {
    let size = |text| {
        image::policy::size(&toml::Value::from(text))
            .map_err(|needs| Error::other(format!("--size needs {needs}")))
    };
    let login_keys = given.0.get_many::<PathBuf>("login-key").unwrap_or_default();
    let request = convert::Request {
        disk: given.path("file"),
        name: given.maybe_text("name"),
        output: given.maybe_path("output"),
        bytes: given.maybe_text("size").map(size).transpose()?,
        append: given.text("append"),
        signer_key: given.maybe_path("key"),
        login_keys: login_keys.map(PathBuf::as_path).collect(),
        guest_command: given.maybe_path("guest-command"),
    };
    convert::convert(&request, out)
}

fn target(given: Given<'_>) -> Result<ssh::Target<'_>> {
    let words = given.0.get_many::<OsString>("words").unwrap_or_default();
    let machine = given.maybe_path("machine-key").map(keys::public);
    Ok(ssh::Target {
        vm: given.maybe_text("vm"),
        choices: ssh::Choices {
            machine: machine.transpose()?,
            accept_open_dma: given.flag("accept-open-dma"),
            accept_exposed_secret: given.flag("accept-exposed-secret"),
            rcores: given.rcores()?,
            accept_rollback: given.flag("accept-rollback"),
        },
        words: words.cloned().collect(),
    })
}

/// Gives the exit code, which for an error is ssh's own, since other programs go by it.
pub fn ssh(given: Given) -> u8 {
    let purpose = match (given.flag("proxy"), given.flag("rescue")) {
        (true, _) => ssh::Purpose::Proxy,
        (_, true) => ssh::Purpose::Rescue,
        _ => ssh::Purpose::Session,
    };
    let ended = target(given).and_then(|target| ssh::log_in(&target, purpose));
    ended.unwrap_or_else(|error| {
        tool::say(error);
        ssh::FAILED
    })
}

pub fn upgrade(given: Given, out: &mut impl Write) -> Result<()> {
    let upgrade = ssh::Upgrade {
        output: given.maybe_path("output"),
        kernel_release: given.maybe_text("kernel-release"),
        append: given.maybe_text("append"),
        guest_command: given.maybe_path("guest-command"),
    };
    ssh::upgrade(&target(given)?, &upgrade, out)
}

pub fn log(given: Given, out: &mut impl Write) -> Result<()> {
    let console = given.path("file");
    let lies_in_its_folder = |vm: &Vm| {
        let folder = console.parent().and_then(Path::file_name);
        folder == Some(vm.usual_output().as_os_str())
    };
    let key = match given.maybe_path("key") {
        Some(key) => key.into(),
        None => Vm::find(given.maybe_text("vm"), lies_in_its_folder)
            .map_err(|error| Error::other(format!("{error}, or give --key")))?
            .signer_key(),
    };
    image::log::show(console, &keys::private(&key)?, out)
}

pub fn in_the_guest(matches: &ArgMatches, out: &mut impl Write) -> Result<()> {
    let (action, matches) = matches.subcommand().unwrap_or(("", matches));
    match action {
        "enrol" => system::enrol(io::stdin()),
        "format" => {
            let identity = luks::format_authenticated(Given(matches).path("file"), io::stdin())?;
            writeln!(out, "{}", identity.line(system::ROOT))
        }
        "mark" => system::mark(matches.get_one("mark").copied().unwrap_or_default()),
        "power-button" => power_button::wait(),
        "relay" => system::relay(),
        "state" => writeln!(out, "{}", serde_json::to_string(&system::state())?),
        "unlock" => system::unlock(),
        _ => unreachable!("clap requires a known subcommand"),
    }
}
