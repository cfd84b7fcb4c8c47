# SPDX-License-Identifier: GPL-2.0-only
"""Single operations, by the guest of exits.c, and how their cost grows with the machine's load."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from bench.plan import (
    FOLDER,
    KRUSTVM,
    NVHE,
    ORDINARY,
    PKVM,
    PROTECTED,
    Cost,
    Group,
    Job,
    Machine,
    UnavailableError,
)
from bench.session import Session, end_wholly

_PAGES_IN_MIB = 256
# In fewer, where the host's ticks happen to fall would move a count by more than 1%.
_EXITS = (500, 20_000, 2_000_000)
# Each takes so few instructions that a single tick of the host's would show in as many.
_SPECTRE_CALLS = (500, 1_000_000, 2_000_000)
_PAGES = (512, 16_384, 131_072)


def _vmm(machine: Machine, kind: str, mib: int, how: str = "") -> Session:
    flag = "--pkvm" if machine.setup == PKVM else ""
    return Session(machine, f"{machine.setup.launcher}{FOLDER}/exits {flag} {kind} {mib} {how}")


@contextmanager
def _able(machine: Machine) -> Iterator[Machine]:
    if machine.setup == PKVM:
        said = machine.run(f"{FOLDER}/exits --pkvm call 0 </dev/null 2>&1 || true")
        if "KVM_CREATE_VM" in said:
            raise UnavailableError("this kernel's pKVM has no protected VMs; LINUX=7.3 has them")
    yield machine


def _repeat(kind: str, counts: tuple[int, ...], machine: Machine, size: int, how: str = "") -> Cost:
    count = counts[size]
    mib = 16 + (count // _PAGES_IN_MIB if kind == "touch" else 0)
    with _vmm(machine, kind, mib, how) as vmm:
        vmm.start()
        vmm.ask("1", "done")
        overhead = machine.measure(lambda: vmm.ask("0", "done"))
        cost = machine.measure(lambda: vmm.ask(str(count), "done"))
        end_wholly(machine, vmm)
    return cost.less(overhead).per(count)


def _reclaim(machine: Machine, size: int) -> Cost:
    with _vmm(machine, "touch", _PAGES[size] // _PAGES_IN_MIB, "huge") as vmm:
        vmm.start()
        vmm.ask(str(_PAGES[size]), "done")
        return machine.measure(partial(end_wholly, machine, vmm)).per(_PAGES[size])


def _among(vms: int, machine: Machine, size: int) -> Cost:
    with ExitStack() as others:
        for _ in range(vms - 1):
            vmm = others.enter_context(_vmm(machine, "call", 0))
            vmm.start()
            vmm.ask("1", "done")
        return _repeat("kernel", _EXITS, machine, size)


def _exit(name: str, kind: str, unit: str, target: float, how: str = "") -> Job[Machine]:
    counts = _PAGES if kind == "touch" else _EXITS
    return Job(name, unit, partial(_repeat, kind, counts, how=how), target)


def _grant(what: str, counts: tuple[int, ...], how: str = "") -> Job[Machine]:
    run = partial(_repeat, f"grant-{what}", counts, how=how)
    name = f"grant-{what}-{how}" if how else f"grant-{what}"
    return Job(name, "grant and revoke", run, setups=(KRUSTVM,))


def _fill(gib: int) -> partial[Cost]:
    pages = gib * 1024 * _PAGES_IN_MIB
    return partial(_repeat, "touch", (pages // 256, pages, pages))


MICRO = Group(
    "micro",
    (NVHE, PROTECTED, PKVM, KRUSTVM, ORDINARY),
    (
        _exit("call", "call", "SMCCC_VERSION", 0.10),
        Job("spectre", "work-around call", partial(_repeat, "spectre", _SPECTRE_CALLS), 1.00),
        _exit("doorbell", "doorbell", "store", 0.5),
        _exit("doorbell-waking", "doorbell", "store", 0.5, "waking"),
        _exit("mmio-kernel", "kernel", "read", 0.7),
        _exit("mmio-kernel-fp", "kernel", "read", 0.7, "fp"),
        _exit("mmio-user", "user", "read", 0.6),
        # pKVM cannot stop a protected guest's clock.
        replace(
            _exit("mmio-user-paused", "user", "read", 0.6, "paused"),
            setups=(NVHE, PROTECTED, KRUSTVM, ORDINARY),
        ),
        _exit("ipi", "ipi", "interrupt", 0.5),
        _exit("timer", "timer", "interrupt", 0.6),
        _exit("touch-huge", "touch", "4 KiB", 1.00, "huge"),
        Job("reclaim-huge", "4 KiB", _reclaim),
        _grant("4k", (100, 2000, 500_000)),
        _grant("4k-read-only", (100, 2000, 500_000)),
        _grant("batch", (20, 200, 50_000)),
        _grant("2m", (4, 20, 5000), "huge"),
        _grant("2m", (4, 20, 5000), "scattered"),
        _grant("16m", (2, 10, 500), "huge"),
        _grant("16m", (2, 10, 500), "scattered"),
        _grant("mem-4k", (100, 2000, 500_000)),
        # The host frees this one's small pages at leisure, which a later job would count.
        _exit("touch", "touch", "4 KiB", 0.5),
    ),
    enter=_able,
    cpus=1,
)

CROWD = Group(
    "scale",
    (KRUSTVM,),
    (
        Job("vms-1", "MMIO read", partial(_among, 1)),
        Job("vms-100", "MMIO read", partial(_among, 100), 1.10, against="vms-1"),
    ),
    cpus=1,
    once=True,
)

FILL = Group(
    "scale",
    (KRUSTVM,),
    (
        Job("fill-1g", "4 KiB", _fill(1)),
        Job("fill-10g", "4 KiB", _fill(10), 1.10, against="fill-1g"),
    ),
    cpus=1,
    gib=11,
    once=True,
)
