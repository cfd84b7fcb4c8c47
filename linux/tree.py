# SPDX-License-Identifier: GPL-2.0-only
"""Makes the patched tree: pristine source, the checkout's files over it, and the hooks."""

from pathlib import Path

from linux import hooks, source
from tools.common import sync

KRUSTVM_DIR = "arch/arm64/krustvm/"
_OFF_TARGET = (KRUSTVM_DIR + "rcore/model/", KRUSTVM_DIR + "rcore/tests/")


def rcore_files(checkout: Path, prefix: str = "") -> dict[str, sync.Content]:
    """Lists what Makefile.rcore builds from."""
    return {
        **sync.listing(checkout / "rcore", prefix + "rcore/"),
        **sync.listing(checkout / "bindings", prefix + "bindings/"),
        prefix + "Makefile.rcore": str(checkout / "Makefile.rcore"),
    }


def changes(checkout: Path, pristine: Path) -> dict[str, sync.Content]:
    """Lists every file in which the patched tree differs from `pristine`. It writes nothing."""
    rcore = rcore_files(checkout, KRUSTVM_DIR)
    return {
        **sync.listing(checkout / "arch", "arch/"),
        **{name: file for name, file in rcore.items() if not name.startswith(_OFF_TARGET)},
        **hooks.place(hooks.parse((checkout / "linux/hooks.toml").read_text()), pristine),
    }


def update(tree: Path, pristine: Path, changed: sync.Files) -> list[str]:
    """Brings `tree` up to date, and gives the names that it wrote or removed."""
    return sync.mirror({**source.files(pristine), **changed}, tree)
