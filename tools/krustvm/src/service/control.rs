// SPDX-License-Identifier: GPL-2.0-only
//! Starts, restarts, stops and lists a user's services. Each is a QEMU with one device.

use std::env;
use std::io::{Error, Result, Write};
use std::os::unix::process::CommandExt;
use std::path::{self, Path};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use krustvm_format::{DeviceIds, Peer};
use serde_json::{Value, json};

use super::folder::{Folder, Record};
use super::{device, monitor};
use crate::fields::Fields;
use crate::files::at;
use crate::image::{Image, devices, peers};
use crate::qemu::CommandLine;
use crate::status::Status;
use crate::{SYSFS, checks, run};

const MACHINE: &str = "-M virt,gic-version=3 -accel kvm -cpu host -smp 1 -m 32M \
    -nodefaults -no-user-config -display none \
    -chardev file,id=console,path=console,append=on -serial chardev:console";
/// A service waits up to 128 s for its disk to start, and a minute more for an answer.
const PATIENCE: Duration = Duration::from_secs(240);
const POLL: Duration = Duration::from_millis(5);
const READY: &str = "ready";
/// The package's unit sets this variable to its own name.
const UNIT: &str = "KRUSTVM_UNIT";

/// Returns when the service is ready, and leaves it running.
pub fn start(path: &Path, wanted_device: Option<&str>, qemu: &Path) -> Result<()> {
    let record = record(path, wanted_device)?;
    let mut command = qemu_command(qemu, path, &record)?;
    let (kind, status) = (run::Kind::Protected(DeviceIds::NONE), || {
        Status::read(Path::new(SYSFS))
    });
    run::choose(Path::new(run::KIND), status, &kind)?;
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    checks::prepare(CommandLine::parse(words), status, &kind)?;

    let (name, folder) = (&record.name, Folder::of(&record.name)?);
    let Some((lock, console)) = folder.claim(&record)? else {
        return Err(Error::other(format!(
            "the service {name} is running already"
        )));
    };
    command.current_dir(folder.path()).process_group(0);
    command
        .stdin(lock)
        .stdout(console.try_clone()?)
        .stderr(console);
    let spawned = command.spawn();
    // From here on only QEMU has the lock.
    drop(command);
    let outcome = spawned.map_err(at(qemu)).and_then(|mut child| {
        wait_until_ready(&folder, 0).inspect_err(|_| drop(child.kill().and_then(|()| child.wait())))
    });
    outcome.or_else(|error| {
        folder.remove()?;
        Err(Error::other(format!(
            "the service {name} has not started: {error}"
        )))
    })
}

/// Returns when it is ready again.
pub fn restart(name: &str) -> Result<()> {
    let folder = Folder::of(name)?;
    if !folder.is_running()? {
        return Err(not_running(name));
    }
    let before = folder.console_bytes()?;
    let reset = monitor::execute(folder.path(), "system_reset", "RESET");
    let ready = reset.and_then(|()| wait_until_ready(&folder, before));
    ready.map_err(|error| Error::other(format!("the service {name} has not restarted: {error}")))
}

/// Returns when QEMU has ended. For a service that has failed, it only removes the record.
pub fn stop(name: &str) -> Result<()> {
    let folder = Folder::of(name)?;
    if !folder.path().exists() {
        return Err(not_running(name));
    }
    if folder.is_running()? {
        refuse_to_cross_systemd(name, &folder)?;
        let quit = monitor::execute(folder.path(), "quit", "SHUTDOWN");
        let ended = quit.and_then(|()| wait(|| Ok(!folder.is_running()?)));
        ended.map_err(|error| {
            Error::other(format!("the service {name} has not stopped: {error}"))
        })?;
    }
    folder.remove()
}

/// A unit would start its service again, since it cannot tell a stop from a failure.
fn refuse_to_cross_systemd(name: &str, folder: &Folder) -> Result<()> {
    match folder.record().and_then(|record| record.unit) {
        Some(unit) if env::var(UNIT).as_ref() != Ok(&unit) => Err(Error::other(format!(
            "systemd runs the service {name}, and would start it again; use systemctl stop {unit}"
        ))),
        _ => Ok(()),
    }
}

pub fn list(json: bool, out: &mut impl Write) -> Result<()> {
    let mut rows = Vec::new();
    for folder in Folder::all()? {
        if let Some(record) = folder.record() {
            rows.push(describe(&folder, record)?);
        }
    }
    if json {
        let objects: Value = rows.into_iter().map(Fields::json).collect();
        return writeln!(out, "{objects:#}");
    }
    for (index, row) in rows.into_iter().enumerate() {
        out.write_all(if index == 0 { b"" } else { b"\n" })?;
        row.show(false, out)?;
    }
    Ok(())
}

fn describe(folder: &Folder, record: Record) -> Result<Fields> {
    let console = folder.console(0)?;
    let starts = console.lines().filter(|line| *line == READY).count();
    let last_message = console.lines().rfind(|line| *line != READY);
    let state = if folder.is_running()? {
        "running"
    } else {
        "ended"
    };
    Ok(Fields(vec![
        ("name", json!(record.name)),
        ("version", json!(record.version)),
        ("state", json!(state)),
        ("device", json!(record.device)),
        ("clients", json!(record.clients)),
        ("restarts", json!(starts.saturating_sub(1))),
        ("last_message", json!(last_message.unwrap_or_default())),
    ]))
}

fn not_running(name: &str) -> Error {
    Error::other(format!(
        "you are running no service {name}; krustvm service list shows yours, and each user has their own"
    ))
}

fn record(path: &Path, wanted_device: Option<&str>) -> Result<Record> {
    let image = Image::read(path)?;
    let clients: Vec<_> = peers::names(&image.peers, Peer::CLIENT).collect();
    let kind = devices::names(&image.devices)
        .next()
        .filter(|_| !clients.is_empty());
    let kind = kind.ok_or_else(|| at(path)("it is not an image from krustvm service build"))?;
    Ok(Record {
        name: String::from_utf8_lossy(image.manifest.name()).into_owned(),
        version: image.manifest.version,
        device: device::choose(Path::new("/sys/bus/pci/devices"), &kind, wanted_device)?,
        clients,
        unit: env::var(UNIT).ok(),
    })
}

/// It is to run in the service's folder.
fn qemu_command(qemu: &Path, image: &Path, record: &Record) -> Result<Command> {
    let is_on_the_path = qemu.components().count() == 1;
    let mut command = Command::new(if is_on_the_path {
        qemu.into()
    } else {
        path::absolute(qemu)?
    });
    command
        .args(MACHINE.split(' '))
        .args(["-name", &record.name]);
    command.args([
        "-qmp",
        &format!("unix:{},server=on,wait=off", monitor::SOCKET),
    ]);
    command.args([
        "-device",
        &format!("vfio-pci,host={},rombar=0", record.device),
    ]);
    command.arg("-kernel").arg(path::absolute(image)?);
    Ok(command)
}

/// Reads the console from the byte `start` on.
fn wait_until_ready(folder: &Folder, start: u64) -> Result<()> {
    wait(|| {
        let is_running = folder.is_running()?;
        let console = folder.console(start)?;
        if console.lines().any(|line| line == READY) {
            return Ok(true);
        }
        match console
            .lines()
            .find_map(|line| line.strip_prefix("error: "))
        {
            Some(cause) if !cause.starts_with("kvm run failed") => Err(Error::other(cause)),
            Some(_) => Err(Error::other(
                "the kernel has stopped it; krustvm status says why",
            )),
            None if is_running => Ok(false),
            None => Err(Error::other(format!(
                "QEMU has ended, and krustvm status may say more\n{console}"
            ))),
        }
    })
}

fn wait(mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !is_done()? {
        if Instant::now() > deadline {
            return Err(Error::other(format!(
                "nothing has happened in {} s",
                PATIENCE.as_secs()
            )));
        }
        sleep(POLL);
    }
    Ok(())
}
