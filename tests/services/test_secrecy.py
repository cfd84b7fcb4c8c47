# SPDX-License-Identifier: GPL-2.0-only
"""The host finds no data of a service's clients, and has no part in their requests."""

import re
from collections import Counter

import pytest

from tests.harness.rigs.host import Log, sh, tracing
from tests.harness.rigs.hostile import HOST_RAM, hostile
from tests.harness.rigs.services import (
    OWN_DISK,
    Client,
    build_client,
    build_service,
    disk_file,
    pid_of,
    running,
    serving_host,
    slow,
)
from tools.demo.secrets import complement

pytestmark = slow
TRACING = "/sys/kernel/tracing"
REQUESTS = 1000


@pytest.fixture(scope="module")
def images(owner):
    return [
        build_service(owner, disk_file(2, 'poll = "2ms"'), "polling.img"),
        build_service(owner, disk_file(2, 'poll = "0s"'), "sleeping.img"),
        build_client(owner, "c0", ["disks"]),
        build_client(owner, "c1", ["disks"], append="krustvm.host_devices"),
    ]


def test_host_sees_what_a_client_writes_to_a_disk_of_qemus(host):
    """tests/services/test_manual.py makes the same search after a write to a service."""
    sh(host, "truncate -s 1M /tmp/disk")
    drive = ["-drive", "file=/tmp/disk,format=raw,if=virtio"]
    word = complement(int.from_bytes(b"secretwd", "little"))
    with running(host, "polling.img"), Client(host, 1, args=drive) as client:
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


def exits_during_reads(host, image):
    """Counts each kind of exit of the service and of its client."""
    with running(host, image), Client(host, 0) as client:
        sh(host, f"taskset -ap 2 {pid_of(host, 'disks')}; taskset -ap 4 {client.pid}")
        with tracing(host, "krustvm_exit"):
            sh(host, f"cd {TRACING}; echo mono >trace_clock; echo 8000 >buffer_size_kb")
            client.type(f"reads /dev/vda {REQUESTS}; echo over$?; read x\n")
            wait = f"until grep -q over {client.folder}/console.out; do usleep 30000; done"
            sh(host, f"{wait}; echo 0 >{TRACING}/tracing_on")
        client.expect("over0")
        between = "/MMIO_WRITE.*data=0x7b$/,/MMIO_WRITE.*data=0x7d$/p"
        printed = sh(host, f"cd {TRACING}; sed -n '{between}' trace; echo 1 >tracing_on")
    assert printed.count("data=0x7d\n") == 1
    return Counter(re.findall(r"vcpu=0 (\w+)", printed))


def test_requests_between_running_vms_do_not_reach_the_host(kernel, images):
    """A nanosecond is an instruction here, so the clocks tick as rarely as on silicon."""
    with serving_host(kernel, images, cpus=3, icount=True) as host:
        asleep, awake = (
            exits_during_reads(host, f"{name}.img") for name in ("sleeping", "polling")
        )
    print(f"figure: {REQUESTS} requests; sleeping {dict(asleep)}; polling {dict(awake)}")
    assert asleep.total() > REQUESTS
    # A tick takes a VM out of its run, and a ring that comes just then has to wake it.
    assert awake["WAKE"] <= awake["INTERRUPT"] and awake.total() < REQUESTS / 8
