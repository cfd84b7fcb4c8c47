// SPDX-License-Identifier: GPL-2.0-only
//! The button that `virsh shutdown` presses, which is a pin of the machine's one GPIO chip.
//!
//! Debian's cloud kernel has no driver for it, and relies on ACPI, which a signed guest lacks.

use std::fs::{self, File};
use std::io::{Error, Read, Result};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, poll};

use crate::files::at;

const GPIO: &str = "/sys/class/gpio";
const POWER_PIN: u32 = 3;

/// Returns when the button is pressed.
pub fn wait() -> Result<()> {
    let gpio = Path::new(GPIO);
    let number = (first_pin(gpio)? + POWER_PIN).to_string();
    let pin = gpio.join(format!("gpio{number}"));
    if !pin.exists() {
        fs::write(gpio.join("export"), number).map_err(at(&pin))?;
    }
    fs::write(pin.join("edge"), "rising").map_err(at(&pin))?;
    let mut value = File::open(pin.join("value"))?;
    // Sysfs reports an event until the file has been read once.
    value.read_to_end(&mut Vec::new())?;
    poll(&mut [PollFd::new(&value, PollFlags::PRI)], None)?;
    Ok(())
}

fn first_pin(gpio: &Path) -> Result<u32> {
    for entry in fs::read_dir(gpio).map_err(at(gpio))? {
        if let Some(base) = entry?
            .file_name()
            .to_string_lossy()
            .strip_prefix("gpiochip")
        {
            return base.parse().map_err(at(gpio));
        }
    }
    Err(Error::other("this machine has no power button"))
}
