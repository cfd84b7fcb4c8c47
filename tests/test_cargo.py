# SPDX-License-Identifier: GPL-2.0-only
"""Runs each Rust crate's tests, and reports each of them as a subtest."""

from functools import partial

import pytest

from tests.harness import cargo

SUITES = {
    "rcore": partial(cargo.rcore_target, "test"),
    "service": partial(cargo.member_target, "service", "test"),
    "shim": partial(cargo.member_target, "shim", "test"),
    "command": partial(cargo.command, "test", "--locked", "--no-fail-fast"),
}


@pytest.mark.parametrize("crate", SUITES)
def test_cargo(crate, subtests):
    done = SUITES[crate]()
    for outcome in cargo.outcomes(done.returncode, done.stdout):
        with subtests.test(f"{crate}:{outcome.name}"):
            if outcome.verdict == "ignored":
                pytest.skip(f"{outcome.name}: {outcome.detail or 'ignored'}")
            if outcome.verdict != "ok":
                pytest.fail(outcome.detail, pytrace=False)
