# SPDX-License-Identifier: GPL-2.0-only
"""The package's unit for service VMs, on a Debian system and by the manual's commands."""

import shutil
from contextlib import contextmanager

import pytest

from tests.harness.manual import commands
from tests.harness.rigs.assign import behind_a_port, disk_behind_a_port
from tests.harness.rigs.dma import CLOSED
from tests.harness.rigs.services import build_service, disk_file
from tests.harness.rigs.signed import Owner
from tests.machines.console import emulated
from tools.common import bootstrap
from tools.images import ext4
from tools.linux.kernel import Spec
from tools.packaging import host_debs, host_system

pytestmark = pytest.mark.slow("deb", packages=["e2fsprogs"])

UNIT = "krustvm-service@disks"


@pytest.fixture
def powered_on(tmp_path):
    """Gives a function that boots the one system, whose first PCI device is a blank NVMe disk."""
    service = build_service(Owner(tmp_path), disk_file(1, "encryption = false"), "disks.img")
    driverctl = bootstrap.unpacked("driverctl")
    with host_system.with_packages(host_debs.build(Spec.host())) as root:
        for folder in ("lib", "usr"):
            shutil.copytree(driverctl / folder, root / folder, dirs_exist_ok=True)
        bootstrap.run(root, "passwd -qd root")
        shutil.copy(service, root / "root")
        (image := tmp_path / "root.img").touch()
        ext4.write(root, image, 0, 1500)
        (kernel,), (initrd,) = (root.glob(f"boot/{name}-*") for name in ("vmlinuz", "initrd.img"))
        machine = (
            *("-M", "virt,gic-version=3,virtualization=on,iommu=smmuv3", "-cpu", "neoverse-n1"),
            *("-smp", 2, "-m", "2G", "-serial", "stdio", "-kernel", kernel, "-initrd", initrd),
            *("-append", f"root=/dev/vda rw quiet {CLOSED}", *disk_behind_a_port(tmp_path)),
            *("-drive", f"file={image},format=raw,if=none,id=root"),
            *behind_a_port(2, "virtio-blk-pci,drive=root,iommu_platform=on,disable-legacy=on"),
        )

        @contextmanager
        def boot():
            with emulated(*machine) as console:
                console.log_in("root")
                yield console
                console.type("systemctl reboot")
                console.wait_for_reset()

        yield boot


def shown(console, field):
    return console.sh(f"krustvm service list | awk '/^{field}/ {{ print $2 }}'").strip()


def await_service(console):
    settled = f"systemctl is-active {UNIT} | grep -qx active"
    console.sh(f"until {settled}; do sleep 1; done; systemctl -n 50 --no-pager status {UNIT}")
    assert shown(console, "state") == "running"


def test_unit_starts_a_service_at_each_boot_and_again_when_it_is_killed(powered_on):
    with powered_on() as console:
        console.sh(*commands("how-to/share-devices.md", "Start a service at boot"))
        await_service(console)
        console.sh(f"systemctl reload {UNIT}")
        assert shown(console, "restarts") == "1"
        assert f"use systemctl stop {UNIT}" in console.sh("! krustvm service stop disks 2>&1")
        assert shown(console, "state") == "running"
        console.sh(f"systemctl stop {UNIT}")
        assert console.sh("krustvm service list; ls /sys/kernel/krustvm/vms") == ""
    with powered_on() as console:
        await_service(console)
        pid = console.sh(f"systemctl show -P MainPID {UNIT}").strip()
        assert console.sh("cat /sys/kernel/krustvm/vms/*/pid").strip() == pid
        restarts = f"systemctl show -P NRestarts {UNIT}"
        console.sh(f"kill -9 {pid}; until [ $({restarts}) != 0 ]; do sleep 1; done")
        await_service(console)
