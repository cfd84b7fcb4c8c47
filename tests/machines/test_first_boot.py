# SPDX-License-Identifier: GPL-2.0-only
"""The manual's first boot, on a Debian system that runs Debian's kernel from GRUB."""

import hashlib
import shutil
from contextlib import contextmanager

import pytest

from tests.harness.manual import commands
from tests.machines.console import emulated
from tools.common.process import output
from tools.images import ext4
from tools.lab import disk, machine
from tools.linux.kernel import Spec, build
from tools.packaging import host_debs

pytestmark = pytest.mark.slow("first-boot", packages=["e2fsprogs", "qemu-utils"])

PAGE = "getting-started/installing.md"
# The image's GRUB starts /vmlinuz. An installed system's reads the menu that update-grub writes.
AS_INSTALLED = """
    grub-install --removable --no-nvram --no-uefi-secure-boot
    sed -i 's/^GRUB_TIMEOUT=.*/GRUB_TIMEOUT=0/' /etc/default/grub
    echo 'GRUB_CMDLINE_LINUX=console=ttyAMA0 GRUB_DISTRIBUTOR=Other' >>/etc/default/grub
    # Only for speed.
    echo MODULES=dep >/etc/initramfs-tools/conf.d/small
"""
SHORT_WAIT = """
    cd /etc/systemd/system; mkdir krustvm-trial.service.d
    printf '[Service]\\nEnvironment=WAIT=1m\\n' >krustvm-trial.service.d/wait.conf
"""
REFUSALS = [
    ("1.0-krustvm", "1.0-krustvm is not installed"),
    ("'$(id)'", "$(id) is not installed"),
    ("$(linux-version list | grep -m 1 cloud)", "-cloud-arm64 is no KrustVM kernel"),
]
DISK_AND_CARD = (
    *("-blockdev", "null-co,node-name=blank,read-zeroes=on"),
    *("-device", "nvme,drive=blank,serial=1", "-device", "e1000e,romfile="),
)


@contextmanager
def powered_on(image, *more):
    with emulated(
        *("-M", "virt,gic-version=3,virtualization=on", "-cpu", "neoverse-n1", "-smp", 2),
        *("-m", "2G", "-serial", "stdio", *machine.uefi()),
        *("-drive", f"file={image},if=virtio", *more),
    ) as console:
        yield console


@contextmanager
def logged_in(image, *more):
    with powered_on(image, *more) as console:
        console.take_shell("guest# ")
        console.sh("dmesg -n 1")
        yield console
        console.type("systemctl reboot")
        console.wait_for_reset()


def as_root(block):
    return block.replace("sudo ", "")


def prepare_trial(console):
    (steps,) = commands(PAGE, "Boot it for the first time")
    console.sh(as_root(steps))


def copy_of(image, its_format, path):
    output("qemu-img", "create", "-f", "qcow2", "-F", its_format, "-b", image, path)
    return path


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A disk whose next boot is the trial."""
    folder = tmp_path_factory.mktemp("first-boot")
    packages = host_debs.build(Spec.host())
    (folder / "debs").mkdir()
    for deb in (packages.kernel, packages.command):
        shutil.copy(deb, folder / "debs")
    ext4.write(folder / "debs", folder / "debs.img", 0, 256)
    image = copy_of(disk.cloud_system().image, "raw", folder / "debian.qcow2")

    with logged_in(image, "-drive", f"file={folder}/debs.img,format=raw,if=virtio") as console:
        console.sh(AS_INSTALLED)
        console.sh("mount /dev/vdb /mnt; dpkg -i /mnt/*.deb")
        prepare_trial(console)
    return image


@pytest.fixture
def image(prepared, tmp_path):
    return copy_of(prepared, "qcow2", tmp_path / "disk.qcow2")


def assert_is_the_kernel_that_was_built(console):
    """Packaging must not link another."""
    built = hashlib.sha256(build(Spec.host()).image.read_bytes()).hexdigest()
    assert console.sh("sha256sum /boot/vmlinuz-$(uname -r)").split()[0] == built


def assert_finds_a_disk_and_a_card(console):
    """With Debian's configuration, both drivers are modules."""
    console.sh("udevadm settle; cmp -n 4096 /dev/nvme0n1 /dev/zero")
    assert "e1000e" in console.sh("readlink /sys/class/net/e*/device/driver")


def assert_old_krustvm_kernel_stays_up_after_a_failed_upgrade(console):
    """The new release has no suffix, as when it is built from a configuration in /boot."""
    console.sh("cd /boot; for file in vmlinuz config; do cp $file-$(uname -r) $file-99.0.0; done")
    running = console.sh("uname -r").strip()
    promise = f"starts Linux 99.0.0, and the one after it Linux {running}.\n"
    assert console.sh("krustvm-trial start").endswith(promise)
    # The boot that falls back does this too.
    console.sh("systemctl start krustvm-trial")
    assert console.run("systemctl is-active krustvm-trial")[1] == "inactive\n"


def test_kernel_that_is_kept_stays(image):
    with logged_in(image, *DISK_AND_CARD) as console:
        assert_is_the_kernel_that_was_built(console)
        assert_finds_a_disk_and_a_card(console)
        assert console.sh("systemctl is-active krustvm-trial") == "active\n"
        look, keep = commands(PAGE, "Keep it")
        assert "in control" in console.sh(as_root(look)).splitlines()[0]
        console.sh(as_root(keep))
    with logged_in(image) as console:
        assert console.sh("cat /sys/kernel/krustvm/state") == "active\n"
        assert console.run("systemctl is-active krustvm-trial")[1] == "inactive\n"
        assert "krustvm.debug" not in console.sh("cat /proc/cmdline")

        # An upgrade of the same release replaces this kernel, so the next trial needs another.
        assert console.sh("krustvm-trial start").endswith("-cloud-arm64.\n")
        for arguments, cause in REFUSALS:
            status, printed = console.run(f"krustvm-trial start {arguments}")
            assert status == 1 and cause in printed
        assert_old_krustvm_kernel_stays_up_after_a_failed_upgrade(console)
        console.sh("krustvm-trial undo")
        assert console.sh("grub-editenv - list") == ""
        assert 'set default="0"' in console.sh("cat /boot/grub/grub.cfg")


def test_old_kernel_comes_back_after_a_boot_that_nobody_keeps_or_that_panics(image):
    # A reset, as after a hang.
    with logged_in(image) as console:
        assert console.sh("uname -r").endswith("-krustvm\n")
    with logged_in(image) as console:
        assert "-cloud-arm64" in console.sh("uname -r")
        console.sh(SHORT_WAIT)
        prepare_trial(console)

    with powered_on(image) as console:
        printed = console.wait_for_reset()
        assert "krustvm: " in printed
        assert "Restarting system" in printed
    with logged_in(image) as console:
        assert "-cloud-arm64" in console.sh("uname -r")
        assert console.run("systemctl is-active krustvm-trial")[1] == "inactive\n"
        prepare_trial(console)
        # Only an initramfs can find the root file system by its UUID.
        console.sh("truncate -s 512 /boot/initrd.img-*-krustvm")

    with powered_on(image) as console:
        assert "Unable to mount root fs" in console.wait_for_reset()
    with logged_in(image) as console:
        assert "-cloud-arm64" in console.sh("uname -r")
