// SPDX-License-Identifier: GPL-2.0-only
//! `krustvm check`: says what KrustVM will do on this machine, from under whichever kernel runs.
//!
//! `machine` reads, and the other modules judge, each as one part of the adaptor or of Rcore will.
//! What cannot be read is reported as unknown, with its cure, and never counts as fine.

mod dma;
mod drivers;
pub mod finding;
pub mod firmware;
mod losses;
pub mod machine;
pub mod show;
mod spectre;
mod start;
mod target;
#[cfg(test)]
pub mod tests;
mod trust;

use std::io::{Result, Write};
use std::path::Path;

use dma::Dma;
use finding::{Finding, Known, Mark};
use machine::Machine;
use target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Answer {
    Yes,
    Unsure,
    No,
}

impl Answer {
    fn of(findings: &[Finding]) -> Self {
        let answer = |finding: &Finding| match finding.mark {
            Mark::Stop => Self::No,
            Mark::Unknown => Self::Unsure,
            Mark::Ok | Mark::Warning | Mark::Lost => Self::Yes,
        };
        findings.iter().map(answer).max().unwrap_or(Self::Yes)
    }
}

#[derive(Default)]
pub struct Prediction {
    is_running: bool,
    /// The mode of mainline KVM that the command line asks for.
    other_mode: Option<&'static str>,
    /// The release of the KrustVM kernel that this is about.
    kernel: Option<String>,
    dma: Dma,
    start: Vec<Finding>,
    protection: Vec<Finding>,
    spectre: Vec<Finding>,
    drivers: Vec<Finding>,
    firmware: Vec<Finding>,
    losses: Vec<Finding>,
}

impl Prediction {
    /// For the newest KrustVM kernel that is installed.
    pub fn of(machine: &Machine) -> Self {
        Self::with(machine, &Target::installed(machine))
    }

    fn with(machine: &Machine, target: &Known<Target>) -> Self {
        let mut start = start::check(machine, target);
        if machine.cpus.models.is_empty() {
            return Self {
                start,
                ..Self::default()
            };
        }
        start.extend(trust::obstacle(machine));
        let known_target = target.as_ref().ok();
        let (dma, about_dma) = dma::check(machine, known_target);
        let takes_devices = dma::takes_devices(machine, known_target, &dma);
        let mut protection = Vec::new();
        if Answer::of(&start) != Answer::No {
            let text = "Neither the host's CPUs nor other VMs can reach a protected VM's memory \
                        or registers.";
            protection.push(Mark::Ok.on("CPUs", text));
        }
        protection.extend(about_dma);
        protection.extend(trust::check(machine, known_target));
        Self {
            is_running: machine.rcore().is_some(),
            other_mode: start::other_mode(machine),
            kernel: known_target.map(|target| target.release.clone()),
            start,
            protection,
            spectre: spectre::check(machine),
            drivers: drivers::check(machine, target),
            firmware: firmware::check(machine, takes_devices),
            losses: losses::check(machine, takes_devices),
            dma,
        }
    }

    fn starts(&self) -> Answer {
        Answer::of(&self.start)
    }

    /// Whether the host will still have its disks and its network.
    fn stays_usable(&self) -> Answer {
        let stops = |finding: &Finding| finding.mark == Mark::Stop;
        match self.firmware.iter().any(stops) {
            true => Answer::No,
            false => Answer::of(&self.drivers),
        }
    }

    fn exit_code(&self) -> u8 {
        match self.starts().max(self.stays_usable()) {
            Answer::Yes => 0,
            Answer::No => 1,
            Answer::Unsure => 3,
        }
    }
}

/// Prints the prediction for the machine below `root`, and gives the exit code.
pub fn run(root: &Path, kernel: Option<&Path>, json: bool, out: &mut impl Write) -> Result<u8> {
    let machine = Machine::read(root)?;
    let prediction = match kernel {
        Some(name) => Prediction::with(&machine, &Ok(Target::named(&machine, name)?)),
        None => Prediction::of(&machine),
    };
    match json {
        true => writeln!(out, "{:#}", show::json(&prediction)),
        false => write!(out, "{}", show::text(&prediction)),
    }?;
    Ok(prediction.exit_code())
}
