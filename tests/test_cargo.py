# SPDX-License-Identifier: GPL-2.0-only
"""Reports each Rust test as a test of its own. Cargo runs during collection, to name them."""

import pytest

from tests.harness import cargo


def pytest_generate_tests(metafunc):
    config = metafunc.config
    rows = config.workerinput["cargo"] if hasattr(config, "workerinput") else cargo.results(config)
    cases = [pytest.param(cargo.Outcome(*row), id=f"{suite}:{row[0]}") for suite, *row in rows]
    metafunc.parametrize("outcome", cases)


def test_cargo(outcome):
    if outcome.verdict == "ignored":
        pytest.skip(f"{outcome.name}: {outcome.detail or 'ignored'}")
    if outcome.verdict != "ok":
        pytest.fail(outcome.detail, pytrace=False)
