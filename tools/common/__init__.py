# SPDX-License-Identifier: GPL-2.0-only
"""What the kernel build, the lab and the tests share."""

import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
CROSS_COMPILE = "aarch64-linux-gnu-"


class Error(Exception):
    """A failure whose message is all that the user needs."""


def say(message: str) -> None:
    """Reports progress on stderr, because stdout belongs to the command in the lab."""
    print(message, file=sys.stderr, flush=True)
