// SPDX-License-Identifier: GPL-2.0-only
//! Gives a service's QEMU one command, by QMP.

use std::fs::File;
use std::io::{BufRead, BufReader, Error, Result, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

/// The socket's name in the service's folder.
pub const SOCKET: &str = "monitor";
const PATIENCE: Duration = Duration::from_secs(60);

/// Returns when QEMU has sent the `event` that follows from `command`.
pub fn execute(folder: &Path, command: &str, event: &str) -> Result<()> {
    // A socket's path has 107 bytes at most, and a home folder may have more.
    let folder = File::open(folder)?;
    let mut socket = UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let commands = ["qmp_capabilities", command].map(|name| json!({ "execute": name }).to_string());
    socket.write_all(commands.concat().as_bytes())?;
    for line in BufReader::new(socket).lines() {
        let message: Value = serde_json::from_str(&line?)?;
        if let Some(error) = message["error"]["desc"].as_str() {
            return Err(Error::other(error));
        }
        if message["event"] == event {
            return Ok(());
        }
    }
    Err(Error::other("it has ended"))
}
