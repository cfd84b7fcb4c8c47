# SPDX-License-Identifier: GPL-2.0-only
"""A VMM ends before its guest's pages are scrubbed, and nobody notices but by the time."""

import pytest

from tests.harness.rigs import a64
from tests.harness.rigs.host import MIB, RAM_BASE, resources, sh, tracing
from tests.harness.rigs.hostile import WITH_HUGE_PAGES, WITH_MEMFD, WITH_THP, Vmm, sysfs

BLOCK = 2 * MIB
# Scrubbing this much takes the emulator far longer than it takes to start another VM.
USED = 512 * MIB
BY_WORKER = "kworker.*VM_DESTROY"


def use(vmm, size):
    vmm.ok([("do", 0, 0, a64.STORE, 1, RAM_BASE + at) for at in range(MIB, size, BLOCK)])


@pytest.mark.parametrize(
    ("kind", "is_closed_first", "lingers"),
    [
        pytest.param(0, False, True, id="anonymous"),
        pytest.param(0, True, False, id="vmm-goes-on"),
        pytest.param(WITH_MEMFD, False, False, id="memfd"),
        pytest.param(WITH_HUGE_PAGES, False, False, id="hugetlbfs"),
    ],
)
def test_only_pages_that_nobody_else_can_have_are_scrubbed_later(
    host, kind, is_closed_first, lingers
):
    sh(host, "echo 4 >/proc/sys/vm/nr_overcommit_hugepages")
    before = resources(host)
    with tracing(host, "krustvm_call") as traced:
        with Vmm(host) as vmm:
            vmm.ok([("create", 0, 1, 2 * BLOCK, kind)])
            use(vmm, 2 * BLOCK)
            vmm.ok([("destroy", 0)] * is_closed_first)
        assert resources(host) == before
        assert traced("vmm.*VM_DESTROY")
        assert bool(traced(BY_WORKER)) == lingers


def test_vm_that_needs_a_dead_ones_share_of_ram_waits_for_it(host):
    size = 1200 * MIB
    with Vmm(host) as second:
        with Vmm(host) as first:
            for vmm in (first, second):
                vmm.ok([("create", 0, 1, size, WITH_THP)])
            use(first, USED)
            assert second("do", 0, 0, a64.NOP).kind == "error"
            second.ok([("destroy", 0), ("create", 0, 1, size, WITH_THP)])
        second.ok([("do", 0, 0, a64.NOP)])


def test_oom_killer_waits_for_a_dead_vms_pages(host):
    group = "/sys/fs/cgroup/lingering"
    sh(host, "mount -t cgroup2 none /sys/fs/cgroup")
    sh(host, "echo +memory >/sys/fs/cgroup/cgroup.subtree_control")
    sh(host, f"mkdir {group}; echo {USED + 32 * MIB} >{group}/memory.max")
    with Vmm(host) as first:
        sh(host, f"echo {first.pid} >{group}/cgroup.procs")
        first.ok([("create", 0, 1, USED, WITH_THP)])
        use(first, USED)
        # The pages stay charged until the last of them is scrubbed.
        sh(
            host,
            f"""
            kill -9 {first.pid}; while [ -e /proc/{first.pid} ]; do usleep 9999; done
            echo $$ >{group}/cgroup.procs
            dd if=/dev/zero of=/dev/null bs=64M count=1
            """,
        )
    assert "oom_kill 0" in sh(host, f"cat {group}/memory.events")
    assert sysfs(host, "pool_free_bytes") == sysfs(host, "pool_bytes")
