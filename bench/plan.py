# SPDX-License-Identifier: GPL-2.0-only
"""What the parts of the suite agree on: setups, machines, jobs and their costs."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

SIZES = ("smoke", "lab", "full")
# Where a machine has the suite's files.
FOLDER = "/var/tmp/krustvm-bench"

_Place = TypeVar("_Place")


@dataclass(frozen=True)
class Setup:
    name: str
    mode: str
    kind: str | None = None  # of its VMs, under Rcore
    bare: bool = False  # the work runs in the host
    stock: bool = False  # the guest runs Debian's kernel, which knows nothing of KrustVM
    bounces: bool = False  # it copies each buffer through swiotlb, as confidential guests do

    @property
    def launcher(self) -> str:
        """Shell text to put before a VMM. It fails if Rcore cannot give a protected VM."""
        return f"krustvm run --{self.kind} -- " if self.kind else ""


BARE = Setup("bare", "nvhe", bare=True)
BARE_KRUSTVM = Setup("bare-krustvm", "krustvm", bare=True)
NVHE = Setup("nvhe", "nvhe")
PROTECTED = Setup("protected", "protected")
# QEMU cannot ask for one of pKVM's protected VMs, so only the suite's own VMM runs this.
PKVM = Setup("pkvm", "protected")
KRUSTVM = Setup("krustvm", "krustvm", "protected")
ORDINARY = Setup("ordinary", "krustvm", "ordinary")
STOCK_NVHE = Setup("stock-nvhe", "nvhe", stock=True)
STOCK = Setup("stock", "krustvm", "protected", stock=True)
BOUNCING = Setup("nvhe-bouncing", "nvhe", bounces=True)
STOCK_BOUNCING = Setup("stock-bouncing", "nvhe", stock=True, bounces=True)


def _difference(left: Mapping[str, float], right: Mapping[str, float]) -> dict[str, float]:
    return {name: left.get(name, 0) - right.get(name, 0) for name in {**left, **right}}


@dataclass(frozen=True)
class Cost:
    # Seconds, and in the lab also instructions, barriers, tlb, cache, waiting, and Rcore's shares.
    counts: Mapping[str, float]
    longest_stay: int = 0
    profile: Mapping[str, float] = field(default_factory=dict)

    def less(self, overhead: "Cost") -> "Cost":
        profile = _difference(self.profile, overhead.profile)
        return Cost(_difference(self.counts, overhead.counts), self.longest_stay, profile)

    def per(self, units: float) -> "Cost":
        counts = {name: count / units for name, count in self.counts.items()}
        profile = {name: count / units for name, count in self.profile.items() if count}
        return Cost(counts, self.longest_stay, profile)


class UnavailableError(Exception):
    """The machine cannot have this setup."""


class DisturbedError(Exception):
    """The machine is busy with something else, which would be counted until its next boot."""


class Shell(Protocol):
    def run(self, script: str) -> str:
        """Runs shell text as root, and gives what it printed. A failure is an Error."""


@dataclass(frozen=True)
class Network:
    """How a client on this machine reaches the servers, which listen on the same ports."""

    target: str
    guest: str  # the guest's own address, on the host's network
    ports: Mapping[str, int]


class Machine(Shell, Protocol):
    """An arm64 host that has been booted for one setup."""

    setup: Setup
    network: Network
    disk: str  # the block device with the workloads' programs

    def measure(self, work: Callable[[], object]) -> Cost: ...

    def answer_for_guest(self) -> None:
        """Has the host answer ARP for the guest's address, on the clients' network."""

    def check_quiet(self) -> None:
        """Raises DisturbedError if packets keep coming, now that every client has ended."""


@dataclass(frozen=True)
class Job(Generic[_Place]):
    name: str
    unit: str
    # Gives the cost of one unit, from an index into SIZES.
    run: Callable[[_Place, int], Cost]
    target: float | None = None  # the most that KrustVM may cost, over mainline nVHE
    against: str | None = None  # or over this job, under KrustVM too
    setups: tuple[Setup, ...] | None = None  # if not all of its group's
    note: str = ""
    stock_target: float | None = None  # as `target`, with Debian's kernel on both sides


@dataclass(frozen=True)
class Group:
    """Jobs that share a boot."""

    name: str
    setups: tuple[Setup, ...]
    jobs: tuple[Job[Any], ...]
    enter: Callable[[Machine], AbstractContextManager[object]] = nullcontext
    # Those of the lab's host. A bare one has what a guest has.
    cpus: int = 2
    gib: int = 2
    disk: bool = False
    nvme: bool = False  # the same disk is an NVMe one behind an SMMU, and there is no network
    services: bool = False  # there is also an NVMe disk, the card is an igb, and DMA is confined
    once: bool = False  # it is too long for more than one round
    lab_only: bool = False  # it needs the lab's platform secret, its devices or its counts


class Site(Protocol):
    """The lab, or a board."""

    about: dict[str, str]
    measure: str  # the count that is the figure of record
    gib: int

    def booted(self, group: Group, setup: Setup) -> AbstractContextManager[Machine]: ...
