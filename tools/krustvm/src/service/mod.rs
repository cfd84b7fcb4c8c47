// SPDX-License-Identifier: GPL-2.0-only
//! `krustvm service`: builds the image of a service VM, and runs it.

mod build;
mod control;
mod device;
mod file;
mod folder;
mod monitor;
mod plan;

use std::io::{Result, Write};

use crate::Given;

pub fn run(action: &str, given: Given, out: &mut impl Write) -> Result<()> {
    match action {
        "build" => {
            let inputs = build::Inputs {
                file: given.path("file"),
                key: given.path("key"),
                shim: given.maybe_path("shim"),
                parts: given.maybe_path("parts"),
            };
            build::build(&inputs, given.path("output"))?.show(given.flag("json"), out)
        }
        "list" => control::list(given.flag("json"), out),
        "restart" => control::restart(given.text("name")),
        "start" => control::start(
            given.path("file"),
            given.maybe_text("device"),
            given.path("qemu"),
        ),
        "stop" => control::stop(given.text("name")),
        _ => unreachable!("clap requires a known subcommand"),
    }
}
