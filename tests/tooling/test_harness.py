# SPDX-License-Identifier: GPL-2.0-only
"""The counting of tests."""

import shutil
import subprocess
import sys

import pytest

from tests.harness import cargo
from tools.common import CHECKOUT

SAMPLE = """
import pytest

@pytest.fixture
def bad_teardown():
    yield
    raise RuntimeError

def test_good(): pass
def test_bad(bad_teardown): pass
def test_skip(): pytest.skip("why")
@pytest.mark.slow("long")
def test_slow(): pass
"""


@pytest.mark.parametrize(
    ("arguments", "last_line"),
    [
        ([], "1 passed, 1 failed, 1 skipped"),
        (["--all"], "2 passed, 1 failed, 1 skipped"),
        (["--all", "--part", "long"], "1 passed, 0 failed"),
        (["--all", "--part", "typo"], "0 passed, 1 failed"),
        (["-k", "typo"], "0 passed, 1 failed"),
    ],
)
def test_last_line_and_status_tell_the_outcome(tmp_path, arguments, last_line):
    shutil.copy(CHECKOUT / "pyproject.toml", tmp_path)
    shutil.copy(CHECKOUT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    command = [sys.executable, "-m", "pytest", "-o", f"pythonpath='{CHECKOUT}'", ".", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout.splitlines()[-1] == last_line
    assert (done.returncode == 0) == last_line.endswith(" 0 failed")


def test_each_cargo_test_is_counted():
    output = (
        "test a ... ok\ntest b ... ignored, slow\ntest c ... FAILED\n\n"
        "failures:\n\n---- c stdout ----\nwhy\nfailures:\n    c\n"
    )
    found = [(each.name, each.verdict, each.detail) for each in cargo.outcomes(101, output)]
    assert found == [("a", "ok", ""), ("b", "ignored", "slow"), ("c", "FAILED", "why\n")]


@pytest.mark.parametrize(("status", "output"), [(101, "test a ... ok\nSIGSEGV"), (0, "")])
def test_cargo_that_crashes_or_runs_nothing_is_a_failure(status, output):
    assert cargo.outcomes(status, output)[-1].verdict == "FAILED"
