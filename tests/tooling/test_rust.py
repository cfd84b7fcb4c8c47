# SPDX-License-Identifier: GPL-2.0-only
"""The choice of a Rust toolchain, among stand-ins for rustup's."""

import subprocess

import pytest

from tools.common import CHECKOUT

RUSTUP = """#!/bin/sh
cd "$(dirname "$0")/../toolchains"
if [ "$1" = toolchain ]; then ls | sed 's/$/ (active)/'; else echo "$PWD/$3/bin/rustc"; fi
"""


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def home(tmp_path):
    script(tmp_path / "my home/bin/rustup", RUSTUP)
    return tmp_path / "my home"


def install(home, name, version, *, source=True, default=False):
    root = home / "toolchains" / name
    rustc = f'#!/bin/sh\n[ "$1" = --version ] && echo "rustc {version} (0)" || echo "{root}"\n'
    for place in (root / "bin/rustc", root / "bin/cargo", *[home / "bin/rustc"] * default):
        script(place, rustc)
    if source:
        (root / "lib/rustlib/src/rust/library").mkdir(parents=True)
    return f"{root}/bin\n"


def find(home, *folder):
    command = ["sh", CHECKOUT / "rcore/find_rust.sh", *folder]
    env = {"PATH": f"{home}/bin:/usr/bin:/bin"}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def test_users_default_toolchain_comes_first(home):
    install(home, "nightly", "1.97.0-nightly")
    stable = install(home, "stable", "1.95.0", default=True)
    assert find(home).stdout == stable


@pytest.mark.parametrize(("version", "source"), [("1.95.0", False), ("1.9.0", True)])
def test_another_serves_if_the_default_cannot(home, version, source):
    install(home, "default", version, source=source, default=True)
    nightly = install(home, "nightly", "1.100.0-nightly")
    assert find(home).stdout == nightly


def test_named_toolchain_that_cannot_serve_is_refused_with_the_cure(home):
    install(home, "nightly", "1.97.0-nightly")
    found = find(home, install(home, "stable", "1.95.0", source=False).strip())
    assert (found.returncode, found.stdout) == (1, "")
    assert "stable/bin: run 'rustup component add rust-src'" in found.stderr
