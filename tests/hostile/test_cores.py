# SPDX-License-Identifier: GPL-2.0-only
"""The real Rcore on 16 CPUs: who waits for a lock, and what a revocation invalidates.

A CPU that waits for one of Rcore's locks executes YIELD, and nothing else at EL2 does.
"""

import bisect
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from tests.harness.rigs import a64
from tests.harness.rigs.dma import GRANT_MEM, REVOKE_MEM
from tests.harness.rigs.host import MIB, PAGE, RAM_BASE
from tests.harness.rigs.hostile import WITH_GICV3, Vmm, compromised_host, do, rcore_area
from tests.hostile.trace import Stay, Trace
from tools.lab import Host

pytestmark = pytest.mark.slow("cores")

CPUS = 16
ROUNDS = 16
CODE, DATA = RAM_BASE + PAGE, RAM_BASE + MIB
# A fault brings this much along, so each round has a fault of its own.
STRIDE = 16 * PAGE
# The kernel serves an exit for this. One to the VMM takes a spin lock of Linux's, which crawls when
# emulated CPUs outnumber real ones.
DISTRIBUTOR = 0x2000_0000
MARK = 0x6D61_726B_0000
FILLER = int.from_bytes(b"PRIVATE!", "little")


class Machine(NamedTuple):
    host: Host
    trace: Trace
    rcore: int

    def stays(self) -> list[Stay]:
        """Those since the last call."""
        return self.trace.take(self.rcore)


@contextmanager
def booted(kernel, **options) -> Iterator[Machine]:
    with tempfile.TemporaryFile() as scratch:
        trace = Trace(kernel, scratch)
        options |= {"cpus": CPUS, "qemu": trace.arguments()}
        with compromised_host(kernel, "krustvm", **options) as host:
            yield Machine(host, trace, rcore_area(host)[0])


@pytest.fixture(scope="module")
def machine(kernel) -> Iterator[Machine]:
    with booted(kernel) as machine:
        yield machine


def busy_guest() -> list[int]:
    """For x3 rounds, it grants a new page from x2 on, revokes it, and exits. It gives 0 in x0."""

    def call(function: int) -> list[int]:
        arguments = [*a64.constant(0, function), a64.mov(1, 10), *a64.constant(2, PAGE)]
        return [*arguments, a64.HVC, 0xAA00018C]  # orr x12, x12, x0

    one_round = [
        *call(GRANT_MEM),
        *call(REVOKE_MEM),
        *a64.constant(13, DISTRIBUTOR),
        0xB94001AD,  # ldr w13, [x13]
        0x9140014A | STRIDE // PAGE << 10,  # add x10, x10, #STRIDE
        0xF100056B,  # subs x11, x11, #1
    ]
    again = 0x54000001 | (-len(one_round) & 0x7FFFF) << 5  # b.ne
    start = [a64.mov(10, 2), a64.mov(11, 3), a64.mov(12, a64.ZERO)]
    return [*start, *one_round, again, a64.mov(0, 12), a64.RETURN]


def race(machine: Machine, vmm: Vmm, vcpus: list[tuple[int, int]]) -> list[Stay]:
    """Runs each (VM, vCPU) on a CPU of its own, all at once."""
    for vm in sorted({vm for vm, _ in vcpus}):
        code = enumerate(busy_guest())
        vmm.ok([("do", vm, 0, a64.STORE_WORD, word, CODE + 4 * n) for n, word in code])
    machine.stays()
    starts = []
    for cpu, (vm, vcpu) in enumerate(vcpus):
        pages = DATA + vcpu * ROUNDS * STRIDE
        starts += [("pin", 0, cpu), ("start", vm, vcpu, a64.CALL, 0, CODE, pages, ROUNDS)]
    results = vmm.ok([*starts, *(("join", vm, vcpu) for vm, vcpu in vcpus)])
    assert set(results) == {0}
    return machine.stays()


def overtaken(stays: list[Stay], others: list[Stay]) -> int:
    """How many of `stays` last from before the start of one of `others` until after its end."""
    others = sorted(others, key=lambda other: other.span.start)
    starts = [other.span.start for other in others]

    def holds_another(span: range) -> bool:
        begun = others[bisect.bisect(starts, span.start) : bisect.bisect(starts, span.stop)]
        return any(other.span.stop < span.stop for other in begun)

    return sum(holds_another(stay.span) for stay in stays)


def race_of_vms(machine: Machine) -> list[Stay]:
    with Vmm(machine.host) as vmm:
        vmm.ok([("create", vm, 1, MIB + ROUNDS * STRIDE, WITH_GICV3) for vm in range(CPUS)])
        return race(machine, vmm, [(vm, 0) for vm in range(CPUS)])


def test_sixteen_vms_grant_fault_and_exit_at_once_and_none_waits_for_a_lock(machine):
    stays = race_of_vms(machine)
    donations = [stay for stay in stays if stay.does("dc zva")]
    sharing = [stay for stay in stays if stay.does("dc civac") and not stay.does("dc zva")]
    assert len(donations) >= CPUS * ROUNDS and len(sharing) == 2 * CPUS * ROUNDS
    assert len({stay.cpu for stay in sharing}) == CPUS
    assert overtaken(donations, donations) and overtaken(sharing, sharing)
    assert sum(stay.count("yield") for stay in stays) == 0


def is_grant(stay: Stay) -> bool:
    """It cleans before it changes a table. A revocation and a donation clean afterwards."""
    steps = [run.name for run in stay.runs if run.name in ("dc civac", "dsb ishst")]
    return steps[:1] == ["dc civac"]


def test_beside_an_smmu_only_what_must_empty_its_tlb_can_wait(kernel):
    with booted(kernel, smmu=True) as machine:
        assert re.search(r"SMMU 0 at \S+ is Rcore's", machine.host.log())
        stays = race_of_vms(machine)
    grants = [stay for stay in stays if is_grant(stay)]
    takings = [stay for stay in stays if stay.does("dc civac") and not is_grant(stay)]
    assert len(grants) == CPUS * ROUNDS and overtaken(grants, grants)
    assert len(takings) >= 2 * CPUS * ROUNDS and overtaken(takings, takings)
    waiting = [stay for stay in stays if stay.count("yield")]
    assert all(stay in takings for stay in waiting)
    print(f"{len(waiting)} of {len(takings)} donations and revocations waited")


def test_vcpus_of_one_vm_do_wait_for_that_vms_lock(machine):
    # A ticket lock crawls when its waiters outnumber the real CPUs.
    count = 3
    with Vmm(machine.host) as vmm:
        vmm.ok([("create", 0, count, MIB + count * ROUNDS * STRIDE, WITH_GICV3)])
        vmm.ok([("do", 0, 0, a64.HVC, a64.CPU_ON, n, RAM_BASE) for n in range(1, count)])
        stays = race(machine, vmm, [(0, vcpu) for vcpu in range(count)])
    assert any(stay.count("yield") for stay in stays)


def revocation(machine: Machine, vmm: Vmm, pages: int, *, touched: bool) -> Stay:
    """Revokes pages that each start with a mark, and that every CPU has read if `touched`."""
    offsets = [DATA - RAM_BASE + page * PAGE for page in range(pages)]
    vmm.ok([("create", 0, 1, 2 * MIB)])
    vmm.ok([("do", 0, 0, a64.STORE, MARK + at, RAM_BASE + at) for at in offsets])

    def read_on_each_cpu() -> set[int]:
        reads = [("peek", 0, at) for at in offsets]
        return {word for cpu in range(CPUS) for word in vmm.ok([("pin", 0, cpu), *reads])[1:]}

    assert vmm.ok([("do", 0, 0, a64.HVC, GRANT_MEM, DATA, pages * PAGE)]) == [0]
    if touched:
        assert read_on_each_cpu() == {MARK + at for at in offsets}
    machine.stays()
    # A thread that runs a vCPU would get no filler.
    revoke = ("start", 0, 0, a64.HVC, REVOKE_MEM, DATA, pages * PAGE)
    assert vmm.ok([revoke, ("join", 0)]) == [0, 0]
    (stay,) = (stay for stay in machine.stays() if stay.does("dc civac"))
    assert read_on_each_cpu() == {FILLER}
    return stay


def broadcasts(stay: Stay) -> dict[str, int]:
    names = {run.name for run in stay.runs if run.name.startswith("tlbi")}
    return {name: stay.count(name) for name in names if name.endswith("is")}


def test_revocation_of_pages_that_no_cpu_has_touched_disturbs_no_other_cpu(machine):
    with Vmm(machine.host) as vmm:
        assert broadcasts(revocation(machine, vmm, 4, touched=False)) == {}


def test_small_revocation_names_its_own_frames_and_then_empties_stage_1(machine):
    pages = 3
    with Vmm(machine.host) as vmm:
        stay = revocation(machine, vmm, pages, touched=True)
        assert broadcasts(stay) == {"tlbi ipas2le1is": pages, "tlbi vmalle1is": 1}
        assert stay.does(f"tlbi ipas2le1is x{pages}; dsb ish; tlbi vmalle1is; dsb ish", "dc civac")

        assert vmm.ok([("do", 0, 0, a64.HVC, GRANT_MEM, DATA, pages * PAGE)]) == [0]
        named = [("read", frame * PAGE) for frame in stay.operands("tlbi ipas2le1is")]
        marks = [MARK + DATA - RAM_BASE + page * PAGE for page in range(pages)]
        assert do(machine.host, *named) == marks


def test_large_revocation_empties_the_hosts_vmid_once(machine):
    with Vmm(machine.host) as vmm:
        stay = revocation(machine, vmm, 33, touched=True)
    assert broadcasts(stay) == {"tlbi vmalls12e1is": 1}
