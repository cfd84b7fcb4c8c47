// SPDX-License-Identifier: GPL-2.0-only
//! Embeds the shim and the parts of service VMs: those that `KRUSTVM_SHIM` and
//! `KRUSTVM_SERVICE_PARTS` name, or new builds. It also embeds this command's arm64 build, for
//! converted guests, if `KRUSTVM_GUEST_COMMAND` names one.
//!
//! All need more than cargo. Without them the command still installs, and asks for `--shim`,
//! `--parts` or `--guest-command`.

use std::io::Result;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PARTS: [&str; 6] = ["block", "block-xts", "igb", "net", "nvme", "nvme-keys"];
const WORKSPACE: [&str; 4] = ["Cargo.lock", "Cargo.toml", "Makefile.bare", "format"];
const PARAVISOR: [&str; 4] = [
    "Makefile.rcore",
    "bindings",
    "paravisor",
    "rcore/Cargo.lock",
];

fn main() -> Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    embed(given("KRUSTVM_GUEST_COMMAND"), &out.join("guest-command"))?;

    let shim = given("KRUSTVM_SHIM").or_else(|| {
        watch(&PARAVISOR);
        make("shim", &out, "`image build` will need --shim").then(|| out.join("shim.bin"))
    });
    embed(shim, &out.join("shim"))?;

    let parts = given("KRUSTVM_SERVICE_PARTS").or_else(|| {
        make("service", &out, "`service build` will need --parts").then(|| out.join("parts"))
    });
    for part in PARTS {
        let file = parts
            .as_ref()
            .map(|folder| folder.join(format!("{part}.bin")));
        embed(file, &out.join(part))?;
    }
    Ok(())
}

fn given(variable: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={variable}");
    let path = env::var_os(variable)?;
    println!("cargo::rerun-if-changed={}", path.display());
    Some(path.into())
}

/// An empty file stands for none.
fn embed(file: Option<PathBuf>, place: &Path) -> Result<()> {
    fs::write(place, file.map(fs::read).transpose()?.unwrap_or_default())
}

fn watch(inputs: &[&str]) {
    for input in inputs {
        println!("cargo::rerun-if-changed=../../{input}");
    }
}

/// Says whether the workspace's `member` has been built, and otherwise warns of the `loss`.
fn make(member: &str, out: &Path, loss: &str) -> bool {
    watch(&WORKSPACE);
    watch(&[member]);
    let mut command = Command::new("make");
    command
        .args(["-C", &format!("../../{member}")])
        .env("O", out);
    let reason = match command.output() {
        Ok(done) if done.status.success() => return true,
        Ok(done) => String::from_utf8_lossy(&done.stderr).into_owned(),
        Err(error) => format!("make: {error}"),
    };
    println!("cargo::warning=the {member} could not be built, so {loss}");
    for line in reason.lines() {
        println!("cargo::warning={line}");
    }
    false
}
