# SPDX-License-Identifier: GPL-2.0-only
"""The Linux guest that is measured. It is the same on every host, and so are its devices."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.plan import (
    FOLDER,
    KRUSTVM,
    NVHE,
    PROTECTED,
    STOCK,
    STOCK_NVHE,
    Cost,
    Group,
    Job,
    Machine,
)
from bench.session import Session
from tools.common import Error
from tools.images import busybox
from tools.lab import debian

CPUS = 2
GIB = 1
LINE = "console=ttyAMA0 quiet panic=-1 -- /guest-shell"
SHELL = Path(__file__).with_name("guest-shell.sh")
_STATUS = "status: "
# A protected guest has neither, and they would cost mainline's guest at each reschedule.
_CPU = "host,pmu=off,kvm-steal-time=off"
STOCK_DRIVERS = ("virtio_pci", "virtio_blk", "virtio_net", "crc32c_generic", "ext4")


def initrd(*, stock: bool = False, has_nvme: bool = False) -> bytes:
    names = (*STOCK_DRIVERS, "nvme") if has_nvme else STOCK_DRIVERS
    drivers = debian.stock_modules(*names) if stock else {}
    return busybox.guest_initrd({"/guest-shell": SHELL, **drivers})


class Guest(Session):
    def __init__(
        self,
        machine: Machine,
        devices: Sequence[str] = (),
        *,
        image: str | None = None,
        kind: str | None = None,
        gib: int = GIB,
        has_nvme: bool = False,
    ) -> None:
        """A `kind` takes the place of the setup's, and a signed `image` that of its kernel."""
        stem = f"{FOLDER}/{'stock-' if machine.setup.stock else ''}"
        files = f"{stem}{'nvme-' if has_nvme and machine.setup.stock else ''}initrd"
        parts = ["-kernel", f"{stem}Image", "-initrd", files, "-append", LINE]
        command = [
            *("qemu-system-aarch64", "-M", "virt,gic-version=host", "-accel", "kvm"),
            *("-cpu", _CPU, "-smp", str(CPUS), "-m", f"{gib}G", "-nodefaults"),
            *("-display", "none", "-serial", "stdio", *devices),
            *(["-kernel", f"{FOLDER}/{image}"] if image else parts),
            "-no-reboot",
        ]
        setup = replace(machine.setup, kind=kind or machine.setup.kind)
        super().__init__(machine, setup.launcher + shlex.join(command))

    def boot(self) -> None:
        self.start()
        self.ask(None, _STATUS)

    def run(self, script: str) -> str:
        line = "; ".join(line.strip() for line in script.strip().splitlines())
        *printed, status = self.ask(line, _STATUS)
        if status != f"{_STATUS}0":
            raise Error("\n".join([f"{line} failed in the guest:", *printed]))
        return "\n".join(printed)


def _boot(machine: Machine, _: int, *, image: str | None = None) -> Cost:
    with Guest(machine, image=image) as guest:
        return machine.measure(guest.boot)


def _teardown(machine: Machine, size: int) -> Cost:
    with Guest(machine) as guest:
        guest.boot()
        guest.run(f"dd if=/dev/zero of=/tmp/fill bs=1M count={(16, 400, 400)[size]}")
        return machine.measure(guest.end)


LIFE = Group(
    "life",
    (NVHE, PROTECTED, KRUSTVM, STOCK_NVHE, STOCK),
    (
        Job("boot", "boot to the prompt", _boot, 1.05, stock_target=1.10),
        Job("teardown", "killed guest", _teardown),
    ),
)

# On one CPU the lab sees each stay at EL2, of which the check of the signature is the longest.
SIGNED = Group(
    "life",
    (KRUSTVM,),
    (Job("signed-boot", "boot to the prompt", partial(_boot, image="signed.img")),),
    cpus=1,
    once=True,
)
