# SPDX-License-Identifier: GPL-2.0-only
"""What `make assurance` and `make tcb` run."""

import os
import sys
from collections.abc import Callable, Iterator

from tools.assurance import binary, mutants, searches, tcb
from tools.assurance.mutants import lab
from tools.common import Error, show_products

_PARTS: dict[str, Callable[[], Iterator[str]]] = {
    "tcb": tcb.report,
    "binary": binary.report,
    "steps": searches.steps,
    "states": searches.states,
    "secrets": searches.secrets,
    "schedules": searches.schedules,
    "calls": searches.calls,
    "fuzz": searches.fuzz,
    "services": searches.services,
    "promises": mutants.promises_report,
    "mutants": mutants.report,
    "weakened": lab.report,
    "soak": searches.soak,
}


def _run() -> dict[str, object]:
    wanted = sys.argv[1:] or os.environ.get("KRUSTVM_PART", "").split() or list(_PARTS)
    if unknown := [name for name in wanted if name not in _PARTS]:
        raise Error(f"there is no part {unknown[0]!r}; choose from {', '.join(_PARTS)}")
    for name in wanted:
        print(f"## {name}\n", flush=True)
        for line in _PARTS[name]():
            print(line, flush=True)
        print()
    return {}


show_products(_run)
