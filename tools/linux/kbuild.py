# SPDX-License-Identifier: GPL-2.0-only
"""Runs the kernel's make: all output to a log, progress and diagnostics to stderr."""

import os
import selectors
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from tools.common import CROSS_COMPILE, Error, apt, rust
from tools.common.process import die_with_parent, environment

_TOOLS = ("make", "gcc", "libc6-dev", "flex", "bison", "bc", "perl", "libssl-dev")
_OPTIONAL_TOOLS = {
    "DEBUG_INFO_BTF": ("pahole", "libelf-dev", "zlib1g-dev"),
    "IKHEADERS": ("cpio", "xz-utils"),
}
# CFI needs 16 or later, and Debian 12's default is 14.
_LLVM = 19
_LLVM_BIN = f"/usr/lib/llvm-{_LLVM}/bin"
_QUIET_SECONDS = 20
# The number after the # of `uname -v`, which Kbuild also takes from a package's revision. If the
# two differed, packaging would link the kernel again, and then each module that has BTF.
BUILD_NUMBER = "1"


def install_tools() -> None:
    apt.need("the kernel's build tools", _TOOLS)
    apt.need_arm64_compiler()


def install_tools_for(settings: Mapping[str, str]) -> None:
    """Installs what only some configurations need."""
    for option, packages in _OPTIONAL_TOOLS.items():
        if settings.get(option) == "y":
            apt.need(f"the tools for CONFIG_{option}", packages)


def compiler(llvm: bool) -> str:
    if not llvm:
        return CROSS_COMPILE + "gcc"
    apt.need("clang", [f"{package}-{_LLVM}" for package in ("clang", "lld", "llvm")])
    return f"{_LLVM_BIN}/clang"


def make(tree: Path, build: Path, *arguments: str, llvm: bool, quiet: bool) -> None:
    """Appends to BUILD/build.log. With `quiet`, warnings show only if make fails."""
    command = ["make", "-C", str(tree), f"-j{len(os.sched_getaffinity(0))}", f"O={build}"]
    command += ["ARCH=arm64", f"CROSS_COMPILE={CROSS_COMPILE}", f"RUST_BIN={rust.toolchain()}"]
    env = environment(
        KBUILD_BUILD_USER="krustvm", KBUILD_BUILD_HOST="krustvm", KBUILD_BUILD_VERSION=BUILD_NUMBER
    )
    if llvm:
        env |= {"LLVM": "1", "PATH": f"{_LLVM_BIN}:{env['PATH']}"}
    log = build / "build.log"
    if _run([*command, *arguments], env, log, quiet=quiet):
        raise Error(f"the kernel's make failed; the full log is {log}")


def _run(command: list[str], env: Mapping[str, str], log_path: Path, *, quiet: bool) -> int:
    """Gives make's exit status. Its stdout has a line for each step, and its stderr the rest."""
    progress = _Progress()
    held_back = b""
    with (
        log_path.open("ab", buffering=0) as log,
        subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=die_with_parent(),
        ) as child,
    ):
        assert child.stdout and child.stderr
        for pipe, data in _read_all(child.stdout, child.stderr):
            log.write(data)
            if pipe is child.stdout:
                progress.advance(data)
            elif quiet:
                held_back += data
            else:
                progress.show(data.decode(errors="replace"))
    progress.show(held_back.decode(errors="replace") if child.returncode else "")
    return child.returncode


def _read_all(*pipes: IO[bytes]) -> Iterator[tuple[object, bytes]]:
    """Gives each pipe's data as it comes, until all have ended."""
    with selectors.DefaultSelector() as selector:
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            for ready, _ in selector.select():
                if data := os.read(ready.fd, 1 << 16):
                    yield ready.fileobj, data
                else:
                    selector.unregister(ready.fileobj)


class _Progress:
    """One line that is rewritten on a terminal, and elsewhere a line now and then."""

    def __init__(self) -> None:
        self._steps = 0
        self._start = self._shown = time.monotonic()

    def advance(self, data: bytes) -> None:
        self._steps += data.count(b"\n")
        now = time.monotonic()
        step = " ".join(data.decode(errors="replace").strip().rpartition("\n")[2].split())
        line = f"  {now - self._start:4.0f} s, step {self._steps}: {step}"[:79]
        if sys.stderr.isatty():
            self.show(line + "\r")
        elif now - self._shown >= _QUIET_SECONDS:
            self._shown = now
            self.show(line + "\n")

    def show(self, text: str) -> None:
        erase_line = "\x1b[K" if sys.stderr.isatty() else ""
        print(erase_line + text, end="", file=sys.stderr, flush=True)
