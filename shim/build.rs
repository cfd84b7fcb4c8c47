// SPDX-License-Identifier: GPL-2.0-only
//! The shim runs wherever it is loaded.

fn main() {
    println!(
        "cargo::rustc-link-arg-bins=-T{}/shim.lds",
        env!("CARGO_MANIFEST_DIR")
    );
    for flag in ["-pie", "--no-dynamic-linker", "-znotext", "-znorelro"] {
        println!("cargo::rustc-link-arg-bins={flag}");
    }
    println!("cargo::rerun-if-changed=shim.lds");
}
