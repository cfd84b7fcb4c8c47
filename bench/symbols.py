# SPDX-License-Identifier: GPL-2.0-only
"""Turns the addresses of a profile into functions.

The host and the guest have the same kernel, except for a stock guest, whose functions get no names.
"""

import bisect
import functools
import itertools
import re
from collections import Counter
from pathlib import Path

from tools.common import CROSS_COMPILE
from tools.common.process import output
from tools.linux.kernel import Kernel
from tools.linux.tree import KRUSTVM_DIR

_ELSEWHERE = "programs, a stock kernel, the paravisor, and mainline's EL2"
# Where a CPU spins until another lets go of a lock. On silicon it would sleep in WFE, or be brief.
_WAITS = re.compile(r"queued_(spin|read|write)_lock_slowpath|osq_lock|(mutex|rwsem)_spin_on_owner")
_RCORE = re.compile("EL2: ")
_RECLAIM = re.compile(r"EL2: (Reach::scrub|Ledger::(reclaim|return_to_host))$")
_CIPHER = re.compile(r"EL2: (Key::(en|de)crypt|KeyIvInit::|StreamCipher::|UhfBackend::)")


def _plain(name: str) -> str:
    """Leaves out Rust's generic arguments, and all but the end of a path."""
    while (shorter := re.sub(r"(?<=[\w:])<[^<>]*>", "", name)) != name:
        name = shorter
    return "::".join(re.findall(r"[\w.]+", name)[-2:])


@functools.cache
def _functions(elf: Path) -> list[tuple[int, str]]:
    lines = output(CROSS_COMPILE + "nm", "-n", "-C", "--defined-only", elf).splitlines()
    fields = (line.split(maxsplit=2) for line in lines)
    return [(int(start, 16), _plain(name)) for start, kind, name in fields if kind in "tTW"]


def _function(elf: Path, address: int) -> str:
    functions = _functions(elf)
    index = bisect.bisect(functions, address, key=lambda function: function[0])
    # A stock kernel moves itself to a random address, far beyond the last of these.
    return functions[index - 1][1] if 0 < index < len(functions) else _ELSEWHERE


def waits(kernel: Kernel) -> list[range]:
    pairs = itertools.pairwise(_functions(kernel.build / "vmlinux"))
    return [range(start, end) for (start, name), (end, _) in pairs if _WAITS.fullmatch(name)]


def by_function(blocks: Counter[int], kernel: Kernel, rcore: range) -> dict[str, float]:
    vmlinux = kernel.build / "vmlinux"
    elf = kernel.build / KRUSTVM_DIR / "rcore.elf"
    found: Counter[str] = Counter()
    for address, count in blocks.items():
        if address in rcore:
            found[f"EL2: {_function(elf, address - rcore.start)}"] += count
        else:
            found[_function(vmlinux, address) if address >> 63 else _ELSEWHERE] += count
    return dict(found)


def shares_of_rcore(profile: dict[str, float]) -> dict[str, float]:
    def share(pattern: re.Pattern[str]) -> float:
        return sum(count for name, count in profile.items() if pattern.match(name))

    return {"rcore": share(_RCORE), "cipher": share(_CIPHER), "reclaim": share(_RECLAIM)}
