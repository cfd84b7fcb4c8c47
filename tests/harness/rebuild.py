# SPDX-License-Identifier: GPL-2.0-only
"""The kernel under test, built again in place with a changed Rcore."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from linux.kernel import Kernel
from linux.tree import KRUSTVM_DIR
from tools.common import cache


@contextmanager
def with_other_rcore(kernel: Kernel) -> Iterator[Path]:
    """Gives the Image of a plain `make`. Afterwards, another one undoes the change."""
    source = kernel.tree / KRUSTVM_DIR / "rcore/src/boot.rs"
    with cache.locked(kernel.build.parent.name):
        original = source.read_text()
        try:
            source.write_text(original.replace("MIN_VMS: u64 = 16", "MIN_VMS: u64 = 17"))
            kernel.make("Image", quiet=True)
            yield kernel.build / "arch/arm64/boot/Image"
        finally:
            source.write_text(original)
            kernel.make("Image", quiet=True)
