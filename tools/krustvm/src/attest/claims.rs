// SPDX-License-Identifier: GPL-2.0-only
//! What Rcore says in a report's payload.

use coset::cbor::Value;
use krustvm_format::log::Position;
use krustvm_format::report::{
    DBGSTAT, DEBUG_DISABLED_SINCE_BOOT, DEBUG_ENABLED, DEVICES_FORMAT, DEVICES_PROFILE, EAT_NONCE,
    EAT_PROFILE, FORMAT, MOVABLE_FORMAT, MOVABLE_PROFILE, PROFILE, SWNAME, SWVERSION, UEID,
};
use krustvm_format::{DeviceIds, Policy};
use serde_json::json;

use super::map::Map;
use crate::fields::Fields;
use crate::image::{devices, policy};

pub struct Claims {
    pub rcore: [u8; 32],
    /// Names the machine, from format 3 on.
    pub ueid: Option<Vec<u8>>,
    pub dma_protected: bool,
    /// Format 1 allows a report without it.
    pub open_masters: Option<String>,
    pub secret_exposed: bool,
    pub debug_console: bool,
    pub is_movable: bool,
    /// The kinds of PCI device that the VM takes, and the kind of each that it has now.
    pub allowed_devices: DeviceIds,
    pub devices: DeviceIds,
    pub measurement: [u8; 32],
    pub signer: [u8; 32],
    pub name: String,
    pub version: u32,
    pub policy: Policy,
    pub data: [u8; 64],
    pub ram: Vec<(u64, u64)>,
    /// Absent if that Rcore keeps no log.
    pub log: Option<Position>,
}

/// The claims that had text keys until format 3 gave them registered ones.
struct Registered<'a> {
    data: &'a [u8],
    ueid: Option<&'a [u8]>,
    debug_console: bool,
    name: &'a str,
    version: u32,
}

impl<'a> Registered<'a> {
    fn from_text_keys(map: &'a Map, debug_console: bool) -> Option<Self> {
        Some(Self {
            data: map.bytes("data")?,
            ueid: None,
            debug_console,
            name: map.text("name")?,
            version: map.number("version")?,
        })
    }

    fn from_eat(map: &'a Map, profile: &str) -> Option<Self> {
        if map.text(EAT_PROFILE)? != profile {
            return None;
        }
        let debug_console = match map.number(DBGSTAT)? {
            DEBUG_ENABLED => true,
            DEBUG_DISABLED_SINCE_BOOT => false,
            _ => return None,
        };
        let version = map.get(SWVERSION)?.as_array()?.first()?.as_text()?;
        Some(Self {
            data: map.bytes(EAT_NONCE)?,
            ueid: Some(map.bytes(UEID)?),
            debug_console,
            name: map.text(SWNAME)?,
            version: version.parse().ok()?,
        })
    }
}

fn device_ids(list: &Value) -> Option<DeviceIds> {
    let mut ids = DeviceIds::NONE;
    for (index, id) in list.as_array()?.iter().enumerate() {
        *ids.0.get_mut(index)? = id.as_integer()?.try_into().ok()?;
    }
    Some(ids)
}

fn log_position(pair: &Value) -> Option<Position> {
    let [count, head] = pair.as_array()?.as_slice() else {
        return None;
    };
    Some(Position {
        count: count.as_integer()?.try_into().ok()?,
        head: head.as_bytes()?.as_slice().try_into().ok()?,
    })
}

impl Claims {
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let map = Map::parse(payload)?;
        let format = map.number("format")?;
        let registered = match format {
            1 => Registered::from_text_keys(&map, false)?,
            2 => Registered::from_text_keys(&map, map.boolean("debug_console")?)?,
            FORMAT => Registered::from_eat(&map, PROFILE)?,
            MOVABLE_FORMAT => Registered::from_eat(&map, MOVABLE_PROFILE)?,
            DEVICES_FORMAT => Registered::from_eat(&map, DEVICES_PROFILE)?,
            _ => return None,
        };
        let ids = |key| match format {
            DEVICES_FORMAT => device_ids(map.get(key)?),
            _ => Some(DeviceIds::NONE),
        };
        let whole = |value: &Value| u64::try_from(value.as_integer()?).ok();
        let range = |pair: &Value| match pair.as_array()?.as_slice() {
            [start, size] => Some((whole(start)?, whole(size)?)),
            _ => None,
        };
        let ranges = map.get("ram")?.as_array()?;
        Some(Self {
            rcore: map.bytes("rcore")?.try_into().ok()?,
            ueid: registered.ueid.map(Vec::from),
            dma_protected: map.boolean("dma_protected")?,
            open_masters: map.text("open_masters").map(String::from),
            secret_exposed: map.boolean("secret_exposed")?,
            debug_console: registered.debug_console,
            is_movable: format == MOVABLE_FORMAT && map.boolean("movable")?,
            allowed_devices: ids("allowed_devices")?,
            devices: ids("devices")?,
            measurement: map.bytes("measurement")?.try_into().ok()?,
            signer: map.bytes("signer")?.try_into().ok()?,
            name: registered.name.into(),
            version: registered.version,
            policy: Policy {
                calls: map.number("calls")?,
                max_vcpus: map.number("max_vcpus")?,
                max_granted: map.number("max_granted")?,
            },
            data: registered.data.try_into().ok()?,
            ram: ranges.iter().map(range).collect::<Option<_>>()?,
            log: map.get("log").and_then(log_position),
        })
    }

    pub fn fields(&self) -> Fields {
        let ram = self
            .ram
            .iter()
            .map(|(start, size)| format!("{start:#x}+{size:#x}"));
        let masters = self
            .open_masters
            .iter()
            .flat_map(|names| names.split_whitespace());
        let mut fields = vec![
            ("measurement", json!(hex::encode(self.measurement))),
            ("signer", json!(hex::encode(self.signer))),
            ("name", json!(self.name)),
            ("version", json!(self.version)),
        ];
        fields.extend(policy::fields(&self.policy));
        fields.extend([
            ("ram", ram.collect()),
            ("rcore", json!(hex::encode(self.rcore))),
            ("dma_protected", json!(self.dma_protected)),
            ("open_masters", masters.collect()),
            ("secret_exposed", json!(self.secret_exposed)),
            ("debug_console", json!(self.debug_console)),
            ("movable", json!(self.is_movable)),
            ("allowed_devices", devices::json(&self.allowed_devices)),
            ("devices", devices::json(&self.devices)),
        ]);
        Fields(fields)
    }
}
