# SPDX-License-Identifier: GPL-2.0-only
"""What `make bench` was asked for. The Makefile passes its variables in the environment."""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from bench.assigned import ASSIGNED
from bench.guest import LIFE, SIGNED
from bench.micro import CROWD, FILL, MICRO
from bench.moves import LARGE_MOVES, MOVES
from bench.plan import SIZES, Group
from bench.services import ENCRYPTED, SERVICES
from bench.workloads import WORKLOADS
from tools.common import Error, cache

_GROUPS = (
    *(WORKLOADS, LIFE, SIGNED, MICRO, CROWD, FILL),
    *(MOVES, LARGE_MOVES, ASSIGNED, SERVICES, ENCRYPTED),
)
_MAX_ROUNDS = 100


@dataclass(frozen=True)
class Settings:
    groups: tuple[Group, ...]
    size: int  # an index into SIZES
    rounds: int
    profile: bool
    out: Path
    board: str  # as ssh takes it, or empty for the lab
    guest_address: str


def _chosen(words: list[str]) -> tuple[Group, ...]:
    """A word names a group, a job, or the jobs that start with it and a hyphen."""

    def matches(word: str, group: Group, job: str) -> bool:
        return word == group.name or f"{job}-".startswith(f"{word}-")

    everything = [(group, job) for group in _GROUPS for job in group.jobs]
    names: set[str | None] = set()
    for word in words or [group.name for group in _GROUPS]:
        if not (found := [job for group, job in everything if matches(word, group, job.name)]):
            known = [*dict.fromkeys(g.name for g in _GROUPS), *(job.name for _, job in everything)]
            raise Error(f"there is no benchmark {word!r}; choose from {', '.join(known)}")
        names |= {name for job in found for name in (job.name, job.against)}
    groups = (replace(g, jobs=tuple(job for job in g.jobs if job.name in names)) for g in _GROUPS)
    return tuple(group for group in groups if group.jobs)


def _with_setups(groups: tuple[Group, ...], words: list[str]) -> tuple[Group, ...]:
    """A word names a setup, and those that start with it and a hyphen."""
    known = dict.fromkeys(setup.name for group in groups for setup in group.setups)
    names: set[str] = set()
    for word in words or known:
        if not (found := {name for name in known if f"{name}-".startswith(f"{word}-")}):
            raise Error(f"these benchmarks have no setup {word!r}; choose from {', '.join(known)}")
        names |= found
    narrowed = (replace(g, setups=tuple(s for s in g.setups if s.name in names)) for g in groups)
    return tuple(group for group in narrowed if group.setups)


def read(environment: Mapping[str, str]) -> Settings:
    def value(name: str, default: str = "") -> str:
        return environment.get(f"KRUSTVM_{name}", "").strip() or default

    board = value("BOARD")
    address = value("GUEST_IP")
    size = value("SIZE", "full" if board else "lab")
    rounds = value("ROUNDS", "3" if board else "2")
    profile = value("PROFILE", "0")
    if size not in SIZES:
        raise Error(f"SIZE={size} is not known; choose from {', '.join(SIZES)}")
    if rounds not in map(str, range(1, _MAX_ROUNDS + 1)):
        raise Error(f"ROUNDS={rounds} is not a number from 1 to {_MAX_ROUNDS}")
    if profile not in ("0", "1"):
        raise Error(f"PROFILE={profile} is not known; PROFILE=1 adds a profile")
    groups = _chosen(value("SELECT").replace(",", " ").split())
    groups = _with_setups(groups, value("SETUPS").replace(",", " ").split())
    if board:
        groups = tuple(group for group in groups if not group.lab_only)
    if not groups:
        raise Error("these benchmarks need the lab, so they cannot go with BOARD")
    if board and profile == "1":
        raise Error("PROFILE=1 needs the lab's emulator, so it cannot go with BOARD")
    if address and not board:
        raise Error("GUEST_IP goes only with BOARD")
    if address or (board and any(group.disk for group in groups)):
        try:
            ipaddress.IPv4Address(address)
        except ValueError:
            raise Error(
                f"GUEST_IP={address} must be a free IPv4 address on the board's network"
            ) from None
    out = Path(value("OUT", str(cache.root() / "bench"))).expanduser()
    return Settings(groups, SIZES.index(size), int(rounds), profile == "1", out, board, address)
