# SPDX-License-Identifier: GPL-2.0-only
"""The linters, each as a test."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import cargo
from tools.common import CHECKOUT, apt, cache, rust, sync
from tools.linux.source import VERSIONS, debian


def files(pattern):
    """Lists the checkout's files that match. It need not be a git repository."""
    skip = re.compile(r"(.*/)?(\.git|\.venv|target|__pycache__|\.\w+_cache)$|build$").match
    return sorted(name for name in sync.listing(CHECKOUT, skip=skip) if re.search(pattern, name))


def passes(done):
    if done.returncode:
        pytest.fail(done.stdout, pytrace=False)


def run(*command, cwd=CHECKOUT):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, cwd=cwd, text=True, check=False, timeout=600, **streams)


def python_tool(name):
    return Path(sys.executable).with_name(name)


def test_rustfmt_and_clippy_on_rcore():
    passes(cargo.rcore_target("lint"))


@pytest.mark.parametrize("member", ["service", "shim"])
def test_rustfmt_and_clippy_on_what_runs_in_guests(member):
    passes(cargo.member_target(member, "lint"))


def test_rustfmt_on_the_command():
    passes(cargo.command("fmt", "--check"))


def test_clippy_on_the_command():
    passes(cargo.command("clippy", "--locked", "--all-targets", "--", "-D", "warnings"))


def test_rustfmt_and_clippy_on_the_mutants_switch(tmp_path):
    source, tools = "tools/assurance/mutants/switch.rs", rust.toolchain()
    passes(run(tools / "rustfmt", "--edition=2024", "--check", source))
    unstable = "-Zcrate-attr=feature(const_eval_select, core_intrinsics)"
    options = ("--edition=2024", "--crate-type=lib", "--emit=metadata", f"--out-dir={tmp_path}")
    clippy = ("env", "RUSTC_BOOTSTRAP=1", tools / "clippy-driver", unstable, *options)
    passes(run(*clippy, "-Dwarnings", "-Ainternal_features", source))


@pytest.mark.parametrize(
    ("pattern", "exceptions"),
    [
        pytest.param(r"^(?!bindings/).*\.[ch]$", (), id="sources"),
        # bindgen reads these without the kernel's static_assert, so they use C's own keyword.
        pytest.param(r"^bindings/.*\.h$", ("--ignore", "CAMELCASE"), id="bindings"),
    ],
)
def test_checkpatch(pattern, exceptions):
    apt.need("checkpatch.pl", ["perl"])
    # Always the oldest one's, since a newer one asks for helpers that Linux 5.15 lacks.
    tree = debian(VERSIONS[0]).path
    options = ("--strict", "--no-tree", "--terse", "--show-types", *exceptions, "--file")
    # In a git repository, checkpatch would leave a cache file behind.
    checkpatch = ("env", "GIT_DIR=/nonexistent", "perl", tree / "scripts/checkpatch.pl")
    passes(run(*checkpatch, *options, *files(pattern)))


def test_shellcheck():
    apt.need("shellcheck", ["shellcheck"])
    shebang = re.compile(rb"#!.*\b(ba)?sh\b")
    bare = [
        name for name in files(r"(^|/)[^./]+$") if shebang.match((CHECKOUT / name).read_bytes())
    ]
    passes(run("shellcheck", *bare, *files(r"\.sh$|^tools/krustvm/initramfs/scripts/")))


def test_ruff_check():
    passes(run(python_tool("ruff"), "check", "--no-cache", *files(r"\.py$")))


def test_ruff_format():
    passes(run(python_tool("ruff"), "format", "--no-cache", "--diff", *files(r"\.py$")))


def test_mypy():
    sources = files(r"^(tests/harness/(?!rigs/)|(?!tests/)).*\.py$")
    with cache.locked("mypy") as folder:
        passes(run(python_tool("mypy"), "--strict", f"--cache-dir={folder}", *sources))


def test_imports_point_one_way():
    passes(run(python_tool("lint-imports"), "--no-cache"))


@pytest.mark.parametrize(
    ("module", "imported"),
    [
        ("tools/packaging/host_debs.py", "tools.lab"),
        ("tools/common/apt.py", "tools.linux.kernel"),
        ("tools/linux/kconfig.py", "tools.linux.kernel"),
        ("tools/demo/devices.py", "bench.plan"),
        ("tests/dma/gic.py", "tests.hostile.bare"),
        ("tests/harness/cargo.py", "tests.dma.gic"),
    ],
)
def test_import_that_points_another_way_breaks_a_contract(tmp_path, module, imported):
    sources = {name: str(CHECKOUT / name) for name in files(r"\.py$|^pyproject.toml$")}
    sources[module] = f"import {imported}\n".encode()
    sync.mirror(sources, tmp_path / "checkout")
    done = run(python_tool("lint-imports"), "--no-cache", cwd=tmp_path / "checkout")
    assert done.returncode and "BROKEN" in done.stdout, done.stdout
