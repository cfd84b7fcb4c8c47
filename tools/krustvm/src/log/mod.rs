// SPDX-License-Identifier: GPL-2.0-only
//! `krustvm log`: reads the host's copy of Rcore's log, and checks it against a report.

mod chain;
mod history;

use std::collections::HashSet;
use std::io::{Result, Write};
use std::path::Path;

use krustvm_format::log::{Entry, EntryBytes};
use krustvm_format::until_nul;
use serde_json::Value;

use crate::attest::Claims;
use crate::fields::Fields;
use crate::files::{self, at};
use crate::tool::say;
use history::{Event, Service};

/// Where the host has its copy.
pub const FILE: &str = "/proc/krustvm_log";
const LIMIT: u64 = 1 << 30;

fn read(path: &Path) -> Result<Vec<Entry>> {
    if path == Path::new(FILE) && !path.exists() {
        return Err(at(path)(
            "only a KrustVM host with attestation has it; elsewhere, give --log a copy",
        ));
    }
    let bytes = files::read(path, LIMIT)?;
    let (entries, []): (&[EntryBytes], _) = bytes.as_chunks() else {
        return Err(at(path)(format!(
            "it is cut short, or is no copy of {FILE}"
        )));
    };
    // Two copies that have been joined overlap.
    let mut seen = HashSet::new();
    let distinct = entries.iter().filter(|&entry| seen.insert(entry));
    Ok(distinct.map(Entry::parse).collect())
}

/// Prints every event, or only the links to the `service` with that name and `version`.
pub fn show(
    path: &Path,
    service: Option<&str>,
    version: Option<u32>,
    json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let entries = read(path)?;
    let is_unknown = |name: &&str| {
        !entries
            .iter()
            .any(|entry| until_nul(&entry.name) == name.as_bytes())
    };
    if let Some(name) = service.filter(is_unknown) {
        say(format!("this log has no VM with the name {name:?}"));
    }
    let service = service.map(|name| Service { name, version });
    let mut events = history::events(&entries);
    events.retain(|event| service.is_none_or(|service| event.is_link_to(service)));
    if let Some(first) = chain::check(&entries, None).first() {
        say(format!("this log is not whole: {first}"));
    }
    if json {
        let objects: Value = events.iter().map(Event::fields).map(Fields::json).collect();
        return writeln!(out, "{objects:#}");
    }
    events.iter().try_for_each(|event| writeln!(out, "{event}"))
}

/// Gives the exit code. The `claims` are those of a report that has passed.
pub fn verify(path: &Path, claims: &Claims, json: bool, out: &mut impl Write) -> Result<u8> {
    let entries = read(path)?;
    let position = claims
        .log
        .ok_or_else(|| std::io::Error::other("the report is from an Rcore that keeps no log"))?;
    let faults = chain::check(&entries, Some(position));
    if !faults.is_empty() {
        faults
            .iter()
            .for_each(|fault| say(format!("wrong log: {fault}")));
        return Ok(1);
    }
    let fields = vec![
        ("verified", position.count.into()),
        ("later", (entries.len() as u64 - position.count).into()),
        ("head", hex::encode(position.head).into()),
    ];
    Fields(fields).show(json, out).map(|()| 0)
}
