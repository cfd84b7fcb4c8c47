# SPDX-License-Identifier: GPL-2.0-only
"""Builds Rcore's image alone, as the kernel's build does."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.common import CHECKOUT, CROSS_COMPILE, apt, cache, rust, sync
from tools.common.process import output

FEATURES = ("assign", "attestation", "links", "movable", "ordinary", "smmu")


@dataclass(frozen=True)
class Image:
    """What Makefile.rcore has left in `folder`."""

    folder: Path

    @property
    def elf(self) -> Path:
        return self.folder / "rcore.elf"

    @property
    def binary(self) -> bytes:
        return (self.folder / "rcore.bin").read_bytes()

    def dump(self, tool: str, *options: str) -> str:
        """Gives what one of the binutils prints of the ELF file."""
        return output(CROSS_COMPILE + tool, *options, self.elf)


def files(checkout: Path, prefix: str = "") -> dict[str, sync.Content]:
    """Lists what Makefile.rcore builds from."""
    return {
        **sync.listing(checkout / "rcore", prefix + "rcore/"),
        **sync.listing(checkout / "bindings", prefix + "bindings/"),
        **sync.listing(checkout / "format", prefix + "format/"),
        **sync.listing(checkout / "paravisor", prefix + "paravisor/"),
        prefix + "Makefile.rcore": str(checkout / "Makefile.rcore"),
    }


def install_tools() -> None:
    apt.need("make", ["make"])
    apt.need_arm64_compiler()


def make_in(
    folder: Path, target: str, features: Sequence[str] = FEATURES, **environment: str
) -> str:
    """Copies the source to FOLDER/source, and makes `target` in FOLDER/build. Gives its stdout."""
    install_tools()
    sync.mirror(files(CHECKOUT), folder / "source")
    command = ["make", "-s", "-C", str(folder / "source"), "-f", "Makefile.rcore", target]
    command += [f"O={folder / 'build'}", f"RUST_BIN={rust.toolchain()}"]
    command += [f"FEATURES={' '.join(features)}"]
    return output(*command, env=rust.cargo_environment(**environment))


def build_in(folder: Path, features: Sequence[str] = FEATURES, **environment: str) -> Image:
    make_in(folder, "image", features, **environment)
    return Image(folder / "build")


def build() -> Image:
    """The result lasts until the next call."""
    with cache.locked("rcore-image") as folder:
        return build_in(folder)
