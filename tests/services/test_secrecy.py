# SPDX-License-Identifier: GPL-2.0-only
"""The host finds no data of a service's clients, and cannot pose as a service."""

import pytest

from tests.harness.rigs.host import Log, sh
from tests.harness.rigs.hostile import HOST_RAM, hostile
from tests.harness.rigs.services import (
    OWN_DISK,
    Client,
    build_client,
    build_service,
    disk_file,
    running,
    slow,
)
from tools.demo.secrets import complement

pytestmark = slow


@pytest.fixture(scope="module")
def images(owner):
    return [
        build_service(owner, disk_file(2), "disks.img"),
        build_client(owner, "c0", ["disks"]),
        build_client(owner, "c1", ["disks"], append="krustvm.host_devices"),
    ]


def test_host_sees_what_a_client_writes_to_a_disk_of_qemus(host):
    """tests/services/test_manual.py makes the same search after a write to a service."""
    sh(host, "truncate -s 1M /tmp/disk")
    drive = ["-drive", "file=/tmp/disk,format=raw,if=virtio"]
    word = complement(int.from_bytes(b"secretwd", "little"))
    with running(host, "disks.img"), Client(host, 1, args=drive) as client:
        write = "yes frpergjq | tr -d '\\n' | tr a-z n-za-m | head -c 65536 | dd of={} conv=fsync"
        sh(client, write.format(OWN_DISK))
        assert hostile(host, "scan", *HOST_RAM, word)[1] == 0
        sh(client, write.format("/dev/$(ls /sys/bus/pci/devices/*/virtio*/block)"))
        assert hostile(host, "scan", *HOST_RAM, word)[1] >= 8192
    sh(host, "dd if=/dev/zero of=/tmp/disk bs=1M count=1 conv=notrunc; rm /tmp/disk")


def test_host_cannot_offer_a_disk_of_its_own_in_a_services_place(host):
    sh(host, "truncate -s 1M /tmp/disk")
    drive = ["-drive", "file=/tmp/disk,format=raw,if=virtio"]
    log = Log(host)
    for number, disks in ((1, ["/dev/vda"]), (0, [])):
        with Client(host, number, args=drive) as client:
            assert sh(client, "find /dev -name 'vd*'").split() == disks
    assert log.wait("goes on without service 1") and log.wait("krustvm.host_devices")
