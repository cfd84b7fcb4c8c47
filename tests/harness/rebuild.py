# SPDX-License-Identifier: GPL-2.0-only
"""The kernel under test, built again in place with a changed Rcore."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from tools.common import cache
from tools.linux import kconfig
from tools.linux.kernel import Kernel
from tools.linux.tree import KRUSTVM_DIR


@contextmanager
def _changed(kernel: Kernel, file: Path, change: Callable[[str], str]) -> Iterator[Path]:
    """Gives the Image of a plain `make`. Afterwards, another one undoes the change."""
    with cache.locked(kernel.build.parent.name):
        original = file.read_text()
        changed = change(original)
        assert changed != original, f"the change no longer applies to {file}"
        try:
            file.write_text(changed)
            kernel.make("Image", quiet=True)
            yield kernel.build / "arch/arm64/boot/Image"
        finally:
            file.write_text(original)
            kernel.make("Image", quiet=True)


def with_other_rcore(kernel: Kernel) -> AbstractContextManager[Path]:
    source = kernel.tree / KRUSTVM_DIR / "rcore/src/vm/slots.rs"
    return _changed(
        kernel, source, lambda text: text.replace("MIN_VMS: u64 = 16", "MIN_VMS: u64 = 17")
    )


def without(kernel: Kernel, *options: str) -> AbstractContextManager[Path]:
    off = dict.fromkeys(options, "n")
    return _changed(
        kernel, kernel.build / ".config", lambda text: kconfig.render(kconfig.parse(text) | off)
    )
