# SPDX-License-Identifier: GPL-2.0-only
"""`make deb`."""

from linux.kernel import Spec
from tools import deb
from tools.common import show_products


def _make() -> dict[str, object]:
    packages = deb.build(Spec.host())
    return {"Kernel": packages.kernel, "Command": packages.command}


show_products(_make)
