# SPDX-License-Identifier: GPL-2.0-only
"""What the Makefile's kernel targets run. The argument is the target's name."""

import sys

from linux import kernel, package, patch
from tools.common import show_products


def _make(target: str) -> dict[str, object]:
    if target == "patch":
        return {"Patch": patch.export(kernel.Spec())}
    built = kernel.build(kernel.Spec.guest() if target == "guest-kernel" else kernel.Spec())
    places: dict[str, object] = {"Image": built.image}
    if target == "guest-kernel":
        made = package.build(built)
        places = {"Image": made.image, "Modules": made.modules or "none", "Package": made.deb}
    return places | {"Patched tree": built.tree, "Build folder": built.build}


show_products(lambda: _make(sys.argv[1]))
