// SPDX-License-Identifier: GPL-2.0-only
//! What a command line with a sealed console must have, and must not.
//!
//! The paravisor seals one UART. A kernel that is told of any other console writes its log there too.

use krustvm_format::command_line::{self, has_debug_console};
use krustvm_format::paravisor::console::{self, WORD};

/// The host has no SysRq on a sealed console, but it may give the guest a keyboard.
const NO_SYSRQ: &str = "sysctl.kernel.sysrq=0";
/// With no console named, Linux also takes the first that comes, such as a screen of the host's.
const NO_SYSRQ_AND_CONSOLE: &str = "console=ttyAMA0 sysctl.kernel.sysrq=0";

/// Checks the kernel's part of a line that asks for a sealed console.
pub fn words_to_add(
    own: &str,
    debug_console: bool,
    has_paravisor: bool,
) -> Result<&'static str, String> {
    if debug_console || has_debug_console(own.as_bytes()) {
        return Err(format!(
            "has {WORD}, and a debug console would show the host the same log; choose one of them"
        ));
    }
    if !has_paravisor {
        return Err(format!(
            "has {WORD}, which needs a paravisor; sign a Linux without KrustVM's driver, under a \
             policy that allows \"grant\" and sets no dma_pool, or remove that word"
        ));
    }
    let words = normalised_words(own.as_bytes());
    if let Some(word) = words.iter().find(|word| gets_round(word)) {
        return Err(format!(
            "has {word}, with which the host could get round {WORD}; remove it"
        ));
    }
    if words.iter().any(|word| names_the_uart(word)) {
        Ok(NO_SYSRQ)
    } else {
        Ok(NO_SYSRQ_AND_CONSOLE)
    }
}

/// Whether a signed `line` sends the kernel's log to the sealed console, and nowhere else.
pub fn holds(line: &[u8]) -> bool {
    let words = normalised_words(command_line::kernels_part(line));
    console::is_asked_for(line)
        && words.iter().any(|word| names_the_uart(word))
        && !words.iter().any(|word| gets_round(word))
}

fn normalised_words(own: &[u8]) -> Vec<String> {
    let text = |word| command_line::normalised(word).map(char::from).collect();
    command_line::words(own).map(text).collect()
}

fn names_the_uart(word: &str) -> bool {
    word == "console=ttyAMA0" || word.starts_with("console=ttyAMA0,")
}

fn gets_round(word: &str) -> bool {
    let name = word.split_once('=').map_or(word, |(name, _)| name);
    match name {
        "console" => !names_the_uart(word),
        // Alone, it takes its address from the shim. The host can move its UART away from any other.
        "earlycon" => word != name,
        "netconsole" | "netconsole.netconsole" | "sysrq_always_enabled" => true,
        _ => false,
    }
}
