# SPDX-License-Identifier: GPL-2.0-only
"""What `make kernel` runs, and with the argument "guest", `make guest-kernel`."""

import sys

from linux import kernel, package
from tools.common import Error


def _build(guest: bool) -> dict[str, object]:
    built = kernel.build(kernel.Spec.guest() if guest else kernel.Spec())
    places: dict[str, object] = {"Image": built.image}
    if guest:
        made = package.build(built)
        places = {"Image": made.image, "Modules": made.modules or "none", "Package": made.deb}
    return places | {"Patched tree": built.tree, "Build folder": built.build}


try:
    results = _build(sys.argv[1:] == ["guest"])
except (Error, OSError) as error:
    sys.exit(f"error: {error}")
except KeyboardInterrupt:
    sys.exit(130)
for label, place in results.items():
    print(f"{label + ':':<14}{place}")
