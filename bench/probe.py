# SPDX-License-Identifier: GPL-2.0-only
"""Loads probe.c into the emulator, and reads its counts."""

import os
import struct
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from tools.lab.programs import qemu_plugin

_SOURCE = Path(__file__).with_name("probe.c")
_HEADER = struct.Struct("=8Q")
_BLOCK = struct.Struct("=2Q2I")
_WORD = struct.Struct("=Q")
_RANGE = struct.Struct("=2Q")
_MAX_WAITS = 16
_BLOCKS = _HEADER.size + _MAX_WAITS * _RANGE.size


class Probe:
    def __init__(self, scratch: IO[bytes], waits: Sequence[range], *, profile: bool) -> None:
        """Instructions at the addresses in `waits` are counted apart."""
        self._file = scratch.fileno()
        self.has_profile = profile
        ranges = b"".join(_RANGE.pack(wait.start, wait.stop) for wait in waits[:_MAX_WAITS])
        os.pwrite(self._file, ranges, _HEADER.size)

    def arguments(self) -> list[str]:
        options = f"counts=/proc/{os.getpid()}/fd/{self._file}"
        if self.has_profile:
            options += ",profile=on"
        return qemu_plugin(_SOURCE, options)

    def watch(self, rcore: range) -> None:
        """Times the stays in `rcore`. The machine must have one CPU."""
        os.pwrite(self._file, _RANGE.pack(rcore.start, rcore.stop), 0)

    def counts(self) -> dict[str, float]:
        *_, barriers, tlb, caches, waiting, _ = self._header()
        return {"barriers": barriers, "tlb": tlb, "cache": caches, "waiting": waiting}

    def take_longest_stay(self) -> int:
        """The most instructions that Rcore has run in one go, since the last call."""
        longest = self._header()[2]
        os.pwrite(self._file, _WORD.pack(0), 2 * _WORD.size)
        return longest

    def count_blocks(self) -> int:
        """How many blocks of code the emulator has translated so far."""
        return self._header()[-1]

    def blocks(self, first: int = 0) -> Counter[int]:
        """The instructions run so far, by their block's address. Only a profile has them all."""
        found: Counter[int] = Counter()
        size, start = (self.count_blocks() - first) * _BLOCK.size, _BLOCKS + first * _BLOCK.size
        for address, runs, length, _ in _BLOCK.iter_unpack(os.pread(self._file, size, start)):
            found[address] += runs * length
        return found

    def _header(self) -> tuple[int, ...]:
        return _HEADER.unpack(os.pread(self._file, _HEADER.size, 0))
