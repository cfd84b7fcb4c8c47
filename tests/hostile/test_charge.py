# SPDX-License-Identifier: GPL-2.0-only
"""A VM costs what it is charged, whatever its guest and its VMM do with its pages."""

import errno
import mmap
import re

import pytest

from tests.harness.rigs import a64
from tests.harness.rigs.host import MIB, PAGE, RAM_BASE, Log, counters, eventually, sh, slow
from tests.harness.rigs.hostile import WITH_HUGE_PAGES, WITH_MEMFD, WITH_THP, sysfs

GRANT_MEM, RELINQUISH = 0x81000, 0xC600_4B83
SIZE, BLOCK = 64 * MIB, 2 * MIB
# The guest itself is in the first one.
BLOCKS = range(BLOCK, SIZE, BLOCK)
# Not every version of the lab's kernel has huge pages there.
TMPFS = WITH_THP | WITH_MEMFD
KINDS = [
    pytest.param(WITH_THP, id="thp"),
    pytest.param(TMPFS, id="tmpfs", marks=slow),
    pytest.param(WITH_HUGE_PAGES | WITH_MEMFD, id="hugetlbfs", marks=slow),
]


@pytest.fixture(scope="module", autouse=True)
def huge_pages(host):
    """Huge pages of every kind come out of the host's free memory, as they are needed."""
    sh(host, "echo advise >/sys/kernel/mm/transparent_hugepage/shmem_enabled")
    sh(host, "echo 512 >/proc/sys/vm/nr_overcommit_hugepages")


def free_bytes(host):
    # This waits until an earlier test's VM has been scrubbed.
    sysfs(host, "pool_free_bytes")
    zones = sh(host, "echo 1 >/proc/sys/vm/stat_refresh; cat /proc/zoneinfo")
    return PAGE * sum(map(int, re.findall(r"(?:pages free|count:) +(\d+)", zones)))


def charge(vmm):
    return counters(vmm.host, f"/proc/{vmm.pid}/status")["VmLck"] * 1024


def store(offset, value=1):
    return ("do", 0, 0, a64.STORE, value, RAM_BASE + offset)


def load(offset):
    return ("do", 0, 0, a64.LOAD, 0, RAM_BASE + offset)


def give_up(vmm, pieces):
    calls = [("do", 0, 0, a64.HVC, RELINQUISH, RAM_BASE + at, size) for at, size in pieces]
    assert set(vmm.ok(calls)) == {0}


def keep_one_page_of_each_block(vmm, kind):
    vmm.ok([("create", 0, 1, SIZE, kind), *(store(at, at) for at in BLOCKS)])
    give_up(vmm, [(at + PAGE, BLOCK - PAGE) for at in BLOCKS])


@pytest.mark.parametrize("kind", KINDS)
def test_guest_that_reports_huge_pages_free_and_keeps_a_part_holds_no_more(host, vmm, kind):
    before, log = free_bytes(host), Log(host)
    keep_one_page_of_each_block(vmm, kind)
    if kind != TMPFS:
        assert before - free_bytes(host) > 0.9 * SIZE, "the rest of each huge page stays pinned"
    for page in range(1, 4):
        replies = vmm.all([("discard", 0, at, BLOCK) for at in BLOCKS])
        assert set(replies) == {("error", (errno.EBUSY,))}
        vmm.ok([store(at + page * PAGE) for at in BLOCKS])
    assert charge(vmm) == SIZE and before - free_bytes(host) < 1.05 * SIZE
    assert vmm.ok([load(at) for at in BLOCKS]) == list(BLOCKS)
    assert log.wait("cannot discard memory that the guest has not given up")


@pytest.mark.parametrize("kind", KINDS)
def test_huge_page_is_used_again_in_part_and_freed_with_its_last_piece(host, vmm, kind):
    before = free_bytes(host)
    keep_one_page_of_each_block(vmm, kind)
    vmm.ok([("discard", 0, at + PAGE, BLOCK - PAGE) for at in BLOCKS])
    again = [at + page * PAGE for at in BLOCKS for page in range(1, 33)]
    assert set(vmm.ok([load(at) for at in again])) == {0}
    assert before - free_bytes(host) < 1.05 * SIZE

    pieces = [(at, 33 * PAGE) for at in BLOCKS]
    give_up(vmm, pieces)
    vmm.ok([("discard", 0, *piece) for piece in pieces])
    eventually(lambda: before - free_bytes(host) < 0.1 * SIZE, "the huge pages to be freed")


def fill(vmm):
    """A grant needs a frame for every page, so one call touches a whole block."""
    return vmm.all([("do", 0, 0, a64.HVC, GRANT_MEM, RAM_BASE + at, BLOCK) for at in BLOCKS])


@pytest.mark.parametrize("kind", KINDS)
def test_guest_that_gives_up_huge_pages_and_reports_a_part_holds_no_more(host, vmm, kind):
    before = free_bytes(host)
    vmm.ok([("create", 0, 1, SIZE, kind), *(store(at) for at in BLOCKS)])
    give_up(vmm, [(at, BLOCK) for at in BLOCKS])
    vmm.ok([("discard", 0, at + PAGE, BLOCK - PAGE) for at in BLOCKS])
    assert {reply.words[0] for reply in fill(vmm)} == {0}
    assert charge(vmm) == SIZE and 0.9 * SIZE < before - free_bytes(host) < 1.05 * SIZE


def unmap_what_the_guest_keeps(vmm):
    """What a discard would do without its guard: the VMM loses sight of the pinned pages."""
    keep_one_page_of_each_block(vmm, WITH_THP)
    vmm.ok([("remap", 0, BLOCK, SIZE - BLOCK)])


def test_vmm_that_unmaps_what_its_guest_keeps_is_charged_for_both_copies(host, vmm):
    before = free_bytes(host)
    unmap_what_the_guest_keeps(vmm)
    assert {reply.words[0] for reply in fill(vmm)} == {0}
    assert 1.8 * SIZE < before - free_bytes(host) < 1.05 * charge(vmm)
    vmm.ok([("destroy", 0)])
    assert charge(vmm) == 0


def test_such_a_vmm_is_stopped_at_its_users_limit(host, vmm):
    before = free_bytes(host)
    vmm.ok([("user", 0, SIZE)])
    unmap_what_the_guest_keeps(vmm)
    assert fill(vmm)[-1] == ("error", (errno.EPERM,))
    # What it has mapped anew and not pinned counts as any program's memory does.
    vmm.ok([("remap", 0, BLOCK, SIZE - BLOCK)])
    assert before - free_bytes(host) < 1.05 * SIZE


def test_vms_that_do_not_fit_in_ram_together_are_refused_and_a_reset_keeps_a_place(host, vmm):
    log, size = Log(host), 1100 * MIB
    vmm.ok([("create", 0, 1, size), ("create", 1, 1, size), ("do", 0, 0, a64.NOP)])
    assert vmm("do", 1, 0, a64.NOP) == ("error", (errno.ENOSPC,))
    (line,) = log.wait("1100 MiB of protected RAM do not fit in the ")
    assert line.endswith("that are left; lower -m, or stop another protected VM")

    vmm.ok([("reset", 0)])
    assert vmm("do", 1, 0, a64.NOP) == ("error", (errno.ENOSPC,))
    vmm.ok([("do", 0, 0, a64.NOP), ("destroy", 0), ("do", 1, 0, a64.NOP)])


def test_guest_waits_for_a_page_that_cannot_be_had_and_then_goes_on(host, vmm):
    log, surplus = Log(host), "/proc/sys/vm/nr_overcommit_hugepages"
    vmm.ok([("create", 0, 1, SIZE, WITH_HUGE_PAGES), ("do", 0, 0, a64.NOP)])
    sh(host, f"echo 0 >{surplus}")
    vmm.ok([("start", *store(BLOCK, 42)[1:])])
    log.wait(f"waits: no page can be had for guest address {RAM_BASE + BLOCK:#x}")
    sh(host, f"echo 512 >{surplus}")
    assert vmm.ok([("join", 0), load(BLOCK)]) == [42, 42]


def test_launch_waits_for_a_page_that_it_cannot_read_and_does_not_take_it_for_a_hole(host, vmm):
    """The kernel fails on write-only memory as it does on a huge page that is being moved."""
    vmm.ok([("create", 0, 1, SIZE, WITH_THP), ("protect", 0, mmap.PROT_WRITE)])
    vmm.ok([("start", 0, 0, a64.NOP, 7)])
    pages = "cat /sys/kernel/krustvm/vms/*/pages"
    assert eventually(lambda: (now := host.run(pages)).status == 0 and now.output, "a VM") == "0\n"
    vmm.ok([("protect", 0, mmap.PROT_READ | mmap.PROT_WRITE)])
    assert vmm.ok([("join", 0)]) == [7]
