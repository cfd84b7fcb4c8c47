# SPDX-License-Identifier: GPL-2.0-only
"""The shim: `make shim`, and a copy that runs as on a CPU without SHA-2 instructions."""

import struct

from tools.common import Error, show_products
from tools.lab import programs

_REGISTER = 0x1F
_READ_ISAR0, _MOVE_ZERO = 0xD538_0600, 0xD280_0000


def without_sha2() -> bytes:
    """QEMU has no such CPU, so this shim reads its ID register as zero."""
    words = [word for (word,) in struct.iter_unpack("<I", programs.shim().read_bytes())]
    blind = [_MOVE_ZERO | w & _REGISTER if w & ~_REGISTER == _READ_ISAR0 else w for w in words]
    if blind == words:
        raise Error("the shim does not read ID_AA64ISAR0_EL1")
    return struct.pack(f"<{len(blind)}I", *blind)


if __name__ == "__main__":
    show_products(lambda: {"Shim": programs.shim()})
