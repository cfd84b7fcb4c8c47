// SPDX-License-Identifier: GPL-2.0-only
//! What the host loses: drivers, firmware services and features.

use std::path::Path;

use super::boards::{MLX5, NVME, altra, confined_board, graviton, pi, tpm};
use super::root::RELEASE;

#[test]
fn kernel_without_the_networks_driver_is_a_stop() {
    let root = graviton();
    root.install("", "6.12.0-krustvm-small", &[NVME]);
    let checked = root.check();
    checked
        .exits_with(1)
        .says("stop", "network", "ena drives 0000:02:00.0");
    assert_eq!(checked.json["kernel"], "6.12.0-krustvm-small");
    assert_eq!(checked.json["starts"], true);
    root.check_kernel(Some(Path::new(RELEASE)))
        .unwrap()
        .exits_with(0);
}

#[test]
fn driver_that_does_not_know_the_device_does_not_count() {
    let root = altra();
    let older = MLX5.replace("1015", "1013");
    root.install("/unpacked", "6.1.9-krustvm", &[&older]);
    root.device(
        "platform",
        "platform/AMPC0005:00",
        "ampere-hwmon",
        "acpi:AMPC0005:",
    );
    let checked = root
        .check_kernel(Some(&root.path().join("unpacked")))
        .unwrap();
    checked
        .says("stop", "network", "mlx5_core")
        .says("stop", "disk", "nvme")
        .says("lost", "device", "ampere-hwmon drives AMPC0005:00.");
}

#[test]
fn built_in_driver_is_looked_for_in_the_lists_and_then_in_the_image() {
    let root = pi();
    root.device(
        "platform",
        "platform/rtc-efi.0",
        "rtc-efi",
        "platform:rtc-efi",
    );
    root.remove("/sys/bus/platform/drivers/rtc-efi/module");
    root.check()
        .exits_with(3)
        .says("unknown", "drivers", "rtc-efi");

    let mut image = vec![0; 4096];
    image[16..24].copy_from_slice(&4096_u64.to_le_bytes());
    image[56..60].copy_from_slice(b"ARM\x64");
    let vmlinuz = format!("/boot/vmlinuz-{RELEASE}");
    root.write(&vmlinuz, &image);
    root.check().exits_with(0).says("lost", "device", "rtc-efi");
    root.write(&vmlinuz, [&image[..], b"rtc-efi\0"].concat());
    root.check().says("ok", "drivers", "2 devices");

    root.remove(&vmlinuz);
    root.append(
        &format!("/lib/modules/{RELEASE}/modules.builtin"),
        "kernel/rtc/rtc-efi.ko\n",
    );
    root.check().says("ok", "drivers", "2 devices");
}

#[test]
fn file_systems_raid_and_encryption_need_their_drivers_too() {
    let root = pi();
    root.append("/proc/mounts", "/dev/mapper/vg-home /home xfs rw 0 0\n");
    root.write("/sys/class/block/md0/md/level", "raid1\n");
    root.write("/sys/class/block/dm-0/dm/uuid", "CRYPT-LUKS2-0123-home\n");
    let checked = root.check();
    for what in ["xfs", "raid1", "dm_crypt"] {
        checked.exits_with(1).says("stop", "disk", what);
    }
    root.install(
        "",
        RELEASE,
        &["fs-xfs xfs", "md-raid1 raid1", "other dm-crypt"],
    );
    root.check().exits_with(0);
}

#[test]
fn named_kernel_must_be_krustvms_and_suit_the_firmware() {
    let root = altra();
    let config = format!("/boot/config-{RELEASE}");
    root.replace(&config, "CONFIG_ACPI=y", "# CONFIG_ACPI is not set");
    root.check()
        .exits_with(1)
        .says("stop", "kernel", "without CONFIG_ACPI");
    root.replace(&config, "CONFIG_KRUSTVM=y", "CONFIG_KRUSTVM_GUEST=y");
    root.check()
        .exits_with(3)
        .says("unknown", "drivers", "No KrustVM kernel");
    for (name, words) in [
        (RELEASE, "without CONFIG_KRUSTVM"),
        ("absent.deb", "dpkg-deb -x"),
    ] {
        let error = root
            .check_kernel(Some(Path::new(name)))
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(name) && error.contains(words), "{error}");
    }
}

#[test]
fn tpm_is_kept_only_if_rcore_can_pass_its_call_on() {
    let root = altra();
    for (control_area, start_method, function, mark) in [
        (0x8850_0038, 7, 0, "ok"),
        (0x8850_0038, 11, 0xc300_0001, "ok"),
        (0x8850_0038, 11, 0xc400_0003, "lost"),
        (0x9000_0038, 11, 0xc300_0001, "lost"),
        (0x8850_0038, 15, 0, "lost"),
    ] {
        tpm(&root, control_area, start_method, function);
        root.check().says(mark, "TPM", "");
    }
}

#[test]
fn uefi_variables_go_with_ffa() {
    let root = altra();
    let uuid = "/sys/bus/arm_ffa/devices/arm-ffa-1/uuid";
    root.write(uuid, "486178e0-e7f8-11e3-bc5e-0002a5d5c51b\n");
    root.check()
        .says("lost", "FF-A", "")
        .says("unknown", "UEFI variables", "behind FF-A");
    root.write(uuid, "378daedc-f06b-4446-8314-40ab933c87a3\n");
    root.check().says("lost", "UEFI variables", "efibootmgr");
}

#[test]
fn board_that_needs_a_refused_call_for_its_clocks_is_a_stop() {
    let root = confined_board();
    root.node("/firmware/optee", "compatible=linaro,optee-tz");
    root.node(
        "/firmware/scmi",
        "compatible=arm,scmi-smc; arm,smc-id=<82000010>; shmem=<9>",
    );
    root.node("/reserved-memory", "ranges");
    root.node(
        "/reserved-memory/shmem@80100000",
        "phandle=<9>; reg=<0 80100000 0 100>",
    );
    root.check()
        .exits_with(1)
        .says("stop", "SCMI", "unlikely to boot");
    root.node("/reserved-memory/shmem@80100000", "no-map");
    root.check()
        .exits_with(0)
        .says("warning", "SCMI", "resets nothing")
        .says("lost", "OP-TEE", "");

    // A second channel needs a call that names it, and a page of its own.
    root.node("/firmware/scmi/protocol@13", "shmem=<a>");
    for (compatible, address, mark) in [
        ("arm,scmi-smc", "c000000", "stop"),
        ("arm,scmi-smc-param", "80100100", "stop"),
        ("arm,scmi-smc-param", "c000000", "warning"),
    ] {
        root.node("/firmware/scmi", &format!("compatible={compatible}"));
        root.node("/sram", &format!("phandle=<a>; reg=<0 {address} 0 100>"));
        root.check().says(mark, "SCMI", "");
    }
}

#[test]
fn feature_is_lost_only_if_the_host_has_it_in_use() {
    let (without_smmu, with_smmu) = (pi(), confined_board());
    assert!(with_smmu.check().topics("lost").is_empty());
    for root in [&without_smmu, &with_smmu] {
        root.write("/sys/power/resume", "259:2\n");
        root.write("/sys/power/mem_sleep", "s2idle [deep]\n");
    }
    assert_eq!(without_smmu.check().topics("lost"), ["hibernation"]);
    assert_eq!(with_smmu.check().topics("lost"), ["hibernation", "suspend"]);
}

#[test]
fn suspend_is_lost_if_rcore_takes_only_the_gic() {
    let root = confined_board();
    root.node("/iommu@9000000", "status=disabled");
    root.write("/sys/power/mem_sleep", "s2idle [deep]\n");
    for (options, is_lost) in [
        ("", false),
        ("krustvm.close_masters", true),
        ("krustvm.close_masters krustvm.nosmmu", false),
    ] {
        root.write("/proc/cmdline", options);
        let checked = root.check();
        let lost = checked.topics("lost");
        assert_eq!(lost.contains(&"suspend"), is_lost, "{options}");
    }
}
