# SPDX-License-Identifier: GPL-2.0-only
"""A job whose count has been disturbed runs again, and that count is not kept."""

from contextlib import nullcontext

import pytest

from bench import turn
from bench.plan import KRUSTVM, Cost, DisturbedError, Group, Job
from tools.common import Error


class Site:
    """Its machine is the number of the boot."""

    boots = 0

    def booted(self, *_):
        self.boots += 1
        return nullcontext(self.boots)


def job(name, disturbed_boots=0):
    def run(boot, _):
        if boot <= disturbed_boots:
            raise DisturbedError("noise")
        return Cost({"boot": boot})

    return Job(name, "unit", run)


def boots_of(*jobs):
    costs = turn.take(Site(), Group("group", (KRUSTVM,), jobs), KRUSTVM, 0)
    return [(name, cost.counts["boot"]) for name, cost in costs]


def test_disturbed_job_and_those_after_it_get_a_new_boot():
    assert boots_of(job("a"), job("b", 1), job("c")) == [("a", 1), ("b", 2), ("c", 2)]


def test_job_that_is_always_disturbed_ends_the_run():
    with pytest.raises(Error, match="b under krustvm cannot be counted: noise"):
        boots_of(job("a"), job("b", 3))
