# SPDX-License-Identifier: GPL-2.0-only
"""fio on an NVMe disk that the guest drives itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from bench.guest import Guest
from bench.plan import KRUSTVM, NVHE, STOCK, STOCK_NVHE, Group, Machine
from bench.system import System, give_to_vfio, place_threads
from bench.workloads import FIO, TARGET

_FUNCTION = "0000:01:00.0"
_DISK = "/dev/nvme0n1"


@contextmanager
def _entered(machine: Machine) -> Iterator[System]:
    machine.run(f"until [ -e {_DISK} ]; do sleep 1; done")
    give_to_vfio(machine, _FUNCTION)
    with Guest(machine, ["-device", f"vfio-pci,host={_FUNCTION}"], more_drivers=True) as guest:
        guest.boot()
        guest.run(f"until [ -e {_DISK} ]; do sleep 1; done")
        # With more, how many requests share an interrupt is luck.
        system = System(machine, guest, _DISK, depth=1)
        system.prepare()
        place_threads(machine)
        yield system


ASSIGNED = Group(
    "assigned",
    (NVHE, KRUSTVM, STOCK_NVHE, STOCK),
    tuple(
        replace(job, name=job.name.replace("fio", "nvme"), target=TARGET, stock_target=TARGET)
        for job in FIO
    ),
    _entered,
    cpus=4,
    nvme=True,
    lab_only=True,
)
