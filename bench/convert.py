# SPDX-License-Identifier: GPL-2.0-only
"""Measures `krustvm image convert` on disks of several sizes, with more or less data."""

import os
import random
import subprocess
import tempfile
from pathlib import Path

from tools.common import Error, apt, cache
from tools.common.process import output
from tools.crates import krustvm
from tools.lab import disk, machine

# The disk's size in GiB, and how many GiB of files are added to Debian's own.
_CASES = ((2, 0), (20, 0), (20, 2))
_ROOT_START_MIB = 33
_FILE_MIB = 64


def _make_source(folder: Path, disk_gib: int, added_gib: int) -> Path:
    """Gives a qcow2 image whose one partition is a grown copy of the lab's root file system."""
    raw, root, data = folder / "raw", folder / "root", folder / "data"
    copy = ("dd", "bs=1M", "conv=sparse,notrunc")
    output(*copy, f"if={disk.cloud_system().image}", f"of={root}", f"skip={_ROOT_START_MIB}")
    output("resize2fs", "-f", root, f"{(disk_gib << 10) - 2}M")
    data.write_bytes(random.Random(0).randbytes(_FILE_MIB << 20))
    for number in range((added_gib << 10) // _FILE_MIB):
        output("debugfs", "-w", "-R", f"write {data} /srv/{number}", root)
    output("truncate", "-s", f"{disk_gib}G", raw)
    output("sgdisk", "--new=1:1M:0", "--change-name=1:root", raw)
    output(*copy, f"if={root}", f"of={raw}", "seek=1")
    output("qemu-img", "convert", "-O", "qcow2", raw, folder / "debian.qcow2")
    for file in (raw, root, data):
        file.unlink()
    return folder / "debian.qcow2"


def _measure(disk_gib: int, added_gib: int) -> str:
    with tempfile.TemporaryDirectory(dir=cache.root()) as scratch:
        source = _make_source(Path(scratch), disk_gib, added_gib)
        command = [str(krustvm.for_this_machine()), "image", "convert", str(source)]
        env = os.environ | {"XDG_DATA_HOME": scratch}
        child = subprocess.Popen(command, cwd=scratch, env=env, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise Error("the conversion failed")
        cpu = usage.ru_utime + usage.ru_stime
        sizes = f"| {disk_gib} GiB | {source.stat().st_size / 2**30:.1f} GiB"
        return f"{sizes} | {cpu:.0f} s | {usage.ru_maxrss >> 10} MiB |"


def main() -> None:
    machine.install_emulator()
    apt.need_recent("qemu-img", ["qemu-utils"], "1:10")
    apt.need("the tools for a disk image", ["e2fsprogs", "gdisk", "openssh-client"])
    print("| Disk | Data | CPU time | Memory |\n|---|---|---|---|")
    for case in _CASES:
        print(_measure(*case), flush=True)


if __name__ == "__main__":
    main()
