# SPDX-License-Identifier: GPL-2.0-only
"""Puts together the file systems of the lab's host and guest."""

from pathlib import Path

from tools.lab import cpio, debian, programs
from tools.lab.options import ExtraFiles, Options

_HERE = Path(__file__).parent
_LINKS = {"/bin/sh": "busybox"}


def guest(files: ExtraFiles) -> bytes:
    return _system("guest-init.sh", files)


def host(options: Options, image: Path) -> bytes:
    files: ExtraFiles = {
        "/sbin/lab-agent": programs.c_program(_HERE / "agent.c"),
        "/usr/bin/krustvm": programs.krustvm(),
        "/guest/Image": image.read_bytes(),
        "/guest/initrd": guest(options.guest_files),
        **options.files,
    }
    qemu = debian.user_space(options.inner_qemu) / "qemu.cpio"
    return qemu.read_bytes() + _system("host-init.sh", files)


def _system(init: str, files: ExtraFiles) -> bytes:
    script, busybox = (_HERE / init).read_bytes(), debian.user_space() / "busybox"
    return cpio.archive({"/init": script, "/bin/busybox": busybox, **files}, _LINKS)
