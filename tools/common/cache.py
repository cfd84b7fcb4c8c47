# SPDX-License-Identifier: GPL-2.0-only
"""The cache outside the checkout, which all clones share."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.common import say


def root() -> Path:
    if chosen := os.environ.get("KRUSTVM_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "krustvm"


def digest(*parts: str | bytes) -> str:
    state = hashlib.sha256()
    for part in parts:
        data = os.fsencode(part)
        state.update(len(data).to_bytes(8, "little") + data)
    return state.hexdigest()[:16]


@contextmanager
def locked(name: str) -> Iterator[Path]:
    """Gives the cache's folder `name`, which no other process changes meanwhile."""
    folder = root() / name
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another build in {folder}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def is_current(stamp: Path, key: str) -> bool:
    return stamp.is_file() and stamp.read_text() == key


def made_once(name: str, key: str, make: Callable[[Path], None]) -> Path:
    """Gives a folder that `make` has filled, anew whenever `key` changes."""
    with locked(name) as folder:
        stamp, product = folder / "stamp", folder / "out"
        if not (is_current(stamp, key) and product.is_dir()):
            stamp.unlink(missing_ok=True)
            shutil.rmtree(product, ignore_errors=True)
            product.mkdir()
            make(product)
            stamp.write_text(key)
        return product
