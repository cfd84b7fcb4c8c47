# SPDX-License-Identifier: GPL-2.0-only
"""Builds the `krustvm` command, for arm64 or for this machine."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tools.common import CROSS_COMPILE, apt, cache, rust, say, sync
from tools.common.process import output
from tools.crates import paravisor, service, shim, workspace

_TARGET = "aarch64-unknown-linux-gnu"


def files() -> dict[str, sync.Content]:
    """Lists what the command is built from. It carries the shim, the paravisor and the services."""
    return workspace.files("service", "shim", "tools/krustvm") | paravisor.files()


@contextmanager
def crate(its_shim: Path | None = None) -> Iterator[tuple[Path, dict[str, str]]]:
    """Gives the cache's copy of tools/krustvm, and the environment for cargo there."""
    carried = {
        "KRUSTVM_SHIM": str(its_shim or shim.binary()),
        "KRUSTVM_SERVICE_PARTS": str(service.parts()),
    }
    with workspace.locked_copy() as copy:
        env = rust.cargo_environment(CARGO_TARGET_DIR=f"{copy}/target", **carried)
        yield copy / "source/tools/krustvm", env


def for_arm64() -> Path:
    """The command for hosts and guests. It is statically linked."""
    options = ["--release", f"--target={_TARGET}"]
    if not apt.is_arm64():
        # Debian has Rust's library for other architectures only as source.
        options.append("-Zbuild-std=std,panic_abort")
        # A stripped program has no use for the code that prints backtraces.
        options.append("-Zbuild-std-features=")
    variables = {
        "RUSTC_BOOTSTRAP": "1",
        "RUSTFLAGS": f"-Ctarget-feature=+crt-static -Clinker={CROSS_COMPILE}gcc",
    }
    return _build("arm64", f"{_TARGET}/release", options, variables)


def for_this_machine() -> Path:
    """The command with which a guest's owner signs and verifies. It carries the arm64 one."""
    variables = {"KRUSTVM_GUEST_COMMAND": str(for_arm64())}
    return _build("native", "debug", options=[], variables=variables)


def _build(name: str, place: str, options: Sequence[str], variables: Mapping[str, str]) -> Path:
    """`place` is the folder below `target` in which Cargo leaves the program."""

    def make(folder: Path) -> None:
        say(f"Building the krustvm command ({name})")
        with crate() as (source, env):
            manifest = f"--manifest-path={source}/Cargo.toml"
            output("cargo", "build", "--locked", manifest, *options, env={**env, **variables})
            shutil.copy(f"{env['CARGO_TARGET_DIR']}/{place}/krustvm", folder)

    key = sync.content_digest(files())
    return cache.made_once(f"programs/krustvm-{name}", key, make) / "krustvm"
