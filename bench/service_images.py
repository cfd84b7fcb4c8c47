# SPDX-License-Identifier: GPL-2.0-only
"""The service VMs that are measured, and their client."""

from pathlib import Path

from bench import guest
from tools.common import cache
from tools.common.process import output
from tools.crates import krustvm
from tools.images import busybox
from tools.lab import debian

DISK, CARD = "0000:01:00.0", "0000:02:00.0"
# A service that polls is idle, and would be counted.
_COMMON = 'poll = "0s"\n[[client]]\nname = "client"\n'
_DISK = 'name = "disks"\ndriver = "nvme"\ndevice = "1b36:0010"\n'
_RANGE = 'start = "1M"\nsize = "4G"\n'
_CARD = 'name = "net"\ndriver = "igb"\ndevice = "8086:10c9"\n'
SERVICES = {
    "plain": f"{_DISK}encryption = false\n{_COMMON}{_RANGE}",
    "encrypted": f"{_DISK}{_COMMON}{_RANGE}",
    "net": f'{_CARD}{_COMMON}mac = "52:54:00:00:00:01"\n',
}


def hardware() -> list[str]:
    """The emulator's arguments for a disk that stores nothing, and a card on the network `net`."""
    words = ["-drive", "if=none,id=blank,driver=null-co,size=5G,read-zeroes=on"]
    devices = ("nvme,drive=blank,serial=1", "igb,netdev=net,romfile=")
    for port, device in enumerate(devices, 1):
        words += ["-device", f"pcie-root-port,id=port{port},chassis={port}"]
        words += ["-device", f"{device},bus=port{port}"]
    return words


def contents() -> dict[str, Path]:
    command = krustvm.for_this_machine()
    drivers = debian.stock_modules(*guest.STOCK_DRIVERS, "virtio_mmio")
    initrd = busybox.guest_initrd({"/guest-shell": guest.SHELL, **drivers})

    def make(folder: Path) -> None:
        key = f"--key={folder}/key"
        output(command, "key", "new", folder / "key")
        for name, text in SERVICES.items():
            (folder / "file").write_text(text)
            output(command, "service", "build", folder / "file", key, "-o", folder / f"{name}.img")
        (folder / "initrd").write_bytes(initrd)
        (folder / "policy").write_text('services = [{ name = "disks" }, { name = "net" }]')
        parts = [f"--kernel={debian.stock_kernel()}", f"--initrd={folder}/initrd"]
        parts += [f"--append=krustvm.host_devices {guest.LINE}"]
        parts += ["--name=client", f"--policy={folder}/policy"]
        output(command, "image", "build", *parts, key, "-o", folder / "client.img")

    key = cache.digest(command.read_bytes(), initrd, Path(__file__).read_bytes(), guest.LINE)
    return {
        file.name: file
        for file in cache.made_once("programs/bench-services", key, make).glob("*.img")
    }
