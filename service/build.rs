// SPDX-License-Identifier: GPL-2.0-only
//! A kernel runs wherever it is loaded, and a sandbox's program at one address.

fn main() {
    if std::env::var_os("CARGO_FEATURE_BARE").is_none() {
        return;
    }
    let folder = env!("CARGO_MANIFEST_DIR");
    for kernel in ["igb", "nvme", "nvme-keys"] {
        println!("cargo::rustc-link-arg-bin={kernel}=-T{folder}/kernel.lds");
        for flag in ["-pie", "--no-dynamic-linker", "-znotext", "-znorelro"] {
            println!("cargo::rustc-link-arg-bin={kernel}={flag}");
        }
    }
    for program in ["block", "block-xts", "net"] {
        println!("cargo::rustc-link-arg-bin={program}=-T{folder}/program.lds");
    }
    println!("cargo::rustc-link-arg-examples=-T{folder}/program.lds");
    println!("cargo::rerun-if-changed=kernel.lds");
    println!("cargo::rerun-if-changed=program.lds");
}
