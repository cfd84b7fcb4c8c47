// SPDX-License-Identifier: GPL-2.0-only
//! The firmware's services that the host keeps and loses. This follows the adaptor's `firmware/`.

mod scmi;
pub mod tpm;

use super::finding::{Finding, Mark};
use super::machine::tree::Tree;
use super::machine::{Firmware, Machine, acpi};

const FFA: &str = "/sys/bus/arm_ffa/devices";
/// The FF-A partition that keeps UEFI's variables, in both byte orders.
const VARIABLE_PARTITION: [&str; 2] = [
    "378daedc-f06b-4446-8314-40ab933c87a3",
    "dcae8d37-6bf0-4644-8314-40ab933c87a3",
];

/// Nodes whose driver calls the chip vendor's firmware for what other devices need, such as clocks.
const VITAL_NODES: [&str; 5] = [
    "linaro,scmi-optee",
    "qcom,scm",
    "qcom,scmi-smc",
    "xlnx,versal-firmware",
    "xlnx,zynqmp-firmware",
];
/// Those whose driver calls it for a service of its own.
const VENDOR_NODES: [&str; 5] = [
    "amlogic,meson-gxbb-sm",
    "arm,smc-wdt",
    "intel,agilex-svc",
    "intel,stratix10-svc",
    "rockchip,rk3399-dmc",
];

/// `takes_devices` says whether Rcore may take any SMMU or the GIC.
pub fn check(machine: &Machine, takes_devices: bool) -> Vec<Finding> {
    let mut findings = Vec::from_iter(variables(machine));
    findings.extend(secure_world(machine));
    match &machine.firmware {
        Ok(Firmware::Tree(tree)) => findings.extend(in_tree(tree, takes_devices)),
        Ok(Firmware::Acpi) => {
            findings.extend(tpm::check(machine).unwrap_or_else(|unknown| Some(unknown.on("TPM"))));
            let has_sdei = machine.files.exists(&format!("{}/SDEI", acpi::FOLDER));
            findings.extend(has_sdei.then(sdei));
        }
        Err(unknown) => findings.push(unknown.on("services")),
    }
    let text = "Rcore refuses any other call to the vendor's firmware. No table lists those, so a \
                driver that needs one shows only when it fails.";
    findings.push(Mark::Warning.on("other calls", text));
    findings
}

fn variables(machine: &Machine) -> Option<Finding> {
    const TOPIC: &str = "UEFI variables";
    let files = &machine.files;
    let partitions = files.list(FFA);
    let keeps_variables = |partition: &String| {
        let uuid = files.text(&format!("{FFA}/{partition}/uuid"));
        uuid.is_some_and(|uuid| VARIABLE_PARTITION.contains(&&*uuid))
    };
    let (mark, text) = if !machine.has_uefi() {
        return None;
    } else if partitions.iter().any(keeps_variables) {
        let text = "They are behind FF-A, so efibootmgr and platform init --uefi will fail. \
                    Boot with kvm-arm.mode=nvhe to change them.";
        (Mark::Lost, text)
    } else if !partitions.is_empty() || has_optee(machine) {
        let text = "They are lost if the firmware keeps them behind FF-A or OP-TEE, which nothing \
                    shows. Try efibootmgr under KrustVM.";
        (Mark::Unknown, text)
    } else {
        let text = "They should keep working: Rcore passes on the calls of edk2's variable service \
                    and of Ampere's flash driver. No table says whether this firmware needs \
                    others, so try efibootmgr under KrustVM.";
        (Mark::Unknown, text)
    };
    Some(mark.on(TOPIC, text))
}

fn has_optee(machine: &Machine) -> bool {
    let in_tree = |tree: &Tree| tree.find(&["linaro,optee-tz"]).is_some();
    !machine.files.list("/sys/bus/tee/devices").is_empty() || machine.tree().is_some_and(in_tree)
}

fn secure_world(machine: &Machine) -> impl Iterator<Item = Finding> {
    let text = "The host can no longer call it, since it could reach a guest's memory.";
    let has_ffa = !machine.files.list(FFA).is_empty();
    let services = [("FF-A", has_ffa), ("OP-TEE", has_optee(machine))];
    let present = services.into_iter().filter(|&(_, present)| present);
    present.map(move |(topic, _)| Mark::Lost.on(topic, text))
}

fn sdei() -> Finding {
    let text = "The host no longer gets the firmware's events. It polls for the hardware errors \
                that they would announce, and so handles those up to a second late.";
    Mark::Lost.on("SDEI", text)
}

/// Only such a call may be named by the firmware's tables for Rcore to pass on.
fn is_vendors(function: u32) -> bool {
    const FAST: u32 = 1 << 31;
    let (owner, reserved) = (function >> 24 & 0x3f, function >> 16 & 0xff);
    function & FAST != 0 && reserved == 0 && matches!(owner, 2 | 3 | 7 | 48..)
}

fn in_tree(tree: &Tree, takes_devices: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    for node in tree.nodes().filter(|node| node.is_available()) {
        let name = node.name();
        if node.is_one_of(&scmi::NODES) {
            findings.push(scmi::check(tree, node, takes_devices));
        } else if node.is_one_of(&["arm,scmi"]) {
            findings.push(Mark::Ok.on("SCMI", "It goes through a mailbox, and keeps working."));
        } else if node.is_one_of(&["arm,sdei-1.0"]) {
            findings.push(sdei());
        } else if node.is_one_of(&["microsoft,ftpm"]) {
            findings.push(tpm::lost());
        } else if node.is_one_of(&VITAL_NODES) {
            findings.push(vital("vendor's calls", name));
        } else if node.is_one_of(&VENDOR_NODES) {
            let text = format!("Rcore refuses those that the driver of {name} makes.");
            findings.push(Mark::Lost.on("vendor's calls", text));
        }
    }
    findings
}

fn vital(topic: &'static str, name: &str) -> Finding {
    let text = format!(
        "Rcore refuses the calls of {name}, through which the host's devices get their clocks or \
         their power. The host is unlikely to boot."
    );
    Mark::Stop.on(topic, text)
}
