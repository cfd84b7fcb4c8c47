// SPDX-License-Identifier: GPL-2.0-only
//! The services that a client's image names, and the clients that a service's names.

use std::path::Path;

use ed25519_dalek::VerifyingKey;
use krustvm_format::paravisor::MOST_SERVICES;
use krustvm_format::{Peer, Peers, until_nul};
use serde::Deserialize;
use serde_json::Value;

use super::io_path::IoPath;
use super::kernel::Kernel;
use crate::keys;

const NAME_BYTES: usize = 31;

/// Checks a client's name, which is as `image build --name` has given it.
pub fn client_name(text: &str) -> Result<[u8; NAME_BYTES], String> {
    let is_printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if !is_printable || text != text.trim() || !(1..=NAME_BYTES).contains(&text.len()) {
        return Err(format!(
            "{text:?} cannot be a client's name, which has 1 to {NAME_BYTES} ASCII characters and no space at an end"
        ));
    }
    let mut name = [0; NAME_BYTES];
    name[..text.len()].copy_from_slice(text.as_bytes());
    Ok(name)
}

/// Checks a service's name, which also becomes that of a folder and of a client's device.
pub fn service_name(text: &str) -> Result<[u8; NAME_BYTES], String> {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    client_name(text).ok().filter(|_| is_plain).ok_or_else(|| {
        format!(
            "{text:?} cannot be a service's name, which is a letter or a digit and then up to 30 of those, \"-\", \"_\" and \".\""
        )
    })
}

/// `text` is a key in hex, or names a file in `folder`.
pub fn signer(text: &str, folder: &Path) -> Result<VerifyingKey, String> {
    let file = folder.join(text);
    let given = if file.exists() {
        &file
    } else {
        Path::new(text)
    };
    keys::public(given).map_err(|error| error.to_string())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
    signer: Option<String>,
}

/// Reads a policy's `services`. One without a signer has the client's `own`.
pub fn services(list: &toml::Value, folder: &Path, own: &VerifyingKey) -> Result<Peers, String> {
    let needs =
        "it needs a list such as [{ name = \"disks\" }, { name = \"net\", signer = \"FILE\" }]";
    let list: Vec<Named> = list.clone().try_into().or(Err(needs))?;
    if list.len() > MOST_SERVICES {
        return Err(format!("a VM has {MOST_SERVICES} services at most"));
    }
    let mut peers = Peers::default();
    for (index, named) in list.iter().enumerate() {
        if list[..index].iter().any(|other| other.name == named.name) {
            return Err(format!("{:?} is there twice", named.name));
        }
        let key = named
            .signer
            .as_ref()
            .map_or(Ok(*own), |text| signer(text, folder))?;
        peers.0[index] = Peer {
            signer: key.to_bytes(),
            role: Peer::SERVICE,
            name: service_name(&named.name)?,
        };
    }
    Ok(peers)
}

/// Refuses an image that could not reach its services.
pub fn check_client(name: &str, kernel: &Kernel, io_path: IoPath) -> Result<(), String> {
    client_name(name).map_err(|error| format!("--name {error}"))?;
    if kernel.is_linux() && io_path != IoPath::Paravisor {
        return Err(
            "a guest reaches its services through the paravisor; sign a Linux without \
                    KrustVM's driver, under a policy that allows \"grant\" and sets no dma_pool"
                .into(),
        );
    }
    Ok(())
}

/// The names of those with this `role`.
pub fn names(peers: &Peers, role: u8) -> impl Iterator<Item = String> {
    with_role(peers, role).map(name_of)
}

/// The same, each as `NAME@SIGNER`.
pub fn json(peers: &Peers, role: u8) -> Value {
    let shown = |peer: &Peer| format!("{}@{}", name_of(peer), hex::encode(peer.signer));
    with_role(peers, role).map(shown).collect()
}

fn with_role(peers: &Peers, role: u8) -> impl Iterator<Item = &Peer> {
    peers.iter().filter(move |peer| peer.role == role)
}

fn name_of(peer: &Peer) -> String {
    String::from_utf8_lossy(until_nul(&peer.name)).into_owned()
}
