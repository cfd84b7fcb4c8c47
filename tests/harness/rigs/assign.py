# SPDX-License-Identifier: GPL-2.0-only
"""A host with a disk and network cards behind root ports, and guests that get them."""

import hashlib
import random
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness.rigs.dma import CLOSED
from tests.harness.rigs.host import MIB, PROGRAMS, eventually, sh
from tests.harness.rigs.stock import IMAGE, stock_host
from tools.lab.guest import Guest
from tools.lab.programs import c_program

slow = pytest.mark.slow("assign", packages=["device-tree-compiler", "e2fsprogs"])


@dataclass(frozen=True)
class Function:
    address: str
    ids: str
    driver: str | None

    @property
    def folder(self):
        return f"/sys/bus/pci/devices/{self.address}"

    def option(self, more=""):
        return ["-device", f"vfio-pci,host={self.address}{more}"]


DISK = Function("0000:01:00.0", "1b36:0010", "nvme")
CARD = Function("0000:02:00.0", "8086:10c9", "igb")
# The emulator's card has virtual functions too, but they pass no packet even under mainline.
PHYSICAL = Function("0000:03:00.0", "1b36:0010", "nvme")
VIRTUAL = Function("0000:03:00.1", "1b36:0010", "nvme")
# A disk behind a conventional bridge.
BRIDGED = Function("0000:06:01.0", "1b36:0010", "nvme")
WITHOUT_RESET = Function("0000:07:00.0", "8086:10d3", "e1000e")

KERNELS = {"driver": {}, "stock": {"kernel": IMAGE, "timeout": 300}}
BAY = ["-device", "pcie-root-port,id=bay,chassis=1"]
# What the emulator's own TFTP server has, on a network that leads nowhere else.
FILE = random.Random(21).randbytes(256 << 10)


def _drive(file):
    with file.open("wb") as opened:
        opened.truncate(64 * MIB)
    return ["-drive", f"file={file},if=none,id={file.name},format=raw,cache=unsafe"]


def behind_a_port(bus, device):
    port = f"pcie-root-port,id=port{bus},chassis={bus},addr=1{bus}"
    return ["-device", port, "-device", f"{device},bus=port{bus}"]


def disk_behind_a_port(folder):
    """The emulator's arguments for DISK."""
    return [*_drive(folder / "own"), *behind_a_port(1, "nvme,drive=own,serial=own")]


def _devices(folder):
    (folder / "file").write_bytes(FILE)
    words = disk_behind_a_port(folder)
    words += ["-netdev", f"user,id=net,restrict=on,tftp={folder}"]
    words += behind_a_port(2, "igb,netdev=net,romfile=")
    words += [*_drive(folder / "shared"), "-device", "nvme-subsys,id=subsystem"]
    sr_iov = "sriov_max_vfs=1,sriov_vq_flexible=3,sriov_vi_flexible=3"
    words += behind_a_port(3, f"nvme,id=physical,serial=shared,subsys=subsystem,{sr_iov}")
    words += ["-device", "nvme-ns,drive=shared,bus=physical,shared=on"]
    words += behind_a_port(4, "edu,dma_mask=0xffffffffffff")
    words += [*behind_a_port(5, "pcie-pci-bridge,id=bridge"), *_drive(folder / "bridged")]
    words += ["-device", "nvme,drive=bridged,serial=bridged,bus=bridge,addr=1"]
    return [*words, *behind_a_port(6, "e1000e,romfile=")]


@contextmanager
def assigning_host(kernel, *, files=(), **options):
    files = {"/bin/vf_online": c_program(PROGRAMS / "vf_online.c"), **dict(files)}
    with tempfile.TemporaryDirectory() as folder:
        options = {"smmu": True, "append": CLOSED, "qemu": _devices(Path(folder)), **options}
        drivers = ("nvme", "igb")
        with stock_host(kernel, drivers=drivers, memory="2G", files=files, **options) as host:
            yield host


def bind(host, function, driver):
    """As the how-to does it. With no driver, the function gets its usual one."""
    script = f"""
        cd {function.folder}
        echo {driver} >driver_override
        [ ! -e driver ] || echo {function.address} >driver/unbind
        echo {function.address} >/sys/bus/pci/drivers_probe
        basename $(readlink driver)
    """
    assert sh(host, script).strip() == (driver or function.driver)


@contextmanager
def for_guests(host, *functions):
    for function in functions:
        bind(host, function, "vfio-pci")
    try:
        yield
    finally:
        for function in functions:
            bind(host, function, "")


def guest_with(host, *functions, args=(), **options):
    devices = [word for function in functions for word in function.option()]
    return Guest(host, args=[*devices, *args], **options)


def folder_in(guest, function):
    """Waits until the guest has bound its driver to a device with those ids."""
    uevent = f"PCI_ID={function.ids.upper()}"
    script = f"grep -l {uevent} $(grep -l DRIVER= /sys/bus/pci/devices/*/uevent)"
    found = eventually(
        lambda: guest.run(script).output.startswith("/") and sh(guest, script), uevent
    )
    return str(Path(found.split()[0]).parent)


def disk_at(system, folder):
    # With multipath, the controller's folder has nvme0c0n1 for /dev/nvme0n1.
    find = f"cd {folder}/nvme/nvme* && ls /dev/$(echo nvme*n1 | sed 's/c[0-9]*//')"
    eventually(lambda: system.run(find).status == 0, "the disk")
    return sh(system, find).strip()


def messages(system, folder):
    """How many MSIs the function in `folder` has sent."""
    script = f'for n in $(ls {folder}/msi_irqs); do grep "^ *$n:" /proc/interrupts; done'
    return sum(int(n) for line in sh(system, script).splitlines() for n in line.split()[1:3])


def check_disk(system, folder):
    disk, before = disk_at(system, folder), messages(system, folder)
    script = f"""
        head -c 1048576 /dev/urandom >/tmp/block
        dd if=/tmp/block of={disk} bs=128k oflag=direct 2>/dev/null
        dd if={disk} bs=4k count=256 iflag=direct 2>/dev/null | cmp - /tmp/block
    """
    sh(system, script)
    assert messages(system, folder) >= before + 256


def check_card(system, folder):
    script = f"""
        until name=$(ls {folder}/net 2>/dev/null); do usleep 100000; done
        ip addr flush dev $name; ip addr add 10.0.2.15/24 dev $name; ip link set $name up
        until grep -q 1 /sys/class/net/$name/carrier; do usleep 100000; done
        tftp -g -b 1400 -r file -l /tmp/file 10.0.2.2 2>/dev/null
        ip addr flush dev $name
        md5sum </tmp/file
    """
    assert sh(system, script).split()[0] == hashlib.md5(FILE).hexdigest()
    assert messages(system, folder) >= 100


def check(system, function, folder=None):
    """Moves checked data through a guest's function, or through the host's in `folder`."""
    folder = folder or folder_in(system, function)
    (check_disk if function.driver == "nvme" else check_card)(system, folder)


def tag_in(guest, folder):
    """What the how-to has a stock guest read. It is 0 unless the guest owns the function."""
    return int(sh(guest, f"od -An -tx4 -j40 -N4 {folder}/config"), 16)
