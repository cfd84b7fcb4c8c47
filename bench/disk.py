# SPDX-License-Identifier: GPL-2.0-only
"""The disk with the workloads: Debian's arm64 programs, and Linux's source, ready to compile."""

import random
import re
import tempfile
from pathlib import Path

from tools.common import CROSS_COMPILE, bootstrap, cache, say
from tools.common.process import output
from tools.images import ext4
from tools.linux import kbuild, source

_SHELL = ("bash", "coreutils", "dash", "diffutils", "findutils", "grep", "gzip", "mawk", "sed")
_COMPILER = ("bc", "bison", "flex", "gcc", "libc6-dev", "make", "perl-base", "hostname")
_PROGRAMS = ("apache2-bin", "fio", "memcached", "netperf", "redis-server", "rt-tests")
_TOOLS = ("dmsetup", "util-linux")
_PAGE_BYTES = 41 * 1024
_FILE_SYSTEM_MIB = 3072
# Beyond the file system, the disk has room for fio.
SPARE_START_MIB = _FILE_SYSTEM_MIB
SPARE_MIB = 1024

_APACHE = """\
LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
ServerName bench
User nobody
Group nogroup
DocumentRoot /srv
DefaultRuntimeDir /tmp
PidFile /tmp/apache.pid
ErrorLog /tmp/apache.log
"""
_FILES = {
    "etc/apache.conf": _APACHE,
    "etc/passwd": "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/hosts": "127.0.0.1 localhost\n",
}
# What the lab compiles, since all of tinyconfig would take it hours.
OBJECTS = ("lib/sort.o", "lib/bsearch.o")


def _prepare(linux: Path, folder: Path) -> None:
    """Leaves tinyconfig's headers, and a Makefile with Kbuild's commands for OBJECTS."""
    kbuild.install_tools()
    folder.mkdir()
    for goals in (["tinyconfig"], OBJECTS):
        kbuild.make(linux, folder, *goals, llvm=False, quiet=True)
    rules = ""
    for target in (folder / name for name in OBJECTS):
        saved = target.with_name(f".{target.name}.cmd").read_text()
        command = re.findall(rf"(?m)^\w*cmd_\S+ := {CROSS_COMPILE}(.*)", saved)[0]
        rules += f"{target.relative_to(folder)}:\n\t{command.replace(str(linux), '/linux')}\n"
        target.unlink()
    (folder / "Makefile").write_text(rules)


def image() -> Path:
    linux = source.debian(source.VERSIONS[0])

    def make(folder: Path) -> None:
        say("Putting the workloads on a disk image")
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            root = Path(scratch) / "root"
            bootstrap.extract([*_SHELL, *_COMPILER, *_PROGRAMS, *_TOOLS], root, non_free=True)
            for name in ("dev", "proc", "srv", "sys", "tmp"):
                (root / name).mkdir(exist_ok=True)
            (root / "usr/bin/awk").symlink_to("mawk")
            (root / "usr/bin/sh").symlink_to("/bin/sh")
            for name, text in _FILES.items():
                (root / name).write_text(text)
            (root / "srv/page").write_text(random.Random(0).randbytes(_PAGE_BYTES // 2).hex())
            output("cp", "-al", linux.path, root / "linux")
            _prepare(linux.path, root / "prepared")
            with (folder / "disk.img").open("wb") as file:
                file.truncate((_FILE_SYSTEM_MIB + SPARE_MIB) << 20)
            ext4.write(root, folder / "disk.img", 0, _FILE_SYSTEM_MIB)

    key = cache.digest(Path(__file__).read_bytes(), linux.revision)
    return cache.made_once("bench-disk", key, make) / "disk.img"
