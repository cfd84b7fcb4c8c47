// SPDX-License-Identifier: GPL-2.0-only
//! Writes the manual pages and the shell completions under a folder such as /usr/share.

#[path = "../src/cli/mod.rs"]
mod cli;

use std::io::{Error, Result};
use std::path::PathBuf;
use std::{env, fs};

use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "krustvm"),
    (Shell::Fish, "fish/vendor_completions.d", "krustvm.fish"),
    (Shell::Zsh, "zsh/vendor-completions", "_krustvm"),
];

fn main() -> Result<()> {
    let share = env::args_os()
        .nth(1)
        .ok_or_else(|| Error::other("usage: manuals FOLDER"))?;
    let folder = |name| {
        let path = PathBuf::from(&share).join(name);
        fs::create_dir_all(&path).map(|()| path)
    };
    clap_mangen::generate_to(cli::command(), folder("man/man1")?)?;
    for (shell, place, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut cli::command(), "krustvm", &mut script);
        fs::write(folder(place)?.join(name), script)?;
    }
    Ok(())
}
