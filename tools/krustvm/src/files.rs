// SPDX-License-Identifier: GPL-2.0-only
//! Reads files as people save them, and writes them so that nothing is lost.

use std::fmt::Display;
use std::fs::{self, File, OpenOptions};
use std::io::{Error, ErrorKind, Read, Result, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process;

const TEXT_LIMIT: u64 = 1 << 20;

/// Names `path` in an error that is about it.
pub fn at<E: Display>(path: &Path) -> impl Fn(E) -> Error {
    move |error| Error::other(format!("{}: {error}", path.display()))
}

/// Reads `source` to its end, unless that is past `limit`.
pub fn read_limited(source: impl Read, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        Err(too_large(limit))
    } else {
        Ok(bytes)
    }
}

fn too_large(limit: u64) -> Error {
    Error::other(format!(
        "it is larger than the limit of {} MiB",
        limit >> 20
    ))
}

pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let read = || {
        let file = File::open(path)?;
        if file.metadata()?.len() > limit {
            Err(too_large(limit))
        } else {
            read_limited(file, limit)
        }
    };
    read().map_err(at(path))
}

pub fn read_small(path: &Path) -> Result<Vec<u8>> {
    read(path, TEXT_LIMIT)
}

/// Decodes UTF-8 or UTF-16, drops a byte-order mark, and ends each line with a line feed alone.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(
            &rest
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
        .ok()
    };
    let decoded = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes)?,
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok()?.to_owned(),
    };
    Some(decoded.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The same, without blank lines and the space around lines.
pub fn text(bytes: &[u8]) -> Option<String> {
    let decoded = decode(bytes)?;
    let lines = decoded
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty());
    Some(lines.flat_map(|line| [line, "\n"]).collect())
}

/// Writes a new file that only its owner can read.
pub fn create_secret(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = match OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
    {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            return Err(at(path)(
                "it exists already, and a key is never overwritten",
            ));
        }
        other => other.map_err(at(path))?,
    };
    let written = file.write_all(bytes).and_then(|()| file.sync_all());
    written
        .inspect_err(|_| drop(fs::remove_file(path)))
        .map_err(at(path))
}

pub fn is_arm64(program: &[u8]) -> bool {
    const EM_AARCH64: [u8; 2] = [183, 0];
    program.starts_with(b"\x7fELF") && program.get(18..20) == Some(&EM_AARCH64)
}

pub fn is_static_arm64(program: &[u8]) -> bool {
    // A program's first page names its loader, if it needs one.
    let first_page = &program[..program.len().min(4096)];
    is_arm64(program) && memchr::memmem::find(first_page, b"/lib/ld-").is_none()
}

/// Gives `path` its new contents in one step, or leaves it as it was.
pub fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let mut name = path.as_os_str().to_owned();
    name.push(format!(".{}.part", process::id()));
    let mut file = File::create_new(&name).map_err(at(path))?;
    let done = write(&mut file)
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&name, path));
    done.inspect_err(|_| drop(fs::remove_file(&name)))
        .map_err(at(path))
}
