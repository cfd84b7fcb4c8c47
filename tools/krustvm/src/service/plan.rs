// SPDX-License-Identifier: GPL-2.0-only
//! Checks a service's file, and turns it into what its image holds.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use ed25519_dalek::VerifyingKey;
use hex::FromHex;
use humantime::format_duration;
use krustvm_format::{DeviceIds, Peer, Peers};
use krustvm_service::config::{Client, Config, FIRST_RANGE, Mac, Owner};
use toml::Spanned;
use zerocopy::FromZeros;

use super::file::{self, Driver, File, Mistake, read};
use crate::image::{devices, peers, size};

const YEAR: Duration = Duration::from_secs(31_557_600);
const USUAL_POLL: Duration = Duration::from_micros(100);
const POLLS: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_secs(10);
const DISK_RESTARTS: RangeInclusive<Duration> = Duration::from_secs(1)..=YEAR;
/// After each restart, a card takes some seconds to negotiate its link.
const CARD_RESTARTS: RangeInclusive<Duration> = Duration::from_secs(10)..=YEAR;
/// No range ends beyond this, so that no sum of the service's overflows.
const MOST_DISK_BYTES: u64 = 1 << 60;
/// The kinds of Intel 82576 that have a copper port of their own.
const CARDS: [&str; 4] = ["8086:10c9", "8086:10e8", "8086:150a", "8086:1526"];

pub struct Plan {
    pub name: [u8; 31],
    pub version: u32,
    pub driver: Driver,
    pub is_encrypted: bool,
    pub device: DeviceIds,
    pub peers: Peers,
    pub config: Config,
}

impl Plan {
    /// Keys' files are looked for in `folder`. A client without a signer has the service's `own`.
    pub fn parse(text: &str, folder: &Path, own: &VerifyingKey) -> Result<Self, String> {
        let plan = file::parse(text).and_then(|file| Self::new(&file, folder, own));
        plan.map_err(|mistake| mistake.explain(text))
    }

    fn new(file: &File, folder: &Path, own: &VerifyingKey) -> Result<Self, Mistake> {
        let mut plan = Self {
            name: read(&file.name, peers::service_name)?,
            version: file.version.unwrap_or(1),
            driver: file.driver,
            is_encrypted: is_encrypted(file)?,
            device: read(&file.device, |text| device(text, file.driver))?,
            peers: Peers::default(),
            config: Config::new_zeroed(),
        };
        let poll = duration(file.poll.as_ref(), POLLS)?.unwrap_or(USUAL_POLL);
        plan.config.poll_microseconds = poll.as_micros() as u64;
        let restarts = match file.driver {
            Driver::Nvme => DISK_RESTARTS,
            Driver::Igb => CARD_RESTARTS,
        };
        let restart = duration(file.restart.as_ref(), restarts)?.unwrap_or_default();
        plan.config.restart_milliseconds = restart.as_millis() as u64;

        if file.client.is_empty() {
            return Err(Mistake::at(&file.name, "this service has no [[client]]"));
        }
        if let Some(extra) = file.client.get(Peers::MOST) {
            let cause = format!("a service has {} clients at most", Peers::MOST);
            return Err(Mistake::at(extra, cause));
        }
        for client in &file.client {
            plan.add(client, folder, own)?;
        }
        Ok(plan)
    }

    fn add(
        &mut self,
        given: &Spanned<file::Client>,
        folder: &Path,
        own: &VerifyingKey,
    ) -> Result<(), Mistake> {
        let file::Client { name, signer, .. } = given.get_ref();
        let signer = signer
            .as_ref()
            .map(|text| read(text, |text| peers::signer(text, folder)));
        let peer = Peer {
            signer: signer.unwrap_or(Ok(*own))?.to_bytes(),
            role: Peer::CLIENT,
            name: read(name, peers::client_name)?,
        };
        if self.peers.iter().any(|other| *other == peer) {
            return Err(Mistake::at(name, "this client is there twice"));
        }
        let mut client = Client::new_zeroed();
        client.owner = Owner {
            signer: peer.signer,
            name: padded(peer.name),
        };
        match self.driver {
            Driver::Nvme => give_range(&mut client, given, self.config.clients())?,
            Driver::Igb => give_address(&mut client, given, self.config.clients())?,
        }
        let number = self.config.clients().len();
        self.peers.0[number] = peer;
        self.config.clients[number] = client;
        self.config.client_count += 1;
        Ok(())
    }
}

pub fn padded<const N: usize>(name: [u8; 31]) -> [u8; N] {
    std::array::from_fn(|index| name.get(index).copied().unwrap_or(0))
}

fn is_encrypted(file: &File) -> Result<bool, Mistake> {
    match (file.driver, &file.encryption) {
        (Driver::Nvme, wish) => Ok(wish.as_ref().is_none_or(|wish| *wish.get_ref())),
        (Driver::Igb, None) => Ok(false),
        (Driver::Igb, Some(wish)) => Err(Mistake::at(wish, "encryption is only for a disk")),
    }
}

fn device(text: &str, driver: Driver) -> Result<DeviceIds, String> {
    let kind = devices::parse([text])?;
    let is_a_card = devices::names(&kind).all(|name| CARDS.contains(&&*name));
    match (driver, is_a_card) {
        (Driver::Igb, false) => Err(format!(
            "the igb driver is for these cards: {}",
            CARDS.join(", ")
        )),
        (Driver::Nvme, true) => Err("that is a network card, whose driver is \"igb\"".into()),
        _ => Ok(kind),
    }
}

fn duration(
    given: Option<&Spanned<String>>,
    allowed: RangeInclusive<Duration>,
) -> Result<Option<Duration>, Mistake> {
    let parse = |text: &str| {
        let time = humantime::parse_duration(text).ok();
        time.filter(|time| allowed.contains(time)).ok_or_else(|| {
            let (least, most) = (
                format_duration(*allowed.start()),
                format_duration(*allowed.end()),
            );
            format!(
                "{text:?} is not a time from {least} to {most}, with a unit such as us, s, min or h"
            )
        })
    };
    given.map(|text| read(text, parse)).transpose()
}

fn give_range(
    client: &mut Client,
    given: &Spanned<file::Client>,
    others: &[Client],
) -> Result<(), Mistake> {
    let file::Client {
        start,
        size,
        reuse,
        mac,
        ..
    } = given.get_ref();
    if let Some(mac) = mac {
        return Err(Mistake::at(mac, "mac is only for a network card"));
    }
    let (Some(start), Some(size)) = (start, size) else {
        let cause = "this client needs the start and the size of its range of the disk";
        return Err(Mistake::at(given, cause));
    };
    let bytes = |text: &str| size::parse(text, "10G").map_err(|what| format!("it needs {what}"));
    (client.start, client.size) = (read(start, bytes)?, read(size, bytes)?);
    client.may_reuse = reuse.as_ref().is_some_and(|wish| *wish.get_ref()).into();
    let end = client.start.saturating_add(client.size);
    if client.start < FIRST_RANGE {
        return Err(Mistake::at(
            start,
            "the disk's label lies there; start at \"1M\" or later",
        ));
    }
    if client.size == 0 || end > MOST_DISK_BYTES {
        return Err(Mistake::at(
            size,
            "a range has at least 4K, and ends below 1048576T",
        ));
    }
    let overlaps = |other: &&Client| client.start < other.start + other.size && other.start < end;
    if let Some(other) = others.iter().find(overlaps) {
        let (name, end) = (other.owner.shown(), (other.start + other.size) >> 10);
        let cause = format!("this range overlaps that of {name}, which ends at {end}K");
        return Err(Mistake::at(start, cause));
    }
    Ok(())
}

fn give_address(
    client: &mut Client,
    given: &Spanned<file::Client>,
    others: &[Client],
) -> Result<(), Mistake> {
    let file::Client {
        start,
        size,
        reuse,
        mac,
        ..
    } = given.get_ref();
    let only_for_disks = "start, size and reuse are only for a disk";
    if let Some(stray) = start.as_ref().or(size.as_ref()) {
        return Err(Mistake::at(stray, only_for_disks));
    }
    if let Some(stray) = reuse {
        return Err(Mistake::at(stray, only_for_disks));
    }
    let mac = mac
        .as_ref()
        .ok_or_else(|| Mistake::at(given, "this client needs a mac"))?;
    client.mac = read(mac, address)?;
    if let Some(other) = others.iter().find(|other| other.mac == client.mac) {
        return Err(Mistake::at(
            mac,
            format!("{} has that address", other.owner.shown()),
        ));
    }
    Ok(())
}

fn address(text: &str) -> Result<Mac, String> {
    let byte = |digits| <[u8; 1]>::from_hex(digits).ok().map(|[byte]| byte);
    let bytes: Option<Vec<u8>> = text.trim().split([':', '-']).map(byte).collect();
    let mac: Mac = bytes
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or_else(|| format!("{text:?} is not a MAC address such as \"52:54:00:12:34:56\""))?;
    if mac == Mac::default() || mac[0] & 1 != 0 {
        return Err(format!(
            "{text:?} is zero or a group's address; its first byte must be even"
        ));
    }
    Ok(mac)
}
