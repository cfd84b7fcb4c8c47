// SPDX-License-Identifier: GPL-2.0-only
//! The two ways from a program to Rcore: the guest driver's files, or else the paravisor's mailbox.
//!
//! Both take the same requests and give the same replies, and both are only for root.

use std::fs::{File, OpenOptions};
use std::io::{Error, ErrorKind, Read, Result, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process;

use krustvm_format::paravisor::mailbox::{self, refusal};

use crate::files::at;

const EPERM: i32 = 1;
const EACCES: i32 = 13;
const ERANGE: i32 = 34;
const ENOKEY: i32 = 126;
const EKEYREJECTED: i32 = 129;

const NO_WAY: &str = "this is not a protected VM that has KrustVM's driver or a signed image's \
                      paravisor; start it from an image that `krustvm image build` has signed";
const NOT_ROOT: &str = "only root may ask for a report or a sealing key";
const UNSIGNED: &str = "this VM did not start from a signed image";
const NO_SECRET: &str = "the host's firmware passed no platform secret";
const FORBIDDEN: &str = "the image's policy does not allow this";
const LATER_VERSION: &str = "that key belongs to a later version of this image";

/// A program that reads all of the configuration space, as `lspci -xxxx` does, wipes a reply.
const ATTEMPTS: usize = 3;

#[derive(Clone, Copy)]
pub enum Service {
    Report,
    SealingKey,
}

pub fn ask(service: Service, request: &[u8]) -> Result<Vec<u8>> {
    let (device, command) = match service {
        Service::Report => ("/dev/krustvm-report", mailbox::REPORT),
        Service::SealingKey => ("/dev/krustvm-sealing-key", mailbox::SEALING_KEY),
    };
    let device = Path::new(device);
    if device.exists() {
        return ask_driver(device, request);
    }
    let function = format!("/sys/bus/pci/devices/{:04x}:00:00.0", mailbox::DOMAIN);
    Mailbox::open(Path::new(&function))?.ask(command, request)
}

fn ask_driver(device: &Path, request: &[u8]) -> Result<Vec<u8>> {
    let exchange = || {
        let mut file = OpenOptions::new().read(true).write(true).open(device)?;
        let mut reply = Vec::new();
        file.write_all(request)?;
        file.read_to_end(&mut reply).map(|_| reply)
    };
    exchange().map_err(|error: Error| {
        Error::other(match error.raw_os_error() {
            Some(EKEYREJECTED) => UNSIGNED,
            Some(ENOKEY) => NO_SECRET,
            Some(EPERM) => FORBIDDEN,
            Some(ERANGE) => LATER_VERSION,
            _ => return at(device)(error),
        })
    })
}

/// The mailbox, which this process has to itself.
struct Mailbox {
    config: File,
    _lock: File,
}

impl Mailbox {
    /// `function` is its folder in sysfs.
    fn open(function: &Path) -> Result<Self> {
        let config = function.join("config");
        // A real machine may have a device at this address, and that must not be written to.
        let mut identity = [0; mailbox::IDENTITY.len()];
        match File::open(&config).and_then(|mut file| file.read_exact(&mut identity)) {
            Ok(()) if identity == mailbox::IDENTITY => {}
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(at(&config)(error)),
            _ => return Err(Error::other(NO_WAY)),
        }

        let open = || {
            let config = OpenOptions::new().read(true).write(true).open(&config)?;
            // Any user could open `config` and hold its lock for ever. Only root can open this
            // file, and that does nothing until it is written to.
            let lock = File::options().write(true).open(function.join("rescan"))?;
            lock.lock()?;
            Ok(Self {
                config,
                _lock: lock,
            })
        };
        open().map_err(explain)
    }

    fn ask(&self, command: u8, request: &[u8]) -> Result<Vec<u8>> {
        // The rest of the word tells this process's reply from any other's.
        let command = process::id() << 8 | u32::from(command);
        for _ in 0..ATTEMPTS {
            let (status, reply) = self.exchange(command, request).map_err(explain)?;
            // This wipes the reply. If it is still ours, nothing has wiped or replaced it before.
            if self.word(mailbox::RECEIPT).map_err(explain)? == command {
                return check_status(status).map(|()| reply);
            }
        }
        Err(Error::other(
            "another program keeps using the paravisor's mailbox; end it, and try again",
        ))
    }

    /// Gives the status and the reply.
    fn exchange(&self, command: u32, request: &[u8]) -> Result<(u32, Vec<u8>)> {
        let mut message = request.to_vec();
        message.resize(mailbox::REQUEST_BYTES, 0);
        message.extend(command.to_le_bytes());
        let config = &self.config;
        config.write_all_at(&message, mailbox::REQUEST as u64)?;

        let status = self.word(mailbox::STATUS)?;
        let size = self.word(mailbox::REPLY_SIZE)? as usize;
        let mut reply = vec![0; size.min(mailbox::RECEIPT - mailbox::REPLY)];
        config.read_exact_at(&mut reply, mailbox::REPLY as u64)?;
        Ok((status, reply))
    }

    fn word(&self, offset: usize) -> Result<u32> {
        let mut word = [0; 4];
        self.config.read_exact_at(&mut word, offset as u64)?;
        Ok(u32::from_le_bytes(word))
    }
}

fn check_status(status: u32) -> Result<()> {
    Err(Error::other(match status {
        0 => return Ok(()),
        refusal::NO_SECRET => NO_SECRET.into(),
        refusal::POLICY => FORBIDDEN.into(),
        refusal::NEWER_IMAGE => LATER_VERSION.into(),
        _ => format!("the paravisor has refused the request, with Rcore's error {status}"),
    }))
}

/// Puts an error from the mailbox's files into words.
fn explain(error: Error) -> Error {
    Error::other(match (error.raw_os_error(), error.kind()) {
        (Some(EACCES), _) => NOT_ROOT.into(),
        // Linux ends the file after its header for a reader without that capability.
        (_, ErrorKind::UnexpectedEof) => format!("{NOT_ROOT}, and only with CAP_SYS_ADMIN"),
        (Some(EPERM), _) => "the kernel's lockdown forbids writes to the paravisor's mailbox; \
                             sign the image without lockdown="
            .into(),
        _ => format!("the paravisor's mailbox in /sys/bus/pci cannot be used: {error}"),
    })
}
