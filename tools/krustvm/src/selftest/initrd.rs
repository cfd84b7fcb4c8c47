// SPDX-License-Identifier: GPL-2.0-only
//! The guest's file system: busybox, and a script that runs each line of the console.

use std::io::{Cursor, Error, Result};

use cpio::NewcBuilder;

use crate::files;

/// What the guest prints when it has booted.
pub const READY: &str = "selftest is ready\n";
/// What it prints after each line, with that line's status.
pub const ENDED: &str = "selftest line gave ";

/// The mode of a plain file that anybody may run.
const PROGRAM: u32 = 0o100755;

fn script() -> String {
    format!(
        r#"#!/busybox sh
/busybox mkdir -p /bin /dev /sys
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs dev /dev
mount -t sysfs sys /sys
stty -echo -onlcr
printf '{READY}'
while read -r line; do sh -ec "$line" </dev/null 2>&1; echo "{ENDED}$?"; done
"#
    )
}

/// Packs a "newc" archive.
pub fn build(busybox: &[u8]) -> Result<Vec<u8>> {
    if !files::is_static_arm64(busybox) {
        return Err(Error::other(
            "not a static arm64 program; install busybox-static",
        ));
    }
    let script = script();
    let programs = [("busybox", busybox), ("init", script.as_bytes())];
    let entries =
        programs.map(|(name, data)| (NewcBuilder::new(name).mode(PROGRAM), Cursor::new(data)));
    cpio::write_cpio(entries.into_iter(), Vec::new())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busybox_that_could_not_run_in_the_guest_is_refused() {
        let program = |machine: u8, rest: &[u8]| {
            [b"\x7fELF".as_slice(), &[0; 14], &[machine, 0], rest].concat()
        };
        assert!(build(&program(183, b"")).unwrap().starts_with(b"070701"));
        for bad in [
            vec![],
            b"#!/bin/sh".to_vec(),
            program(62, b""),
            program(183, b"/lib/ld-linux"),
        ] {
            assert!(
                build(&bad)
                    .unwrap_err()
                    .to_string()
                    .contains("install busybox-static")
            );
        }
    }
}
