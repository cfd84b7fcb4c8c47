# SPDX-License-Identifier: GPL-2.0-only
"""The cache's copy of the Cargo workspace that has the shim, the services and the command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.common import CHECKOUT, apt, cache, rust, sync

_SHARED_FILES = ("Cargo.lock", "Cargo.toml", "Makefile.bare", "rcore/find_rust.sh")
_MEMBERS = ("service", "shim", "tools/krustvm")


def files(*members: str) -> dict[str, sync.Content]:
    """Lists what the members in those folders are built from."""
    found: dict[str, sync.Content] = {name: str(CHECKOUT / name) for name in _SHARED_FILES}
    for folder in ("format", *members):
        found |= sync.listing(CHECKOUT / folder, f"{folder}/")
    return found


@contextmanager
def locked_copy() -> Iterator[Path]:
    """Gives a folder with the copy in `source`, and room for Cargo's `target` beside it."""
    apt.need_arm64_compiler()
    with cache.locked("command-build") as folder:
        sync.mirror(files(*_MEMBERS), folder / "source")
        yield folder


def make_command(copy: Path, member: str, target: str) -> list[str]:
    """Gives the command for a target of a member's Makefile, in the locked `copy`."""
    variables = [f"O={copy}", f"RUST_BIN={rust.toolchain()}"]
    return ["make", "-s", "-C", str(copy / "source" / member), *variables, target]
