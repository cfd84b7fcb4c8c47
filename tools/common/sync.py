# SPDX-License-Identifier: GPL-2.0-only
"""Mirrors files by content, so that make and cargo see only real changes."""

import json
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from tools.common import cache

# A file to copy, named by its path, or the contents themselves. Paths are strings because a
# kernel has 80,000 of them.
Content = str | bytes
Files = Mapping[str, Content]


def _is_litter(name: str) -> bool:
    base = name.rpartition("/")[2]
    return base in ("target", "__pycache__", ".git") or base.endswith(("~", ".swp"))


def listing(
    folder: Path, prefix: str = "", skip: Callable[[str], object] = _is_litter
) -> dict[str, Content]:
    """Lists the files and links below `folder`, by their names relative to it after `prefix`."""

    def walk(path: str, above: str) -> Iterator[tuple[str, str]]:
        with os.scandir(path) as entries:
            for entry in entries:
                name = above + entry.name
                if skip(name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    yield from walk(entry.path, name + "/")
                else:
                    yield prefix + name, entry.path

    return dict(walk(str(folder), ""))


def content_digest(files: Files) -> str:
    return cache.digest(*(cache.digest(name, *_read(files[name])) for name in sorted(files)))


def signature(path: str) -> str:
    """Gives a string that changes when the file does, without reading it."""
    status = os.lstat(path)
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def mirror(files: Files, target: Path) -> list[str]:
    """Makes `target` hold just `files`, and gives the names that it wrote or removed."""
    target.mkdir(parents=True, exist_ok=True)
    present = listing(target, skip=lambda _: False)
    changed = [name for name in present if name not in files]
    for name in changed:
        _remove(target, name)

    # The memo lists pairs that were found equal, which saves reading them again.
    memo = target.with_name(target.name + ".memo")
    known = json.loads(memo.read_text()) if memo.exists() else {}
    memo.unlink(missing_ok=True)
    equal = {}
    for name, content in files.items():
        path = f"{target}/{name}"
        source = signature(content) if isinstance(content, str) else cache.digest(content)
        if name not in present or known.get(name) != f"{source} {signature(path)}":
            wanted = _read(content)
            if name not in present or wanted != _read(path):
                _write(Path(path), *wanted)
                changed.append(name)
        equal[name] = f"{source} {signature(path)}"
    fresh = memo.with_suffix(".new")
    fresh.write_text(json.dumps(equal))
    fresh.replace(memo)
    return sorted(changed)


def _read(content: Content) -> tuple[str, bytes]:
    if isinstance(content, bytes):
        return "file", content
    mode = os.lstat(content).st_mode
    if stat.S_ISLNK(mode):
        return "link", os.fsencode(os.readlink(content))
    return "program" if mode & stat.S_IXUSR else "file", Path(content).read_bytes()


def _write(path: Path, kind: str, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    if kind == "link":
        path.symlink_to(os.fsdecode(data))
    else:
        path.write_bytes(data)
        path.chmod(0o755 if kind == "program" else 0o644)


def _remove(target: Path, name: str) -> None:
    path = target / name
    path.unlink()
    while (path := path.parent) != target and not any(path.iterdir()):
        path.rmdir()
