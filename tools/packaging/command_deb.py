# SPDX-License-Identifier: GPL-2.0-only
"""The `krustvm` package: the command, its manuals, the limits that guests need, and their hook."""

import gzip
import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from tools.common import CHECKOUT, cache, say, sync
from tools.common.process import output
from tools.crates import krustvm

# As `cargo metadata` describes one.
Crate = dict[str, Any]

FOR_HOSTS = ("qemu-system-arm", "ipxe-qemu", "busybox-static")
FOR_GUESTS = ("initramfs-tools-core", "cryptsetup-bin", "dropbear-bin", "e2fsprogs")
INITRAMFS = "usr/share/krustvm/initramfs"
_HERE = Path(__file__).parent
_PROGRAM = "usr/bin/krustvm"
_LIMITS = "etc/security/limits.d/krustvm.conf"
_TRIAL = "usr/sbin/krustvm-trial"
_MOVABLE_EMULATOR = "usr/libexec/krustvm/qemu-movable"
_SERVICE_UNIT = "krustvm-service@.service"
_LIBVIRT_DAEMONS = ("libvirtd", "virtqemud")
_CONTROL = """\
Package: krustvm
Version: {version}
Architecture: arm64
Maintainer: {maintainer}
Installed-Size: {kib}
Recommends: {hosts}
Suggests: {guests}
Section: admin
Priority: optional
Description: inspect and test KrustVM, which protects KVM guests from their host
 The krustvm command, and locked-memory limits that let libvirt and members of
 the kvm group start protected guests. The host needs a kernel with
 CONFIG_KRUSTVM.
 .
 For a signed guest, it has a configuration for mkinitramfs that unlocks a disk.
"""


def package() -> Path:
    program = krustvm.for_arm64()
    maintainer = _maintainer()
    files = _plain_files()

    def make(folder: Path) -> None:
        say("Making the krustvm package")
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            root = Path(scratch) / "root"
            for place, file in {**files, _PROGRAM: str(program)}.items():
                (root / place).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, root / place)
            _write_manuals(root / "usr/share")
            crates = _linked_crates()
            (own,) = (crate for crate in crates if crate["name"] == "krustvm")
            crates.remove(own)
            (root / "usr/share/doc/krustvm/copyright").write_text(_copyright(crates))
            _write_control(root, own["version"], maintainer)
            # Whatever the umask is.
            output("chmod", "-R", "u=rwX,go=rX,g-s", root)
            for place in (_PROGRAM, _TRIAL, _MOVABLE_EMULATOR, f"{INITRAMFS}/hooks/krustvm"):
                (root / place).chmod(0o755)
            output("dpkg-deb", "--root-owner-group", "-Zxz", "--build", root, folder)

    inputs = sync.content_digest(krustvm.files() | files)
    key = cache.digest(program.read_bytes(), maintainer, inputs, Path(__file__).read_bytes())
    return next(cache.made_once("krustvm-package", key, make).glob("*.deb"))


def _maintainer() -> str:
    name = os.environ.get("DEBFULLNAME") or "KrustVM"
    address = os.environ.get("DEBEMAIL") or "root@localhost"
    # A line break would end the field.
    return " ".join(f"{name} <{address}>".split())


def _plain_files() -> dict[str, sync.Content]:
    """Lists what goes into the package as it is in the checkout."""
    files = sync.listing(CHECKOUT / "docs", "usr/share/doc/krustvm/")
    files |= sync.listing(CHECKOUT / "tools/krustvm/initramfs", f"{INITRAMFS}/")
    files[_LIMITS] = str(_HERE / "limits/memlock.conf")
    files[_MOVABLE_EMULATOR] = str(_HERE / "qemu-movable")
    files[_TRIAL] = str(_HERE / "trial/krustvm-trial")
    files["usr/lib/systemd/system/krustvm-trial.service"] = str(
        _HERE / "trial/krustvm-trial.service"
    )
    files[f"usr/lib/systemd/system/{_SERVICE_UNIT}"] = str(_HERE / _SERVICE_UNIT)
    for daemon in _LIBVIRT_DAEMONS:
        drop_in = f"usr/lib/systemd/system/{daemon}.service.d/krustvm.conf"
        files[drop_in] = str(_HERE / "limits/libvirt-memlock.conf")
    return files


def _cargo(subcommand: str, *arguments: str | Path) -> str:
    with krustvm.crate() as (crate, env):
        options = ("--locked", f"--manifest-path={crate}/Cargo.toml")
        return output("cargo", subcommand, *options, *arguments, env=env)


def _write_manuals(share: Path) -> None:
    """Writes the manual pages and the completions."""
    _cargo("run", "--example=manuals", "--", share)
    for page in list((share / "man/man1").iterdir()):
        page.with_suffix(".1.gz").write_bytes(gzip.compress(page.read_bytes(), mtime=0))
        page.unlink()


def _linked_crates() -> list[Crate]:
    """The workspace has more crates than the command, and two versions of some."""
    tree = _cargo("tree", "--edges=normal", "--prefix=none", "--format={p}")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    crates = json.loads(_cargo("metadata", "--format-version=1"))["packages"]
    return [crate for crate in crates if (crate["name"], f"v{crate['version']}") in linked]


def _copyright(crates: list[Crate]) -> str:
    text = "KrustVM's licence is GPL-2.0-only: see /usr/share/common-licenses/GPL-2.\n"
    text += "The command is linked with the GNU C library (LGPL-2.1-or-later), with Rust's\n"
    text += "standard library (MIT OR Apache-2.0), and with these crates.\n"
    text += "For the Apache licence, see /usr/share/common-licenses/Apache-2.0.\n"
    for crate in sorted(crates, key=lambda crate: crate["name"]):
        text += f"\n== {crate['name']} {crate['version']}: {crate['license']}\n"
        for notice in sorted(Path(crate["manifest_path"]).parent.glob("LICENSE*")):
            # That text is the same for all, and names nobody.
            if "APACHE" not in notice.name:
                text += f"\n{notice.read_text()}"
    return text


def _write_control(root: Path, version: str, maintainer: str) -> None:
    kib = 0
    sums = ""
    for file in sorted(path for path in root.rglob("*") if path.is_file()):
        name = str(file.relative_to(root))
        data = file.read_bytes()
        kib += len(data) // 1024 + 1
        # dpkg keeps a configuration file's sum itself.
        if name != _LIMITS:
            sums += f"{hashlib.md5(data, usedforsecurity=False).hexdigest()}  {name}\n"
    control = _CONTROL.format(
        version=version,
        maintainer=maintainer,
        kib=kib,
        hosts=", ".join(FOR_HOSTS),
        guests=", ".join(FOR_GUESTS),
    )
    (root / "DEBIAN").mkdir()
    (root / "DEBIAN/control").write_text(control)
    (root / "DEBIAN/conffiles").write_text(f"/{_LIMITS}\n")
    (root / "DEBIAN/md5sums").write_text(sums)
