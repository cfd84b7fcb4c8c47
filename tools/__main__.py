# SPDX-License-Identifier: GPL-2.0-only
"""The make targets that build something. The argument is the target's name.

Each gives its products by the labels under which they are printed.
"""

import sys
from collections.abc import Callable

from tools.common import bootstrap, show_products
from tools.crates import krustvm, service, shim
from tools.linux import kernel, patch
from tools.linux.kernel import Spec
from tools.packaging import guest_initrd, host_debs, kernel_deb, rpi4_card

Products = dict[str, object]


def _kernel() -> Products:
    built = kernel.build(Spec())
    return {"Image": built.image, "Patched tree": built.tree, "Build folder": built.build}


def _guest_kernel() -> Products:
    built = kernel.build(Spec.guest())
    packaged = kernel_deb.build(built)
    return {
        "Image": packaged.image,
        "Modules": packaged.modules or "none",
        "Package": packaged.deb,
        "Patched tree": built.tree,
        "Build folder": built.build,
    }


def _signed_guest() -> Products:
    # Without root this fails now, and not after the kernel's build.
    bootstrap.need_to_run_arm64()
    packaged = kernel_deb.build(kernel.build(Spec.guest()))
    return {
        "Image": packaged.image,
        "Initrd": guest_initrd.build(packaged.deb),
        "Command": krustvm.for_this_machine(),
    }


def _command() -> Products:
    return {"Command": krustvm.for_this_machine(), "For arm64": krustvm.for_arm64()}


def _deb() -> Products:
    packages = host_debs.build(Spec.package())
    return {"Kernel": packages.kernel, "Command": packages.command}


def _patch() -> Products:
    return {"Patch": patch.export(Spec())}


def _rpi4() -> Products:
    return {"SD card": rpi4_card.build(Spec.rpi4())}


def _service_parts() -> Products:
    return {"Parts": service.parts()}


def _shim() -> Products:
    return {"Shim": shim.binary()}


_TARGETS: dict[str, Callable[[], Products]] = {
    "command": _command,
    "deb": _deb,
    "guest-kernel": _guest_kernel,
    "kernel": _kernel,
    "patch": _patch,
    "rpi4": _rpi4,
    "service-parts": _service_parts,
    "shim": _shim,
    "signed-guest": _signed_guest,
}

show_products(_TARGETS[sys.argv[1]])
