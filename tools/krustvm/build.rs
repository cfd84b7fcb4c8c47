// SPDX-License-Identifier: GPL-2.0-only
//! Embeds the shim: the file that `KRUSTVM_SHIM` names, or a new build. It also embeds this
//! command's arm64 build, for converted guests, if `KRUSTVM_GUEST_COMMAND` names one.
//!
//! Both need more than cargo. Without them the command still installs, and asks for `--shim` or
//! `--guest-command`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    embed_guest_command(&out)?;
    embed_shim(&out)
}

fn embed_guest_command(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=KRUSTVM_GUEST_COMMAND");
    let mut program = Vec::new();
    if let Some(path) = env::var_os("KRUSTVM_GUEST_COMMAND") {
        println!("cargo::rerun-if-changed={}", path.display());
        program = fs::read(path)?;
    }
    Ok(fs::write(out.join("guest-command"), program)?)
}

fn embed_shim(out: &Path) -> Result<(), Box<dyn Error>> {
    let embedded = out.join("shim.bin");
    println!("cargo::rerun-if-env-changed=KRUSTVM_SHIM");
    if let Some(shim) = env::var_os("KRUSTVM_SHIM") {
        println!("cargo::rerun-if-changed={}", shim.display());
        return Ok(fs::write(embedded, fs::read(shim)?)?);
    }
    let paravisors = [
        "Makefile.rcore",
        "bindings",
        "paravisor",
        "rcore/Cargo.lock",
    ];
    for input in [["Cargo.lock", "Cargo.toml", "format", "shim"], paravisors].concat() {
        println!("cargo::rerun-if-changed=../../{input}");
    }
    let reason = match Command::new("make")
        .args(["-C", "../../shim"])
        .env("O", out)
        .output()
    {
        Ok(done) if done.status.success() => return Ok(()),
        Ok(done) => String::from_utf8_lossy(&done.stderr).into_owned(),
        Err(error) => format!("make: {error}"),
    };
    println!("cargo::warning=the shim could not be built, so `image build` will need --shim");
    reason
        .lines()
        .for_each(|line| println!("cargo::warning={line}"));
    Ok(fs::write(embedded, [])?)
}
