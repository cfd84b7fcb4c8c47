// SPDX-License-Identifier: GPL-2.0-only
//! Makes an image's command line from `--append`.
//!
//! Nobody can mend a line once it is signed, and a guest ignores a setting that it does not
//! understand. So a mistake is refused here, where its maker is looking.

use std::io::{Error, Result};

use krustvm_format::command_line::{self, DEBUG_CONSOLE};
use krustvm_format::paravisor::HOST_DEVICES;
use krustvm_format::paravisor::console::{self, WORD as SEALED_CONSOLE};

use super::kernel::{Kernel, is_talkative};
use super::seal;

/// For a Linux that does not silence itself. At level 0 not even an oops makes the console
/// verbose, but SysRq would, and the host can send that on the serial line.
const SILENCE: &str = "loglevel=0 sysctl.kernel.sysrq=0";
/// No later word undoes these.
const LOUD: [&str; 3] = [
    "ignore_loglevel",
    "printk.ignore_loglevel",
    "sysrq_always_enabled",
];

/// Checks `text`, and adds the words that turn the kernel's console on or off.
pub fn command_line(
    text: &str,
    kernel: &Kernel,
    debug_console: bool,
    has_paravisor: bool,
) -> Result<String> {
    let refuse = |reason| Error::other(format!("--append {reason}"));
    // The kernel's part ends before `--` or at the end, and so never within a character.
    let (own, inits) = text.split_at(command_line::kernels_part(text.as_bytes()).len());
    check_characters(text, own).map_err(refuse)?;
    // As the initrd splits the line.
    text.split(' ')
        .try_for_each(check_setting)
        .map_err(refuse)?;

    if inits
        .split(' ')
        .any(|word| console::is_asked_for(word.as_bytes()))
    {
        let reason = format!("has {SEALED_CONSOLE} after `--`, where it does nothing; move it");
        return Err(refuse(reason));
    }

    let added = if console::is_asked_for(own.as_bytes()) {
        seal::words_to_add(own, debug_console, has_paravisor).map_err(refuse)?
    } else if debug_console {
        DEBUG_CONSOLE
    } else if is_talkative(&kernel.bytes) && !command_line::has_debug_console(text.as_bytes()) {
        check_silence(own).map_err(refuse)?;
        SILENCE
    } else {
        return Ok(text.into());
    };
    // Last among the kernel's words, since the last of two settings wins.
    let parts = [own.trim_end(), added, inits]
        .into_iter()
        .filter(|part| !part.is_empty());
    Ok(parts.collect::<Vec<_>>().join(" "))
}

/// Whether an image with this signed `line` and `kernel` shows the host its kernel's log. One that
/// was built before lines were made silent does, without asking.
pub fn shows_log(line: &[u8], kernel: &[u8], is_sealed: bool) -> bool {
    let is_silenced = command_line::kernels_part(line)
        .trim_ascii_end()
        .ends_with(SILENCE.as_bytes());
    command_line::has_debug_console(line) || (is_talkative(kernel) && !is_silenced && !is_sealed)
}

type Checked = std::result::Result<(), String>;

/// `own` is the kernel's part of `text`.
fn check_characters(text: &str, own: &str) -> Checked {
    if let Some(control) = text.chars().find(|c| c.is_control()) {
        return Err(format!(
            "has the control character {control:?}; give one line, with spaces between its words"
        ));
    }
    if let Some(other) = own.chars().find(|c| !c.is_ascii()) {
        return Err(format!(
            "has {other:?}, which is not ASCII; type that word again"
        ));
    }
    if !own.matches('"').count().is_multiple_of(2) {
        return Err("has a double quote that is never closed; close it or remove it".into());
    }
    Ok(())
}

fn check_setting(word: &str) -> Checked {
    if !word.trim_start_matches('"').starts_with("krustvm.") {
        return Ok(());
    }
    let (name, value) = word.split_once('=').unwrap_or((word, ""));
    let is_switch = word == name || matches!(value, "0" | "1");
    let (valid, needs) = match name {
        "krustvm.owner" => (
            is_ssh_key(value),
            "the middle word of an ssh-ed25519 public key",
        ),
        "krustvm.disk" => (value.starts_with('/'), "a device's path, such as /dev/vda"),
        "krustvm.root" => (
            value.len() == 64 && value.bytes().all(|byte| byte.is_ascii_hexdigit()),
            "64 hex digits",
        ),
        "krustvm.min_version" => (value.parse::<u32>().is_ok(), "a version's number"),
        "krustvm.dma_protected" | DEBUG_CONSOLE | "krustvm.debug-console" => {
            (is_switch, "no value, or 0 or 1")
        }
        SEALED_CONSOLE | "krustvm.sealed-console" | HOST_DEVICES | "krustvm.host-devices" => {
            (word == name, "no value")
        }
        _ => {
            return Err(format!(
                "has the unknown setting {name}; after `krustvm.` a guest knows owner, disk, root, \
                 min_version, dma_protected, debug_console, sealed_console and host_devices"
            ));
        }
    };
    if valid {
        Ok(())
    } else {
        Err(format!("has a bad {name}; it needs {needs}"))
    }
}

fn is_ssh_key(base64: &str) -> bool {
    ssh_key::PublicKey::from_openssh(&format!("ssh-ed25519 {base64}")).is_ok()
}

fn check_silence(own: &str) -> Checked {
    for word in command_line::words(own.as_bytes()) {
        let name = || command_line::normalised(word).take_while(|&byte| byte != b'=');
        if let Some(loud) = LOUD.iter().find(|loud| name().eq(loud.bytes())) {
            return Err(format!(
                "has {loud}, with which this kernel shows its registers to the host; \
                 remove it, or pass --debug-console"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn linux_that_nothing_silences_counts_as_having_a_debug_console() {
        let (old, bare) = (b"Linux version 6.1 krustvm-guest: ", b"a bare program");
        let shows_log = |line: &[u8], kernel: &[u8]| shows_log(line, kernel, false);
        let new = b"Linux version 6.1 krustvm-guest: krustvm.debug_console";
        assert!(shows_log(b"quiet", old));
        assert!(shows_log(format!("quiet -- {SILENCE}").as_bytes(), old));
        assert!(!shows_log(
            format!("quiet {SILENCE} -- init").as_bytes(),
            old
        ));
        assert!(!shows_log(b"quiet", new) && !shows_log(b"quiet", bare));
        assert!(shows_log(b"krustvm.debug_console", new));
    }
}
