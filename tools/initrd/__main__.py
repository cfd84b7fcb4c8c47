# SPDX-License-Identifier: GPL-2.0-only
"""`make signed-guest`."""

from linux import kernel, package
from tools import initrd
from tools.common import bootstrap, show_products
from tools.lab import programs


def _make() -> dict[str, object]:
    bootstrap.need_to_run_arm64()
    made = package.build(kernel.build(kernel.Spec.guest()))
    command = programs.native_krustvm()
    return {"Image": made.image, "Initrd": initrd.build(made.deb), "Command": command}


show_products(_make)
