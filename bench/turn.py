# SPDX-License-Identifier: GPL-2.0-only
"""One setup's turn at a group of jobs."""

import time
from collections.abc import Iterator

from bench.plan import Cost, DisturbedError, Group, Setup, Site
from tools.common import Error, say

_MOST_BOOTS = 3


def take(site: Site, group: Group, setup: Setup, size: int) -> Iterator[tuple[str, Cost]]:
    """Gives the name and cost of each job that the setup has. One boot usually serves them all."""
    jobs = [job for job in group.jobs if setup in (job.setups or group.setups)]
    boots = 0
    while jobs:
        boots += 1
        try:
            with site.booted(group, setup) as machine, group.enter(machine) as place:
                while jobs:
                    started = time.monotonic()
                    yield jobs[0].name, jobs[0].run(place, size)
                    name = jobs.pop(0).name
                    say(f"  {setup.name:<14}{name:<20}{time.monotonic() - started:5.1f} s")
        except DisturbedError as reason:
            problem = f"{jobs[0].name} under {setup.name} cannot be counted: {reason}"
            if boots == _MOST_BOOTS:
                raise Error(problem) from None
            say(f"  {problem}; booting again")
