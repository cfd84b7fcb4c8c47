// SPDX-License-Identifier: GPL-2.0-only
//! What the host has in use now, and gives up under KrustVM.

use super::finding::{Finding, Mark};
use super::machine::Machine;

const PMUS: &str = "/sys/bus/event_source/devices";

/// `takes_devices` says whether Rcore may take any SMMU or the GIC.
pub fn check(machine: &Machine, takes_devices: bool) -> Vec<Finding> {
    let (files, options) = (&machine.files, &machine.options);
    let is = |name, value| files.text(name).is_some_and(|text| text == value);
    let has_pmu = |start| files.list(PMUS).iter().any(|pmu| pmu.starts_with(start));
    let sleep_states = files.text("/sys/power/mem_sleep").unwrap_or_default();
    let losses = [
        (
            is("/sys/kernel/kexec_crash_loaded", "1") || options.has("crashkernel"),
            "kdump",
            "It is set up, and no crash kernel can start under Rcore. Take crashkernel= off the \
             command line to get its memory back.",
        ),
        (
            is("/sys/kernel/kexec_loaded", "1"),
            "kexec",
            "A next kernel is loaded. Under Rcore, every reboot goes through the firmware.",
        ),
        (
            files
                .text("/sys/power/resume")
                .is_some_and(|it| it != "0:0"),
            "hibernation",
            "A device to resume from is set, and the host cannot hibernate under Rcore.",
        ),
        (
            takes_devices && sleep_states.contains("deep"),
            "suspend",
            "The host cannot suspend to RAM while Rcore has an SMMU or the GIC. krustvm.nosmmu \
             brings that back, and leaves DMA open.",
        ),
        (
            has_pmu("arm_spe"),
            "SPE",
            "perf loses the Statistical Profiling Extension. Its ordinary counters stay.",
        ),
        (
            !files.list("/sys/bus/coresight/devices").is_empty(),
            "CoreSight",
            "The host can no longer trace its CPUs.",
        ),
        (
            options.switch("kvm-arm.vgic_v4_enable", false),
            "GICv4",
            "Devices can no longer send interrupts straight to a guest.",
        ),
        (
            options.value("kvm-arm.mode") == Some("nested"),
            "nested VMs",
            "A guest can no longer be a hypervisor.",
        ),
    ];
    let in_use = losses.into_iter().filter(|(in_use, ..)| *in_use);
    let mut findings: Vec<_> = in_use
        .map(|(_, it, text)| Mark::Lost.on(it, text))
        .collect();
    if findings.is_empty() {
        let text = "The host uses none of kdump, kexec, hibernation, SPE and CoreSight.";
        findings.push(Mark::Ok.on("features", text));
    }
    findings
}
