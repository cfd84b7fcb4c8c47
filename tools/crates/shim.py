# SPDX-License-Identifier: GPL-2.0-only
"""Builds the shim, which is the first code of a signed guest."""

import shutil
import struct
from pathlib import Path

from tools.common import Error, cache, rust, say, sync
from tools.common.process import output
from tools.crates import paravisor, workspace

# Two instructions, without the register that they write.
_READ_ISAR0 = 0xD538_0600
_MOVE_ZERO = 0xD280_0000
_REGISTER = 0x1F


def binary() -> Path:
    """The shim as the command carries it, with the paravisor."""
    return _build("shim", paravisor.binary())


def alone() -> Path:
    """A shim with no paravisor, which is quicker to build."""
    return _build("alone", None)


def _build(target: str, its_paravisor: Path | None) -> Path:
    def make(folder: Path) -> None:
        say("Building the shim")
        with workspace.locked_copy() as copy:
            command = workspace.make_command(copy, "shim", target)
            output(*command, f"PARAVISOR={its_paravisor or ''}")
            shutil.copy(copy / f"{target}.bin", folder)

    source = sync.content_digest(workspace.files("shim"))
    carried = its_paravisor.read_bytes() if its_paravisor else b""
    key = cache.digest(source, carried, str(rust.toolchain()))
    product = "programs/shim" if its_paravisor else "programs/shim-alone"
    return cache.made_once(product, key, make) / f"{target}.bin"


def without_sha2() -> bytes:
    """Gives a shim that runs as on a CPU without SHA-2 instructions.

    QEMU has no such CPU, so this shim reads its ID register as zero.
    """
    original = binary().read_bytes()
    changed = bytearray()
    for (instruction,) in struct.iter_unpack("<I", original):
        if instruction & ~_REGISTER == _READ_ISAR0:
            instruction = _MOVE_ZERO | (instruction & _REGISTER)
        changed += struct.pack("<I", instruction)
    if changed == original:
        raise Error("the shim does not read ID_AA64ISAR0_EL1")
    return bytes(changed)
