// SPDX-License-Identifier: GPL-2.0-only
//! A kernel as distributions ship it: an Image, gzipped or not, or an EFI zboot file.

use std::io::{Error, Result};
use std::path::Path;

use flate2::read::GzDecoder;
use krustvm_format::command_line::DEBUG_CONSOLE;
use krustvm_format::{Layout, Manifest, PAGE, until_nul};
use ruzstd::decoding::StreamingDecoder;

use super::length;
use crate::files::{self, at};

const LIMIT: u64 = 512 << 20;
const GZIP: &[u8] = b"\x1f\x8b";
const BIG_ENDIAN: u64 = 1;
const DRIVER_PREFIX: &str = "krustvm-guest: ";
const LINUX_BANNER: &str = "Linux version ";

pub struct Kernel {
    pub bytes: Vec<u8>,
    /// What it needs of RAM.
    pub memory: u64,
    /// From a 2 MiB boundary.
    pub offset: u64,
}

impl Kernel {
    pub fn read(path: &Path) -> Result<Self> {
        Self::from_file(files::read(path, LIMIT)?).map_err(at(path))
    }

    pub fn from_file(file: Vec<u8>) -> Result<Self> {
        unpack(file).and_then(Self::new)
    }

    fn new(bytes: Vec<u8>) -> Result<Self> {
        let word = |at: usize| {
            bytes
                .get(at..)?
                .first_chunk()
                .copied()
                .map(u64::from_le_bytes)
        };
        let reason = match (word(8), word(16), word(24)) {
            _ if !is_image(&bytes) => {
                "it is not an arm64 Image, a gzipped one or an EFI zboot file"
            }
            _ if bytes.get(4..8) == Some(&Manifest::MARK) => "it is a signed image already",
            (_, _, Some(flags)) if flags & BIG_ENDIAN != 0 => "it is a big-endian kernel",
            _ if length::is_cut(&bytes, contains(&bytes, LINUX_BANNER)) => {
                "it is cut short; copy or build the kernel again"
            }
            (Some(offset), Some(memory @ 1..), _) if offset.is_multiple_of(PAGE as u64) => {
                return Ok(Self {
                    bytes,
                    memory,
                    offset: offset % Layout::KERNEL_ALIGNMENT,
                });
            }
            _ => "its header gives no size, or a load offset that is not whole pages",
        };
        Err(Error::other(reason))
    }

    /// Whether it has KrustVM's guest driver, which needs no paravisor and no DMA pool.
    pub fn has_driver(&self) -> bool {
        contains(&self.bytes, DRIVER_PREFIX)
    }

    /// An image's payload may also be a program for the bare machine.
    pub fn is_linux(&self) -> bool {
        contains(&self.bytes, LINUX_BANNER)
    }
}

/// Whether it is a Linux that does not by itself keep its log off a signed guest's console.
pub fn is_talkative(bytes: &[u8]) -> bool {
    let silences_itself = contains(bytes, DRIVER_PREFIX) && contains(bytes, DEBUG_CONSOLE);
    contains(bytes, LINUX_BANNER) && !silences_itself
}

pub fn is_image(bytes: &[u8]) -> bool {
    bytes.get(56..60) == Some(b"ARM\x64")
}

fn contains(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

fn unpack(file: Vec<u8>) -> Result<Vec<u8>> {
    let file = if file.starts_with(GZIP) {
        decompress(b"gzip", &file)?
    } else {
        file
    };
    if !(file.starts_with(b"MZ") && file.get(4..8) == Some(b"zimg")) {
        return Ok(file);
    }
    let word = |at: usize| Some(u32::from_le_bytes(*file.get(at..)?.first_chunk()?) as usize);
    let parts = || Some((file.get(24..56)?, file.get(word(8)?..)?.get(..word(12)?)?));
    let (method, payload) = parts().ok_or_else(|| Error::other("it is a cut EFI zboot file"))?;
    decompress(until_nul(method), payload)
}

fn decompress(method: &[u8], bytes: &[u8]) -> Result<Vec<u8>> {
    let damaged = |error| {
        Error::other(format!(
            "it does not unpack ({error}); copy or build the kernel again"
        ))
    };
    match method {
        b"gzip" => files::read_limited(GzDecoder::new(bytes), LIMIT).map_err(damaged),
        b"zstd" | b"zstd22" => {
            let decoder = StreamingDecoder::new(bytes).map_err(Error::other);
            decoder
                .and_then(|decoder| files::read_limited(decoder, LIMIT))
                .map_err(damaged)
        }
        _ => Err(Error::other(format!(
            "it is compressed with \"{}\", not gzip or zstd; pass the plain Image",
            method.escape_ascii()
        ))),
    }
}
