// SPDX-License-Identifier: GPL-2.0-only
//! Finds the PCI function that a service is to own.

use std::fs;
use std::io::{Error, Result};
use std::path::Path;

const HOW: &str = "bind it to vfio-pci, as /usr/share/doc/krustvm/how-to/assign-a-device.md shows";

/// Gives the address of the function of this `kind` that is `wanted`, or of the only one that VFIO has.
/// `functions` is their folder in sysfs.
pub fn choose(functions: &Path, kind: &str, wanted: Option<&str>) -> Result<String> {
    let mut candidates = Vec::new();
    for entry in fs::read_dir(functions).map_err(crate::files::at(functions))? {
        let address = entry?.file_name().to_string_lossy().into_owned();
        if kind_of(&functions.join(&address))? == kind {
            candidates.push(address);
        }
    }
    candidates.sort();
    let all = candidates.join(", ");
    if candidates.is_empty() {
        return Err(Error::other(format!(
            "this host has no device of the service's kind, {kind}"
        )));
    }
    if let Some(wanted) = wanted {
        candidates.retain(|address| is_address(address, wanted));
    }
    let Some(first) = candidates.first().cloned() else {
        return Err(Error::other(format!(
            "--device is none of the service's kind, {kind}; those are {all}"
        )));
    };
    candidates.retain(|address| is_for_guests(&functions.join(address)));
    match candidates.as_slice() {
        [] => Err(Error::other(format!("the host still has {first}; {HOW}"))),
        [only] => Ok(only.clone()),
        several => Err(Error::other(format!(
            "give --device one of {}",
            several.join(", ")
        ))),
    }
}

/// `lspci` leaves the first domain out.
fn is_address(address: &str, given: &str) -> bool {
    let given = given.trim().to_ascii_lowercase();
    address == given || address == format!("0000:{given}")
}

fn kind_of(function: &Path) -> Result<String> {
    let id = |name| {
        let text = fs::read_to_string(function.join(name))?;
        Result::Ok(text.trim().trim_start_matches("0x").to_owned())
    };
    Ok(format!("{}:{}", id("vendor")?, id("device")?))
}

fn is_for_guests(function: &Path) -> bool {
    fs::read_link(function.join("driver")).is_ok_and(|driver| driver.ends_with("vfio-pci"))
}
