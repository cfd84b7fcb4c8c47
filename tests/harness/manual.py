# SPDX-License-Identifier: GPL-2.0-only
"""The commands that a page of the manual gives, so that tests run what readers do."""

import re

from tools.common import CHECKOUT


def commands(page: str, heading: str) -> list[str]:
    """The shell blocks under a heading, in order."""
    text = (CHECKOUT / "docs" / page).read_text()
    (section,) = re.findall(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^## |\Z)", text)
    return re.findall(r"(?ms)^```sh\n(.*?)^```", section)
