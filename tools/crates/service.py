# SPDX-License-Identifier: GPL-2.0-only
"""Builds the parts from which `krustvm service build` makes a service VM."""

from pathlib import Path

from tools.common import cache, rust, say, sync
from tools.common.process import output
from tools.crates import workspace


def parts() -> Path:
    """A folder with a file for each."""
    return _build("parts", "parts")


def kernel_with_symbols() -> Path:
    """The ELF file of the part `nvme`."""
    return _build("parts", "target/aarch64-unknown-none/shim/nvme")


def planted_program() -> Path:
    """A disk's program with a bug, for the tests."""
    return _build("planted", "planted.bin")


def _build(target: str, product: str) -> Path:
    def make(folder: Path) -> None:
        say(f"Building the service VMs ({target})")
        with workspace.locked_copy() as copy:
            output(*workspace.make_command(copy, "service", target))
            output("cp", "-r", copy / product, folder)

    name = Path(product).name
    key = cache.digest(sync.content_digest(workspace.files("service")), str(rust.toolchain()))
    return cache.made_once(f"programs/service-{name}", key, make) / name
