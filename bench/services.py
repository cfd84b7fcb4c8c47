# SPDX-License-Identifier: GPL-2.0-only
"""fio and netperf through service VMs, against QEMU and vhost on the same disk and card."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from bench import service_images, system
from bench.guest import Guest
from bench.plan import FOLDER, STOCK, STOCK_NVHE, Group, Job, Machine
from bench.system import System
from bench.workloads import FIO, NETPERF

_SERVICES_DISK = "/dev/$(ls /sys/devices/platform/*.service-disks/virtio*/block)"
_PCI_DISK = "/dev/$(ls /sys/bus/pci/devices/*:{slot:02x}.0/virtio*/block)"
_PROGRAMS_SLOT, _DATA_SLOT = 8, 9


def _start(machine: Machine, image: str, function: str) -> None:
    system.give_to_vfio(machine, function)
    machine.run(f"krustvm service start {FOLDER}/{image}.img")


def _behind_dm_crypt(programs: System, disk: str) -> str:
    """Gives `disk` with the service's cipher and sector size, and dm-crypt's defaults."""
    key = bytes(range(64)).hex()
    table = f"0 $(blockdev --getsz {disk}) crypt aes-xts-plain64 {key} 0 {disk} 0"
    programs.run(f'dmsetup create data --noudevsync --table "{table}"')
    return "/dev/dm-0"


@contextmanager
def _entered(machine: Machine, *, is_encrypted: bool = False) -> Iterator[System]:
    machine.run("until [ -e /dev/nvme0n1 ]; do sleep 1; done")
    devices = system.disk_device(machine.disk, _PROGRAMS_SLOT)
    has_services = machine.setup == STOCK
    if has_services:
        _start(machine, "encrypted" if is_encrypted else "plain", service_images.DISK)
        _start(machine, "net", service_images.CARD)
    else:
        devices += [*system.disk_device("/dev/nvme0n1", _DATA_SLOT), *system.NETWORK_DEVICE]
    image = "client.img" if has_services else None
    guest_encrypts = is_encrypted and not has_services
    with Guest(machine, devices, image=image, more_drivers=guest_encrypts) as guest:
        guest.boot()
        if not has_services:
            system.route_to_guest(machine)
        system.connect(guest, machine)
        system.place_threads(machine)
        data = _SERVICES_DISK if has_services else _PCI_DISK.format(slot=_DATA_SLOT)
        programs, data = guest.run(f"echo {_PCI_DISK.format(slot=_PROGRAMS_SLOT)} {data}").split()
        with_programs = System(machine, guest, programs)
        with_programs.prepare()
        if guest_encrypts:
            data = _behind_dm_crypt(with_programs, data)
        guest.run("until ping -c 1 10.0.2.2; do sleep 1; done")
        yield System(machine, guest, data)


def _renamed(prefix: str, jobs: tuple[Job[System], ...]) -> tuple[Job[System], ...]:
    return tuple(replace(job, name=f"{prefix}-{job.name}", stock_target=1.0) for job in jobs)


# QEMU encrypts nothing, so neither does the service that is compared with it.
SERVICES = Group(
    "services",
    (STOCK_NVHE, STOCK),
    _renamed("service", (*FIO, *NETPERF)),
    _entered,
    cpus=4,
    disk=True,
    services=True,
    lab_only=True,
)
# Under mainline KVM, a guest that keeps its data from the disk has to encrypt it itself.
ENCRYPTED = replace(
    SERVICES,
    name="encrypted",
    jobs=_renamed("xts", FIO),
    enter=partial(_entered, is_encrypted=True),
)
