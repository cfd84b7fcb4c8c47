# SPDX-License-Identifier: GPL-2.0-only
"""A client exploits a bug that is planted in its sandbox's program, service/examples/planted.rs."""

import base64
import itertools
import shutil
import struct

import pytest

from tests.harness.rigs.host import MIB, eventually, sh
from tests.harness.rigs.services import (
    OWN_DISK,
    RANGE_MIB,
    Client,
    build_client,
    build_service,
    disk_file,
    running,
    services,
    slow,
)
from tools.crates import service

pytestmark = slow
SEARCH, LOAD, FILL, READ_SECTOR, SPIN = range(5)
STOPPED = int.from_bytes(b"STOPPED!", "little")
MARK, SECRET = 0x6D61_726B_6D61_726B, 0x5EC2_E75E_C2E7_5EC2
# Where the service's kernel has all clients' stagings, and its disk's first register.
STAGINGS = (0x402A_0000, 0x402A_0000 + 15 * MIB)
DISKS_REGISTER = 0x1000_0000
OWN_STAGING = 0xFFFF_FFFF_FE10_0000
# The kernel's `and x3, x3, #0xf0000000` before a return to a sandbox, and `mov x3, #4` for EL1.
TO_EL0, TO_EL1 = (struct.pack("<I", word) for word in (0x9264_0C63, 0xD280_0083))
attempts = itertools.count(1)


@pytest.fixture(scope="module")
def images(owner):
    parts = shutil.copytree(service.parts(), owner.folder / "parts")
    shutil.copy(service.planted_program(), parts / "block.bin")
    text = disk_file(2, "encryption = false")
    planted = build_service(owner, text, "planted.img", "--parts", parts)
    kernel = (parts / "nvme.bin").read_bytes()
    assert kernel.count(TO_EL0) == 1
    (parts / "nvme.bin").write_bytes(kernel.replace(TO_EL0, TO_EL1))
    unguarded = build_service(owner, text, "unguarded.img", "--parts", parts)
    return [planted, unguarded, *(build_client(owner, name, ["disks"]) for name in ("c0", "c1"))]


def write_script(*words):
    """Writes a sector that starts with `words`."""
    sector = base64.b64encode(struct.pack(f"<{len(words)}Q", *words)).decode()
    write = f"dd of={OWN_DISK} seek=14000 conv=sync oflag=direct 2>/dev/null"
    return f"echo {sector} | base64 -d | {write}"


def exploit_script(order, *arguments):
    return write_script(int.from_bytes(b"EXPLOIT!", "little"), next(attempts), order, *arguments)


def exploit(client, order, *arguments):
    """Gives the word that the bug has left in the sector."""
    read = f"dd if={OWN_DISK} skip=14000 count=1 iflag=direct 2>/dev/null | od -An -tx8 -N8"
    return int(sh(client, f"{exploit_script(order, *arguments)}; {read}"), 16)


def test_without_its_sandbox_the_bug_reaches_another_client_and_the_device(host):
    with running(host, "unguarded.img"), Client(host, 0) as attacker, Client(host, 1) as victim:
        sh(victim, write_script(MARK, SECRET))
        assert exploit(attacker, SEARCH, *STAGINGS, MARK) == SECRET
        # The most entries of a queue, less one.
        assert exploit(attacker, LOAD, DISKS_REGISTER) & 0xFFFF == 2047


def test_bug_reaches_no_other_client_and_not_the_device(host):
    with running(host, "planted.img"), Client(host, 0) as attacker, Client(host, 1) as victim:
        sh(victim, write_script(MARK, SECRET))
        victim.start_journal()
        assert exploit(attacker, SEARCH, OWN_STAGING, OWN_STAGING + MIB, MARK) == 0
        assert exploit(attacker, SEARCH, *STAGINGS, MARK) == STOPPED
        assert exploit(attacker, FILL, *STAGINGS, 0) == STOPPED
        assert exploit(attacker, LOAD, OWN_STAGING + 2 * MIB) == STOPPED
        assert exploit(attacker, LOAD, DISKS_REGISTER) == STOPPED
        assert exploit(attacker, SPIN) == STOPPED

        sectors = RANGE_MIB * MIB // 512
        assert exploit(attacker, READ_SECTOR, sectors - 1, MIB - 512) == 1
        assert exploit(attacker, READ_SECTOR, sectors, MIB - 512) == 0
        assert exploit(attacker, READ_SECTOR, 0, MIB) == 0
        victim.end_journal()
        row = services(host)["disks"]
        assert row["restarts"] == 0
        assert row["last_message"] == "the sandbox of c0 has failed, and is replaced"


def test_crash_of_the_kernel_restarts_the_service_and_no_client_loses_anything(host):
    with running(host, "unguarded.img"), Client(host, 0) as attacker, Client(host, 1) as other:
        other.start_journal()
        # This overwrites the kernel's stack, with all its records.
        attacker.type(f"({exploit_script(FILL, STAGINGS[0] - 0x10000, STAGINGS[0], 0x7777)}) &\n")
        eventually(lambda: services(host)["disks"]["restarts"] > 0, "a restart")
        attacker.kill()
        assert services(host)["disks"]["last_message"].startswith("restarting after a crash")
        other.end_journal()
