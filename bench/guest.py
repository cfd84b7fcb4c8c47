# SPDX-License-Identifier: GPL-2.0-only
"""The Linux guest that is measured. It is the same on every host, and so are its devices."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
from bench.session import Session, end_wholly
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
_THROUGH_DMA_API = (
    *("-global", "virtio-pci.disable-legacy=on"),
    *("-global", "virtio-device.iommu_platform=on"),
)
STOCK_DRIVERS = ("virtio_pci", "virtio_blk", "virtio_net", "crc32c_generic", "ext4")
# Only the jobs that use these load them, so that a boot is not measured with them.
_MORE_DRIVERS = ("nvme", "aes_ce_blk", "dm_crypt")


def initrd(*, stock: bool = False, more_drivers: bool = False) -> bytes:
    names = (*STOCK_DRIVERS, *_MORE_DRIVERS) if more_drivers else STOCK_DRIVERS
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
        more_drivers: bool = False,
    ) -> None:
        """A `kind` takes the place of the setup's, and a signed `image` that of its kernel."""
        stem = f"{FOLDER}/{'stock-' if machine.setup.stock else ''}"
        files = f"{stem}{'full-' if more_drivers and machine.setup.stock else ''}initrd"
        line = f"swiotlb=force {LINE}" if machine.setup.bounces else LINE
        parts = ["-kernel", f"{stem}Image", "-initrd", files, "-append", line]
        if machine.setup.bounces:
            devices = [*devices, *_THROUGH_DMA_API]
        command = [
            *("qemu-system-aarch64", "-M", "virt,gic-version=host", "-accel", "kvm"),
            *("-cpu", _CPU, "-smp", str(CPUS), "-m", f"{gib}G", "-nodefaults"),
            *("-name", "debug-threads=on", "-display", "none", "-serial", "stdio", *devices),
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
        cost = machine.measure(guest.boot)
        end_wholly(machine, guest)
    return cost


@contextmanager
def _filled(machine: Machine, size: int) -> Iterator[Guest]:
    with Guest(machine) as guest:
        guest.boot()
        guest.run(f"dd if=/dev/zero of=/tmp/fill bs=1M count={(16, 400, 400)[size]}")
        yield guest


def _teardown(machine: Machine, size: int) -> Cost:
    with _filled(machine, size) as guest:
        cost = machine.measure(guest.end)
        afterwards = machine.measure(partial(end_wholly, machine, guest))
    # The lab counts every CPU, but QEMU has not waited for a scrub that mostly comes after its end.
    beside = cost.counts.get("reclaim", 0)
    if afterwards.counts.get("reclaim", 0) > beside:
        return cost.less(Cost({"instructions": beside}))
    return cost


def _whole_teardown(machine: Machine, size: int) -> Cost:
    with _filled(machine, size) as guest:
        return machine.measure(partial(end_wholly, machine, guest))


LIFE = Group(
    "life",
    (NVHE, PROTECTED, KRUSTVM, STOCK_NVHE, STOCK),
    (
        Job("boot", "boot to the prompt", _boot, 1.05, stock_target=1.10),
        Job("teardown", "wait for a killed QEMU", _teardown, 1.5, stock_target=1.5),
        Job("teardown-whole", "killed guest", _whole_teardown),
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
