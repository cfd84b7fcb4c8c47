# SPDX-License-Identifier: GPL-2.0-only
"""Takes this machine's speed out of the lab's counts.

A workload's count depends on how many requests share each exit and interrupt. The emulated disk and
network, and the clients, run in real time beside the emulated CPUs, so that number would follow
whichever of them happened to be ahead. Here they all share one real CPU, which the emulated CPUs
get only when nothing else wants it. To those, every device and client then answers at once.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.lab import Host


@contextmanager
def outside_first(host: Host) -> Iterator[None]:
    """This holds for the emulator, and for the clients that start in the block."""
    allowed = os.sched_getaffinity(0)
    shared = {max(allowed)}
    # Under icount one thread runs every CPU.
    cpus = host.qmp("query-cpus-fast")[0]["thread-id"]
    for thread in Path(f"/proc/{cpus}/task").iterdir():
        os.sched_setaffinity(int(thread.name), shared)
    os.sched_setscheduler(cpus, os.SCHED_IDLE, os.sched_param(0))
    os.sched_setaffinity(0, shared)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
