# SPDX-License-Identifier: GPL-2.0-only
"""What reaches the host: nothing while both VMs run, and enough to wake a service that sleeps."""

import re
from collections import Counter

import pytest

from tests.harness.rigs.host import sh, tracing
from tests.harness.rigs.services import (
    Client,
    build_client,
    build_service,
    card_file,
    disk_file,
    pid_of,
    running,
    serving_host,
    slow,
)

pytestmark = slow
TRACING = "/sys/kernel/tracing"
REQUESTS = 1000
EACH_KIND = pytest.mark.parametrize(
    ("service", "kind"),
    [("disks", "read /dev/vda"), ("disks", "write /dev/vda"), ("net", "ping 10.0.2.2")],
    ids=["read", "write", "ping"],
)
# Each answer of either device takes at least a millisecond.
LATE = ("-set", "drive.own.throttling.iops-total=500")
LATE += ("-object", "filter-buffer,id=late,netdev=net,queue=tx,interval=2000")


@pytest.fixture(scope="module")
def images(owner):
    made = []
    for service, file in (("disks", disk_file), ("net", card_file)):
        for way, poll in (("polling", "2ms"), ("sleeping", "0s")):
            made.append(build_service(owner, file(1, f'poll = "{poll}"'), f"{way}-{service}.img"))
        client = build_client(owner, "c0", [service])
        made.append(client.rename(client.with_name(f"c0-{service}.img")))
    return made


@pytest.fixture(scope="module")
def counting_host(kernel, images):
    """A nanosecond is an instruction here, so the clocks tick as rarely as on silicon."""
    with serving_host(kernel, images, cpus=3, icount=True) as host:
        yield host


@pytest.fixture(scope="module")
def late_host(kernel, images):
    with serving_host(kernel, images, LATE, icount=True) as host:
        yield host


class OneServicesClient(Client):
    def __init__(self, host, service):
        super().__init__(host, 0, image=f"c0-{service}.img")
        self._service = service

    def __enter__(self):
        super().__enter__()
        if self._service == "net":
            self.connect()
        return self


def exits_during(host, way, service, kind):
    """Counts each kind of exit of the service and of its client."""
    with running(host, f"{way}-{service}.img"), OneServicesClient(host, service) as client:
        sh(host, f"taskset -ap 2 {pid_of(host, service)}; taskset -ap 4 {client.pid}")
        with tracing(host, "krustvm_exit"):
            sh(host, f"cd {TRACING}; echo mono >trace_clock; echo 8000 >buffer_size_kb")
            client.type(f"requests {kind} {REQUESTS}; echo over$?; read x\n")
            wait = f"until grep -q over {client.folder}/console.out; do usleep 30000; done"
            sh(host, f"{wait}; echo 0 >{TRACING}/tracing_on")
        client.expect("over0")
        between = "/MMIO_WRITE.*data=0x7b$/,/MMIO_WRITE.*data=0x7d$/p"
        printed = sh(host, f"cd {TRACING}; sed -n '{between}' trace; echo 1 >tracing_on")
    assert printed.count("data=0x7d\n") == 1
    return Counter(re.findall(r"vcpu=0 (\w+)", printed))


@EACH_KIND
def test_requests_between_running_vms_do_not_reach_the_host(counting_host, service, kind):
    asleep, awake = (
        exits_during(counting_host, way, service, kind) for way in ("sleeping", "polling")
    )
    print(f"figure: {REQUESTS} of {kind}; sleeping {dict(asleep)}; polling {dict(awake)}")
    assert asleep.total() > REQUESTS
    # A tick takes a VM out of its run, and a ring that comes just then has to wake it.
    assert awake["WAKE"] <= awake["INTERRUPT"] and awake.total() < REQUESTS / 8


@EACH_KIND
def test_device_that_answers_late_wakes_its_service_before_a_tick_does(late_host, service, kind):
    host, event = late_host, f"{TRACING}/events/kvm/kvm_timer_update_irq"
    with running(host, f"sleeping-{service}.img"), OneServicesClient(host, service) as client:
        threads = sh(host, f"ls /proc/{pid_of(host, service)}/task").split()
        sh(host, f"echo >{TRACING}/trace; echo 'level == 1' >{event}/filter")
        sh(host, f"echo {' '.join(threads)} >{TRACING}/set_event_pid; echo 1 >{event}/enable")
        sh(client, f"requests {kind} 100 >/dev/console")
        sh(host, f"echo 0 >{event}/enable")
        ticks = sh(host, f"cat {TRACING}/trace").count("level 1")
    print(f"figure: {ticks} ticks in 200 of {kind}")
    assert 0 < ticks < 100
