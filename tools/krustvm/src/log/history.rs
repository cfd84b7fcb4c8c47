// SPDX-License-Identifier: GPL-2.0-only
//! What the entries of a log say, for people.

use std::collections::HashMap;
use std::fmt::{self, Display};

use krustvm_format::log::{Entry, event};
use krustvm_format::{DeviceIds, Digest, until_nul};
use serde_json::{Value, json};

use crate::fields::Fields;
use crate::image::devices;

/// The service that a question is about.
#[derive(Clone, Copy)]
pub struct Service<'a> {
    pub name: &'a str,
    pub version: Option<u32>,
}

pub struct Event<'a> {
    entry: &'a Entry,
    kind: &'static str,
    /// For a link, the launch of its service, unless the log has lost that.
    service: Option<&'a Entry>,
}

/// To Rcore a restart is an end, and a launch of the same image.
pub fn events(entries: &[Entry]) -> Vec<Event<'_>> {
    let mut launches: HashMap<u64, &Entry> = HashMap::new();
    let mut ended: HashMap<Digest, usize> = HashMap::new();
    let mut events = Vec::new();
    for entry in entries {
        let ended = ended.entry(entry.measurement).or_default();
        let kind = match entry.event {
            event::LAUNCH if is_signed(entry) && *ended != 0 => {
                *ended -= 1;
                "restart"
            }
            event::LAUNCH => "launch",
            event::END => {
                *ended += 1;
                "end"
            }
            event::LINK => "link",
            event::ASSIGN => "assign",
            event::SAVE => "save",
            event::RESUME => "resume",
            _ => "unknown",
        };
        launches.entry(entry.vm).or_insert(entry);
        let service = launches
            .get(&entry.detail)
            .copied()
            .filter(|_| entry.event == event::LINK);
        events.push(Event {
            entry,
            kind,
            service,
        });
    }
    events
}

fn is_signed(entry: &Entry) -> bool {
    entry.signer != [0; 32]
}

impl Event<'_> {
    pub fn is_link_to(&self, wanted: Service) -> bool {
        self.service.is_some_and(|service| {
            until_nul(&service.name) == wanted.name.as_bytes()
                && wanted
                    .version
                    .is_none_or(|version| version == service.version)
        })
    }

    pub fn fields(&self) -> Fields {
        Fields(vec![
            ("number", json!(self.entry.number)),
            ("milliseconds", json!(self.entry.milliseconds)),
            ("event", json!(self.kind)),
            ("vm", vm_json(self.entry)),
            ("service", json!(self.service.map(vm_json))),
            ("device", json!(self.device())),
        ])
    }

    fn device(&self) -> Option<String> {
        let mut kinds = DeviceIds::NONE;
        kinds.add(self.entry.detail as u32);
        devices::names(&kinds)
            .next()
            .filter(|_| self.entry.event == event::ASSIGN)
    }
}

impl Display for Event<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Entry {
            number,
            milliseconds,
            ..
        } = self.entry;
        let seconds = format!("{}.{:03}", milliseconds / 1000, milliseconds % 1000);
        write!(
            out,
            "{number:>5} {seconds:>10} s  {:<8}{}",
            self.kind,
            vm_text(self.entry)
        )?;
        match (self.service, self.device()) {
            (Some(service), _) => write!(out, ", to {}", vm_text(service)),
            (_, Some(kind)) => write!(out, ", gets {kind}"),
            _ => Ok(()),
        }
    }
}

fn vm_json(entry: &Entry) -> Value {
    if !is_signed(entry) {
        return json!({ "handle": entry.vm });
    }
    json!({
        "handle": entry.vm,
        "name": String::from_utf8_lossy(until_nul(&entry.name)),
        "version": entry.version,
        "signer": hex::encode(entry.signer),
        "measurement": hex::encode(entry.measurement),
    })
}

fn vm_text(entry: &Entry) -> String {
    if !is_signed(entry) {
        return format!("unsigned VM {}", entry.vm);
    }
    let (name, signer) = (
        until_nul(&entry.name).escape_ascii(),
        hex::encode(&entry.signer[..8]),
    );
    format!("{name} version {} by {signer}", entry.version)
}
