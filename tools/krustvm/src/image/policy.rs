// SPDX-License-Identifier: GPL-2.0-only
//! A policy, as a TOML file and as text for people.

use std::io::Result;
use std::path::Path;

use ed25519_dalek::VerifyingKey;
use krustvm_format::{DeviceIds, Peers, Platforms, Policy, calls};
use serde_json::{Value as Json, json};
use toml::{Table, Value};

use super::{devices, peers, platforms, size};
use crate::files::{self, at};

const CALLS: [(&str, u32); 5] = [
    ("grant", calls::GRANT),
    ("share", calls::SHARE),
    ("relinquish", calls::RELINQUISH),
    ("report", calls::REPORT),
    ("sealing-key", calls::SEALING_KEY),
];

/// What a policy's file says.
pub struct Wishes {
    pub policy: Policy,
    pub dma_pool: Option<u64>,
    /// Present if the VM is to be movable.
    pub platforms: Option<Platforms>,
    pub devices: DeviceIds,
    pub services: Peers,
}

impl Default for Wishes {
    fn default() -> Self {
        Self {
            policy: Policy::OPEN,
            dma_pool: None,
            platforms: None,
            devices: DeviceIds::NONE,
            services: Peers::default(),
        }
    }
}

/// `signer` is the image's.
pub fn read(path: &Path, signer: &VerifyingKey) -> Result<Wishes> {
    let text = files::text(&files::read_small(path)?).ok_or_else(|| at(path)("it is not text"))?;
    parse(&text, path.parent().unwrap_or(path), signer).map_err(at(path))
}

fn parse(text: &str, folder: &Path, signer: &VerifyingKey) -> std::result::Result<Wishes, String> {
    let (mut policy, mut pool, mut platforms) = (Policy::OPEN, None, None);
    let (mut devices, mut services) = (DeviceIds::NONE, Peers::default());
    let table = text.parse::<Table>().map_err(|error| {
        // Blank lines are gone, so a line's number would mislead.
        let before = error
            .span()
            .and_then(|span| text.get(..span.start))
            .unwrap_or_default();
        let line = text
            .lines()
            .nth(before.matches('\n').count())
            .or(text.lines().last());
        format!("{} in {:?}", error.message(), line.unwrap_or_default())
    })?;
    if table.is_empty() {
        return Err("it sets nothing; for no limits, leave out --policy".into());
    }
    for (key, value) in &table {
        let needs = |what: &str| format!("{key} needs {what}");
        let size = || size::parse(&as_text(value), "64M").map_err(|what| needs(&what));
        match key.as_str() {
            "calls" => {
                let known = CALLS.map(|(name, _)| name).join(", ");
                policy.calls =
                    mask(value).ok_or_else(|| needs(&format!("a list from: {known}")))?;
            }
            "max_vcpus" => {
                let count = value.as_integer().and_then(|count| count.try_into().ok());
                policy.max_vcpus = count
                    .filter(|&n| n > 0)
                    .ok_or_else(|| needs("1 or more, without quotes"))?;
            }
            "max_granted" => policy.max_granted = size()?,
            "dma_pool" => pool = Some(size()?),
            "movable" => platforms = movable(value, folder)?,
            "devices" => devices = kinds_of_device(value)?,
            "services" => {
                services = peers::services(value, folder, signer)
                    .map_err(|error| format!("services: {error}"))?;
            }
            _ => {
                return Err(format!(
                    "{key:?} is not calls, max_vcpus, max_granted, dma_pool, movable, devices or services"
                ));
            }
        }
    }
    if pool.is_some_and(|pool| pool > policy.max_granted) {
        return Err("dma_pool is larger than max_granted".into());
    }
    if pool.is_some_and(|pool| pool != 0) && policy.calls & calls::SHARE == 0 {
        return Err("dma_pool needs \"share\" in calls".into());
    }
    Ok(Wishes {
        policy,
        dma_pool: pool,
        platforms,
        devices,
        services,
    })
}

fn kinds_of_device(value: &Value) -> std::result::Result<DeviceIds, String> {
    let needs = "devices needs a list of ids in quotes, such as [\"8086:10c9\"]";
    let names = value.as_array().ok_or(needs)?.iter().map(Value::as_str);
    devices::parse(names.collect::<Option<Vec<_>>>().ok_or(needs)?)
        .map_err(|error| format!("devices: {error}"))
}

/// A key's file is looked for in `folder`.
fn movable(value: &Value, folder: &Path) -> std::result::Result<Option<Platforms>, String> {
    let needs = "movable needs true, false, or a list of platform keys in quotes";
    if let Value::Boolean(is_movable) = value {
        return Ok(is_movable.then(Platforms::default));
    }
    let place = |item: &Value| {
        let text = item.as_str()?;
        let file = folder.join(text);
        Some(if file.exists() { file } else { text.into() })
    };
    let given = value.as_array().ok_or(needs)?.iter().map(place);
    let platforms = platforms::read(given.collect::<Option<Vec<_>>>().ok_or(needs)?);
    platforms
        .map(Some)
        .map_err(|error| format!("movable: {error}"))
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn mask(list: &Value) -> Option<u32> {
    let bit = |item: &Value| CALLS.iter().find(|(name, _)| Some(*name) == item.as_str());
    list.as_array()?
        .iter()
        .try_fold(0, |mask, item| Some(mask | bit(item)?.1))
}

/// With null for no limit.
pub fn fields(policy: &Policy) -> [(&'static str, Json); 3] {
    let allowed = CALLS
        .iter()
        .filter(|(_, bit)| policy.calls & bit != 0)
        .map(|(name, _)| *name);
    [
        ("calls", allowed.collect()),
        (
            "max_vcpus",
            json!(Some(policy.max_vcpus).filter(|&most| most != u32::MAX)),
        ),
        (
            "max_granted",
            json!(Some(policy.max_granted).filter(|&most| most != u64::MAX)),
        ),
    ]
}
