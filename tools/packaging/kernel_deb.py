# SPDX-License-Identifier: GPL-2.0-only
"""Installs a built kernel's modules, and makes its Debian package, with the kernel's own rules."""

import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tools.common import apt, cache, say
from tools.linux import kbuild
from tools.linux.kernel import Kernel

_TOOLS = ("cpio", "debhelper", "dpkg-dev", "fakeroot", "kmod", "rsync")
_DEB_VARIABLES = (
    # An Image is what -kernel takes on every VMM.
    "KBUILD_IMAGE=arch/arm64/boot/Image",
    # Linux 6.1 packs the modules' debug data, many GiB of it, whatever the profiles say.
    "INSTALL_MOD_STRIP=1",
    "KDEB_COMPRESS=gzip",
    "KDEB_CHANGELOG_DIST=unstable",
    # The build has its tools already. Cross-building the headers would need arm64 libraries.
    "DPKG_FLAGS=--no-check-builddeps --build-profiles="
    "pkg.linux-upstream.nokernelheaders,pkg.linux-upstream.nokerneldbg",
)


@dataclass(frozen=True)
class Products:
    image: Path
    modules: Path | None
    deb: Path


def _version(release: str) -> str:
    """A package that is built later is an upgrade, even from another machine or an empty cache."""
    return f"{release}+{datetime.now(UTC):%Y%m%d%H%M%S}-{kbuild.BUILD_NUMBER}"


def build(kernel: Kernel) -> Products:
    """Gives the three, in one folder that holds nothing else."""

    def make(folder: Path) -> None:
        apt.need("Debian's packaging tools", _TOOLS)
        say("Making the Debian package")
        shutil.copyfile(kernel.image, folder / "Image")
        # Kbuild writes the packages beside its build folder, which other builds share.
        with cache.locked(place.name):
            if has_modules:
                kernel.make("modules_install", f"INSTALL_MOD_PATH={folder}", "INSTALL_MOD_STRIP=1")
            version = f"KDEB_PKGVERSION={_version(release)}"
            kernel.make("bindeb-pkg", version, *_DEB_VARIABLES, quiet=True)
            shutil.move(max(place.glob(f"linux-image-{release}_*.deb")), folder)
            for pattern in ("*.deb", "*.buildinfo", "*.changes"):
                for unwanted in place.glob(pattern):
                    unwanted.unlink()

    place = kernel.build.parent
    release = kernel.release
    has_modules = kernel.config().get("MODULES") == "y"
    key = (kernel.build / "built.stamp").read_text()
    folder = cache.made_once(f"{place.name}/{kernel.build.name}-package", key, make)
    modules = folder / "lib/modules" / release if has_modules else None
    return Products(folder / "Image", modules, next(folder.glob("*.deb")))
