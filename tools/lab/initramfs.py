# SPDX-License-Identifier: GPL-2.0-only
"""Puts together the file systems of the lab's host and guest."""

from pathlib import Path

from tools.lab import cpio, debian, programs
from tools.lab.options import ExtraFiles, Options

_HERE = Path(__file__).parent
_LINKS = {"/bin/sh": "busybox"}


def host(options: Options, image: Path) -> bytes:
    user_space = debian.user_space()

    def system(init: str, files: ExtraFiles) -> bytes:
        script, busybox = (_HERE / init).read_bytes(), user_space / "busybox"
        return cpio.archive({"/init": script, "/bin/busybox": busybox, **files}, _LINKS)

    files: ExtraFiles = {
        "/sbin/lab-agent": programs.c_program(_HERE / "agent.c"),
        "/usr/bin/krustvm": programs.krustvm(),
        "/guest/Image": image.read_bytes(),
        "/guest/initrd": system("guest-init.sh", options.guest_files),
        **options.files,
    }
    return (user_space / "qemu.cpio").read_bytes() + system("host-init.sh", files)
