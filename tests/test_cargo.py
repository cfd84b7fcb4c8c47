# SPDX-License-Identifier: GPL-2.0-only
"""Reports each Rust test as a test of its own. Cargo runs during collection, to name them."""

import pytest

from tests.harness import cargo
from tools.common import Error

SUITES = {
    "rcore": lambda: cargo.rcore("test"),
    "shim": lambda: cargo.shim("test"),
    "command": lambda: cargo.command("test", "--locked", "--no-fail-fast"),
}


def run_suite(name):
    try:
        done = SUITES[name]()
    except (Error, OSError) as error:
        return cargo.outcomes(1, str(error))
    return cargo.outcomes(done.returncode, done.stdout)


def pytest_generate_tests(metafunc):
    option = metafunc.config.option
    wanted = not option.part and (not option.keyword or "cargo" in option.keyword)
    cases = [
        pytest.param(outcome, id=f"{name}:{outcome.name}")
        for name in (SUITES if wanted else ())
        for outcome in run_suite(name)
    ]
    metafunc.parametrize("outcome", cases)


def test_cargo(outcome):
    if outcome.verdict == "ignored":
        pytest.skip(f"{outcome.name}: {outcome.detail or 'ignored'}")
    if outcome.verdict != "ok":
        pytest.fail(outcome.detail, pytrace=False)
