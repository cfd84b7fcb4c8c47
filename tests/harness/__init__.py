# SPDX-License-Identifier: GPL-2.0-only
"""What runs the tests, and what they share."""

from collections import Counter


def summary(count: Counter[str]) -> str:
    """The last line of a run."""
    skipped = f", {count['skipped']} skipped" if count["skipped"] else ""
    return f"{count['passed']} passed, {count['failed']} failed{skipped}"
