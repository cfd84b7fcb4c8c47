# SPDX-License-Identifier: GPL-2.0-only
"""The stored samples of each format, and a kernel that does next to nothing."""

import struct
from pathlib import Path

# Files as users hold them. They are never made again.
STORED = Path(__file__).with_name("stored")
# The identity of disk-1.img.gz, which is signer.key's "notes" on the machine of secret-1.dtbo.
STORED_DISK = "data=b463346be587f465673682f5d4d78b7644ce80254e8cd99b46b620f3d799e9aa"

# Prints "ran" on the UART, and powers off.
PAYLOAD = (0xD2A12001, 0x528C2E40, 0x39000020, 0x53087C00, 0x39000020, 0x52800DC0, 0x39000020)
PAYLOAD += (0xD2B08000, 0xF2800100, 0xD4000002)


def tiny_kernel(code=PAYLOAD, offset=0):
    header = struct.pack("<IIQQQ24x4sI", 0x14000010, 0, offset, 4096, 0, b"ARM\x64", 0)
    return (header + struct.pack(f"<{len(code)}I", *code)).ljust(4000, b"\0")


def tiny_linux():
    """The same, with the marks of a Linux that lacks the guest driver."""
    return (tiny_kernel() + b"Linux version ").ljust(4096, b"\0") + b"\xff" * 8
