# SPDX-License-Identifier: GPL-2.0-only
"""Runs the Rust crates' tests and linters, on copies in the cache."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tools.common import CHECKOUT, cache, rust, sync
from tools.crates import krustvm, rcore, shim, workspace

_TIMEOUT_SECONDS = 3600
_RESULT = re.compile(r"^test (.+?) \.\.\. (ok|FAILED|ignored)\b(?:, )?(.*)", re.MULTILINE)


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: str  # "ok", "FAILED" or "ignored"
    detail: str


def rcore_target(target: str) -> subprocess.CompletedProcess[str]:
    """Makes a target of Makefile.rcore."""
    rcore.install_tools()
    with cache.locked("rcore") as folder:
        sync.mirror(rcore.files(CHECKOUT), folder / "source")
        variables = [f"O={folder / 'build'}", f"RUST_BIN={rust.toolchain()}"]
        make = ["make", "-f", "Makefile.rcore", *variables, target]
        return _run(make, folder / "source", rust.cargo_environment())


def command(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Runs cargo on the krustvm command's crate. This does not wait for a paravisor to be built."""
    with krustvm.crate(shim.alone()) as (crate, env):
        return _run(["cargo", *arguments], crate, env)


def member_target(member: str, target: str) -> subprocess.CompletedProcess[str]:
    """Makes a target of the Makefile in the folder `member`."""
    with workspace.locked_copy() as copy:
        make = workspace.make_command(copy, member, target)
        return _run(make, CHECKOUT, rust.cargo_environment())


def outcomes(status: int, output: str) -> list[Outcome]:
    """Gives each test's outcome, and a failure more if cargo failed or ran nothing without one."""
    found = []
    for name, verdict, reason in _RESULT.findall(output):
        heading = re.escape(f"---- {name.removesuffix(' - should panic')} stdout ----")
        report = re.search(rf"{heading}\n(.*?)^(?:----|failures:)", output, re.DOTALL | re.M)
        detail = (report[1] if report else output) if verdict == "FAILED" else reason
        found.append(Outcome(name, verdict, detail))
    if not found or (status and all(outcome.verdict != "FAILED" for outcome in found)):
        found.append(Outcome("run", "FAILED", output))
    return found


def _run(words: list[str], folder: Path, env: dict[str, str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["timeout", "--verbose", str(_TIMEOUT_SECONDS), *words],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
