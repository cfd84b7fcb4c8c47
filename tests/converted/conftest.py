# SPDX-License-Identifier: GPL-2.0-only
"""An owner's machine, with the programs that the manual asks for."""

import tempfile
from pathlib import Path

import pytest

from tests.converted.rig import Laptop
from tools.common import apt
from tools.lab import machine


@pytest.fixture
def laptop():
    machine.install_emulator()
    apt.need_recent("qemu-img", ["qemu-utils"], "1:10")
    apt.need("the owner's programs", ["e2fsprogs", "openssh-client", "openssl"])
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="krustvm-owner-", dir="/var/tmp") as folder:
        yield Laptop(Path(folder))
