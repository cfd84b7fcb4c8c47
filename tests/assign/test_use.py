# SPDX-License-Identifier: GPL-2.0-only
"""A protected guest drives a disk, a card and a virtual function of its own."""

import shlex

import pytest

from tests.harness.manual import commands
from tests.harness.rigs.assign import (
    BAY,
    CARD,
    DISK,
    KERNELS,
    PHYSICAL,
    VIRTUAL,
    bind,
    check,
    disk_at,
    folder_in,
    for_guests,
    guest_with,
    slow,
    tag_in,
)
from tests.harness.rigs.dma import keeps_data
from tests.harness.rigs.host import Log, eventually, sh, vm_of
from tests.harness.rigs.virtio import driver_counts
from tools.lab.guest import Guest

pytestmark = slow
each_kernel = pytest.mark.parametrize("guests", KERNELS.values(), ids=KERNELS)

PAGE = "how-to/assign-a-device.md"
VIRTIO_DISK = [
    *("-drive", "if=none,id=virtio,file=/tmp/virtio,format=raw"),
    *("-device", "virtio-blk-pci,drive=virtio"),
]


@each_kernel
def test_disk_and_card_beside_virtio_and_after_a_reboot(host, guests):
    sh(host, "truncate -s 1M /tmp/virtio")
    guest = guest_with(host, DISK, CARD, args=VIRTIO_DISK, **guests)
    with for_guests(host, DISK, CARD), guest:
        for has_rebooted in (False, True):
            if has_rebooted:
                guest.type("reboot -f\n")
                guest.wait_prompt()
            assert vm_of(guest)["devices"] == [DISK.address, CARD.address]
            check(guest, DISK)
            check(guest, CARD)
            assert keeps_data(guest, "/dev/vda")
    check(host, DISK, DISK.folder)
    check(host, CARD, CARD.folder)


@each_kernel
def test_dma_needs_no_bounce_and_no_grant(host, guests):
    with for_guests(host, DISK), guest_with(host, DISK, **guests) as guest:
        disk = disk_at(guest, folder_in(guest, DISK))
        granted = vm_of(guest)["granted_pages"]
        before = guests is KERNELS["driver"] and driver_counts(guest)
        sh(guest, f"blockcheck {disk} 0 40")
        assert vm_of(guest)["granted_pages"] == granted
        assert not before or driver_counts(guest) == before


@each_kernel
def test_virtual_function_while_the_host_keeps_the_physical_one(host, guests):
    script = f"""
        cd {PHYSICAL.folder}
        echo 0 >sriov_drivers_autoprobe; echo 1 >sriov_numvfs; echo 1 >sriov_drivers_autoprobe
        vf_online /dev/$(ls nvme)
    """
    sh(host, script)
    with for_guests(host, VIRTUAL), guest_with(host, VIRTUAL, **guests) as guest:
        check(guest, VIRTUAL)
        check(host, PHYSICAL, PHYSICAL.folder)
        check(guest, VIRTUAL)
    check(host, VIRTUAL, VIRTUAL.folder)
    sh(host, f"echo 0 >{PHYSICAL.folder}/sriov_numvfs")


@each_kernel
def test_hot_plug_and_unplug(host, guests):
    bind(host, DISK, "vfio-pci")
    guest = guest_with(host, args=BAY, append="pcie_port_pm=off", wait=False, **guests)
    guest.command[:0] = ["krustvm", "run", "--device", DISK.ids, "--"]
    with guest:
        guest.wait_prompt()
        for _ in range(2):
            bind(host, DISK, "vfio-pci")
            assert guest.monitor(f"device_add vfio-pci,host={DISK.address},bus=bay,id=own") == ""
            check(guest, DISK)
            assert guest.monitor("device_del own") == ""
            eventually(lambda: not vm_of(guest)["devices"], "the disk to come back")
            bind(host, DISK, "")
            check(host, DISK, DISK.folder)
        assert "nvme" not in sh(guest, "ls /sys/block")


def test_kind_that_was_not_named_is_not_plugged_in(host):
    with for_guests(host, DISK), Guest(host, args=BAY) as guest:
        log = Log(host)
        assert "not permitted" in guest.monitor(f"device_add vfio-pci,host={DISK.address},bus=bay")
        assert log.wait(f"start it with krustvm run --device {DISK.ids}")
        assert sh(guest, "echo alive") == "alive\n"
    check(host, DISK, DISK.folder)


def test_guest_tells_its_own_disk_from_an_emulated_twin(host):
    sh(host, "truncate -s 1M /tmp/twin")
    twin = ["-drive", "if=none,id=twin,file=/tmp/twin,format=raw"]
    twin += ["-device", "nvme,drive=twin,serial=twin,addr=9"]
    args = [*DISK.option(",addr=8"), *twin]
    own, emulated = (f"/sys/bus/pci/devices/0000:00:0{slot}.0" for slot in (8, 9))
    with for_guests(host, DISK):
        with guest_with(host, args=args) as guest:
            assert sh(guest, f"cat {own}/device") == sh(guest, f"cat {emulated}/device")
            assert sh(guest, f"cat {own}/krustvm_owned {emulated}/krustvm_owned") == "1\n0\n"
            check(guest, DISK, own)
            check(guest, DISK, emulated)
        with guest_with(host, args=args, **KERNELS["stock"]) as guest:
            assert tag_in(guest, own) != 0
            assert guest.run(f"test -e {emulated}").status == 1


def test_user_follows_the_manual_with_room_to_lock_the_ram_once(host):
    [hand_over], [give_back] = (
        commands(PAGE, step) for step in ("Hand it to VFIO", "Give it back")
    )
    sh(host, f"SUDO_USER=user; {hand_over}")
    guest = guest_with(host, DISK, prefix="ulimit -l 280000;")
    guest.command = ["su", "user", "-c", f"exec {shlex.join(guest.command)}"]
    with guest:
        check(guest, DISK)
    sh(host, f"device={DISK.address}; {give_back}")
    check(host, DISK, DISK.folder)
