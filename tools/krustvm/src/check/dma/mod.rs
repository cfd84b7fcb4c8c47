// SPDX-License-Identifier: GPL-2.0-only
//! Whether devices will be kept out of a guest's memory.

mod acpi;
mod pci;
mod smmu;
mod survey;
mod tree;

use std::collections::BTreeMap;

use super::finding::{Finding, Mark};
use super::machine::{Firmware, Machine};
use super::target::Target;
use crate::status::Rcore;
use survey::{Closing, Master, Survey};

const CONFINED: &str = "No device can reach a guest's private memory.";
const OPEN: &str = "A hostile host can reach a guest's memory through an open bus master.";
const NO_IOMMU: &str = "Behind such an SMMU the host has no IOMMU of its own, and so no VFIO.";
/// This many masters of one kind are shown as `FIRST+MORE`, as the kernel shows them.
const MANY: usize = 8;

/// What `krustvm status` will say, as far as that is known.
#[derive(Default)]
pub struct Dma {
    pub protected: Option<bool>,
    pub smmus: Option<usize>,
    pub open_masters: Vec<String>,
    pub closed_masters: Vec<String>,
}

pub fn check(machine: &Machine, target: Option<&Target>) -> (Dma, Vec<Finding>) {
    let (dma, mut findings) = match machine.rcore() {
        // Rcore shows the host SMMUs of its own making, and knows the answer anyway.
        Some(rcore) => as_it_is(rcore),
        None => predict(machine, target),
    };
    if dma.protected == Some(false) && machine.options.switch("krustvm.require_dma", true) {
        let text = "krustvm.require_dma is set, so no protected VM will start.";
        findings.push(Mark::Warning.on("guests", text));
    }
    (dma, findings)
}

/// Whether Rcore may take any SMMU or the GIC. The host must then never cut their power.
pub fn takes_devices(machine: &Machine, target: Option<&Target>, dma: &Dma) -> bool {
    let closes = closes_masters(machine);
    dma.smmus != Some(0) || (closes && survey(machine, target, closes).takes_gic)
}

fn closes_masters(machine: &Machine) -> bool {
    machine.options.switch("krustvm.close_masters", true)
}

fn as_it_is(rcore: &Rcore) -> (Dma, Vec<Finding>) {
    let mut findings = vec![match rcore.dma_protected {
        true => Mark::Ok.on("DMA", CONFINED),
        false => Mark::Warning.on("DMA", OPEN),
    }];
    for (mark, topic, names) in [
        (Mark::Warning, "open masters", &rcore.open_masters),
        (Mark::Lost, "closed masters", &rcore.closed_masters),
    ] {
        findings.extend((!names.is_empty()).then(|| mark.on(topic, names.join(" "))));
    }
    let dma = Dma {
        protected: Some(rcore.dma_protected),
        smmus: Some(rcore.smmus as usize),
        open_masters: rcore.open_masters.clone(),
        closed_masters: rcore.closed_masters.clone(),
    };
    (dma, findings)
}

fn survey<'a>(machine: &'a Machine, target: Option<&Target>, closes: bool) -> Survey<'a> {
    let mut survey = Survey::new(machine, target, closes);
    let done = match &machine.firmware {
        Ok(Firmware::Tree(tree)) => {
            tree::survey(&mut survey, tree);
            Ok(())
        }
        Ok(Firmware::Acpi) => acpi::survey(&mut survey),
        Err(unknown) => Err(unknown.clone()),
    };
    done.unwrap_or_else(|unknown| survey.doubt(unknown));
    survey
}

fn predict(machine: &Machine, target: Option<&Target>) -> (Dma, Vec<Finding>) {
    let closes = closes_masters(machine);
    let found = survey(machine, target, closes);
    let is_whole = found.doubts.is_empty();
    let any = |closing| found.masters.iter().any(|it| it.closing == closing);
    let stay_open = !found.masters.is_empty() && (!closes || any(Closing::Impossible));
    let mut dma = Dma {
        smmus: is_whole.then_some(found.taken.len()),
        ..Dma::default()
    };

    let mut findings = Vec::new();
    if stay_open {
        dma.protected = Some(false);
        let cure = cure(&survey(machine, target, true));
        findings.push(Mark::Warning.on("DMA", format!("{OPEN} {cure}")));
    } else if any(Closing::Unsure) {
        let text = format!(
            "krustvm.close_masters closes nothing if a driver has started on one of these before \
             Rcore does: {}. Under KrustVM, krustvm status tells.",
            names_of(&found, Closing::Unsure)
        );
        findings.push(Mark::Unknown.on("DMA", text));
    } else if is_whole {
        dma.protected = Some(true);
        findings.push(Mark::Ok.on("DMA", CONFINED));
    }
    findings.extend(found.doubts.iter().map(|doubt| doubt.on("DMA")));
    if let Some(count @ 1..) = dma.smmus {
        let text = format!(
            "Rcore will take {count}, by all that this kernel shows of them. It does not show \
             enhanced command queues, which would leave one to the host. The host loses ATS, PRI \
             and shared virtual addressing."
        );
        findings.push(Mark::Ok.on("SMMUs", text));
    }

    if found.lacks_stage_1 {
        let text = format!("Rcore will take an SMMU that may not nest. {NO_IOMMU}");
        findings.push(Mark::Lost.on("IOMMU", text));
    }

    let (mark, topic, list) = match stay_open {
        true => (Mark::Warning, "open masters", &mut dma.open_masters),
        false => (Mark::Lost, "closed masters", &mut dma.closed_masters),
    };
    let mut by_reason: BTreeMap<&str, Vec<&Master>> = BTreeMap::new();
    for master in &found.masters {
        by_reason.entry(master.why).or_default().push(master);
    }
    for (why, masters) in by_reason {
        list.extend(masters.iter().map(|master| master.name.clone()));
        findings.push(mark.on(topic, format!("{} ({why})", names(masters))));
    }
    (dma, findings)
}

/// What `krustvm.close_masters` would do, by a survey that is made as if it were set.
fn cure(closing: &Survey) -> String {
    let vital = |master: &&Master| master.closing == Closing::Impossible;
    match closing.masters.iter().find(vital) {
        Some(Master { name, .. }) => {
            format!("They cannot be closed, since the host cannot run without {name}.")
        }
        None if closing.lacks_stage_1 => format!(
            "With krustvm.close_masters, Rcore would also take each SMMU that cannot nest, and \
             try to close the rest. {NO_IOMMU}"
        ),
        None => "If the host can do without them, try krustvm.close_masters.".into(),
    }
}

fn names_of(survey: &Survey, closing: Closing) -> String {
    let masters = survey.masters.iter().filter(|it| it.closing == closing);
    names(masters.collect())
}

fn names(mut masters: Vec<&Master>) -> String {
    fn stem(master: &Master) -> Option<&str> {
        master.name.split_inclusive(['@', ':']).next()
    }
    masters.sort_by_key(|master| (stem(master), master.name.len(), &master.name));
    let run_names = |run: &[&Master]| match run.len() {
        count @ MANY.. => vec![format!("{}+{}", run[0].name, count - 1)],
        _ => run.iter().map(|master| master.name.clone()).collect(),
    };
    let runs = masters.chunk_by(|one, next| stem(one) == stem(next));
    Vec::from_iter(runs.flat_map(run_names)).join(" ")
}
