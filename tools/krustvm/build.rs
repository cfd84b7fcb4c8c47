// SPDX-License-Identifier: GPL-2.0-only
//! Embeds the shim: the file that `KRUSTVM_SHIM` names, or a new build.
//!
//! That build needs more than cargo. Without it the command still installs, and `image build`
//! asks for `--shim`.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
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
        .env("O", &out)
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
