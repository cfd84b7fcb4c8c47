# SPDX-License-Identifier: GPL-2.0-only
"""`krustvm image build` signs no mistake, and by default no talkative kernel."""

import gzip
import re
import struct
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.harness.rigs.host import boot
from tests.harness.rigs.signed import Owner, slow
from tools.common import apt
from tools.images import cpio
from tools.lab.guest import Guest
from tools.linux.kernel import Kernel

OWNER = "AAAAC3NzaC1lZDI1NTE5AAAAIA8fXaP9MJtX0knRAapmaI1vxNmENZELFnO/Ldilz0QY"
SILENCE = "loglevel=0 sysctl.kernel.sysrq=0"
NOP = 0xD503201F
# Each format that Linux unpacks, but for lzop's.
COMPRESSORS = ("gzip", "zstd", "xz --check=crc32", "xz --format=lzma", "lz4 -l", "bzip2")
ARCHIVE = cpio.archive({"/init": b"#!/bin/sh\n", "/large": bytes(range(256)) * 200}, {})


def linux(*strings: bytes) -> bytes:
    """Has the marks by which the command knows a whole Linux."""
    header = struct.pack("<I4xQQQ24x4s4x", NOP, 0, 1 << 20, 0, b"ARM\x64")
    return b"\0".join([header, b"Linux version 6", *strings]).ljust(4096, b"\0") + b"\xff" * 8


@pytest.fixture(autouse=True)
def _kernels(laptop: Owner) -> None:
    laptop.write("Image", linux(b"krustvm-guest: ", b"krustvm.debug_console"))
    laptop.write("unpatched", linux())


def refused(
    laptop: Owner,
    *options: str | Path,
    kernel: str | Path = "Image",
    name: tuple[str, ...] = ("--name", "test"),
) -> str:
    build = ("image", "build", "--kernel", kernel, "--key", "key", *name, "-o", "refused.img")
    reason = laptop.error(*build, *options)
    assert not (laptop.folder / "refused.img").exists()
    return reason


def test_image_needs_a_name_that_can_be_seen_whole(laptop: Owner) -> None:
    assert "--name <NAME>" in refused(laptop, name=())
    for name in ("", " ", "db ", " db"):
        assert "has a space at an end" in refused(laptop, name=("--name", name))
    for name in ("guest", "my db"):
        assert laptop.inspect(laptop.build("Image", "--name", name))["name"] == name


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("console=ttyAMA0\r", r"control character '\r'"),
        ("a -- b\nc", r"control character '\n'"),
        ("a\N{NO-BREAK SPACE}-- b", "not ASCII"),
        ('a="b c', "never closed"),
        ("krustvm.owner=", "bad krustvm.owner"),
        (f"krustvm.owner=ssh-ed25519 {OWNER}", "bad krustvm.owner"),
        (f"krustvm.owner={OWNER[:-4]}", "bad krustvm.owner"),
        ("a -- krustvm.owner", "bad krustvm.owner"),
        ("krustvm.disk=vdb", "bad krustvm.disk"),
        (f"krustvm.root={'a' * 63}", "bad krustvm.root"),
        (f"krustvm.root={'g' * 64}", "bad krustvm.root"),
        ("krustvm.min_version=", "bad krustvm.min_version"),
        ("krustvm.dma_protected=no", "bad krustvm.dma_protected"),
        ("krustvm.dma-protected", "unknown setting krustvm.dma-protected"),
    ],
)
def test_mistake_in_the_command_line_is_named(laptop: Owner, line: str, message: str) -> None:
    assert message in refused(laptop, "--append", line)


def test_good_command_line_is_signed_as_it_is(laptop: Owner) -> None:
    settings = f"krustvm.owner={OWNER} krustvm.disk=/dev/vdb krustvm.min_version=1"
    settings += f" krustvm.root={'0aF9' * 16}"
    line = f'{settings}  krustvm.dma_protected a="b c" -- echo é \'"\''
    assert laptop.inspect(laptop.build("Image", "--append", line))["command_line"] == line


def test_initrd_that_is_no_archive_or_is_cut_is_refused(laptop: Owner) -> None:
    laptop.ok("key", "new", "other.key")
    for name in ("key", "other.key"):
        assert "is a private key" in refused(laptop, "--initrd", name)
    for content, message in (
        (b"", "it is empty"),
        (b"5a" * 32 + b"\n", "it is a text"),
        (linux(), "it holds a kernel"),
        (gzip.compress(tarfile.TarInfo("init").tobuf()), "it holds a tar archive"),
        (ARCHIVE + gzip.compress(b"\xc7\x71" + bytes(510)), "cpio's old formats"),
        (b"070707" + b"0" * 70 + bytes(436), "cpio's old formats"),
        (ARCHIVE[:30000], "cut short"),
        (ARCHIVE[: ARCHIVE.rindex(b"070701")], "an archive has no trailer"),
        (ARCHIVE + gzip.compress(ARCHIVE)[:-3], "cut short"),
    ):
        assert message in refused(laptop, "--initrd", laptop.write("initrd", content))


def compressed(command: str, data: bytes) -> bytes:
    apt.need("compressors", ["bzip2", "gzip", "lz4", "lzop", "xz-utils", "zstd"])
    return subprocess.run(command.split(), input=data, capture_output=True, check=True).stdout


@pytest.mark.parametrize("command", COMPRESSORS)
def test_signing_key_is_found_wherever_it_lies_in_the_initrd(laptop: Owner, command: str) -> None:
    laptop.ok("key", "new", "other.key")
    innocent = compressed(command, ARCHIVE)

    def initrds(key: str) -> Iterator[Path]:
        plain = cpio.archive({"/home/me/k": (laptop.folder / key).read_bytes()})
        packed = compressed(command, plain)
        for initrd in (
            plain,
            packed,
            ARCHIVE + packed,
            innocent + packed,
            innocent + bytes(9999) + gzip.compress(plain),
        ):
            yield laptop.write("initrd", initrd)

    for initrd in initrds("key"):
        assert 'home/me/k" is the signing key' in refused(laptop, "--initrd", initrd)
    for initrd in initrds("other.key"):
        laptop.build("Image", "--initrd", initrd)


@pytest.mark.parametrize("command", COMPRESSORS)
def test_compressed_initrd_that_is_cut_is_refused(laptop: Owner, command: str) -> None:
    whole = compressed(command, ARCHIVE)
    for length in (len(whole) // 2, len(whole) - 1):
        assert "cut short" in refused(laptop, "--initrd", laptop.write("initrd", whole[:length]))


@pytest.mark.parametrize("command", ["lzop", "lz4"])
def test_initrd_that_cannot_be_searched_is_refused(laptop: Owner, command: str) -> None:
    initrd = laptop.write("initrd", ARCHIVE + compressed(command, ARCHIVE))
    assert f"it is compressed with {command}" in refused(laptop, "--initrd", initrd)


def test_real_kernel_that_is_cut_anywhere_is_refused(laptop: Owner, kernel: Kernel) -> None:
    whole = kernel.image.read_bytes()
    size = len(whole.rstrip(b"\0"))
    for length in (64, 1 << 20, size // 2, size * 9 // 10, size - 2048, size - 1):
        for cut in (whole[:length], gzip.compress(whole[:length], 0)):
            assert "cut short" in refused(laptop, kernel=laptop.write("cut", cut))


def test_kernel_with_an_efi_stub_must_have_all_of_its_sections(laptop: Owner) -> None:
    header = struct.pack("<8sQQQ24x4sI", b"MZ", 0, 1 << 20, 0, b"ARM\x64", 64)
    sections = (struct.pack("<16xII16x", 4096, start) for start in (4096, 8192))
    whole = header + struct.pack("<6sH12xH2x", b"PE", 2, 0) + b"".join(sections)
    whole = whole.ljust(12288, b"x")
    laptop.build(laptop.write("efi", whole))
    assert "cut short" in refused(laptop, kernel=laptop.write("efi", whole[:-1]))


@pytest.mark.parametrize(
    ("image", "policy", "cure"),
    [
        ("Image", 'calls = ["share", "report"]', 'add "grant" to calls'),
        ("Image", 'max_granted = "64K"', "raise max_granted"),
        ("unpatched", 'calls = ["report"]', 'add "grant" to calls'),
        ("unpatched", 'max_granted = "4M"', 'raise max_granted to "8M"'),
        ("unpatched", 'calls = ["grant"]\ndma_pool = 0', 'add "share" to calls'),
        ("unpatched", "dma_pool = 0", "leave out dma_pool"),
    ],
)
def test_policy_that_leaves_no_working_device_must_say_so(
    laptop: Owner, image: str, policy: str, cure: str
) -> None:
    assert cure in refused(laptop, "--policy", laptop.write("policy", policy), kernel=image)
    laptop.build(image, "--policy", laptop.write("policy", "calls = []\nmax_granted = 0"))


@pytest.mark.parametrize(
    ("image", "options", "line", "debug_console"),
    [
        ("Image", (), "console=ttyAMA0", False),
        ("Image", ("--debug-console",), "console=ttyAMA0 krustvm.debug_console", True),
        ("Image", ("--debug-console", "--append=a -- b"), "a krustvm.debug_console -- b", True),
        ("Image", ("--append=krustvm.debug-console=1",), "krustvm.debug-console=1", True),
        ("Image", ("--append=krustvm.debug_console=0",), "krustvm.debug_console=0", False),
        ("Image", ("--append=-- krustvm.debug_console",), "-- krustvm.debug_console", False),
        ("unpatched", (), f"console=ttyAMA0 {SILENCE}", False),
        ("unpatched", ('--append=quiet a=" -- " -- b',), f'quiet a=" -- " {SILENCE} -- b', False),
        ("unpatched", ("--append=krustvm.debug_console",), "krustvm.debug_console", True),
    ],
)
def test_console_is_silent_unless_asked_for_and_inspect_says_which(
    laptop: Owner, image: str, options: tuple[str, ...], line: str, debug_console: bool
) -> None:
    shown = laptop.inspect(laptop.build(image, *options))
    assert (shown["command_line"], shown["debug_console"]) == (line, debug_console)


@pytest.mark.parametrize("word", ["ignore-loglevel", "sysrq_always_enabled=1"])
def test_word_that_would_undo_an_unpatched_kernels_silence_needs_a_debug_console(
    laptop: Owner, word: str
) -> None:
    assert "pass --debug-console" in refused(laptop, "--append", word, kernel="unpatched")
    laptop.build("unpatched", "--append", word, "--debug-console")


@slow
def test_added_words_keep_a_panic_off_a_console_that_would_show_it(kernel: Kernel) -> None:
    """Unsigned, the lab's kernel does not silence itself."""
    crash = "-- echo sysrq $(cat /proc/sys/kernel/sysrq); sleep 1; echo c >/proc/sysrq-trigger"

    def console(words: str) -> str:
        line = f"debug panic=-1 {words} {crash}"
        with Guest(host, cpus=1, append=line, args=["-no-reboot"], wait=False) as guest:
            guest.wait_exit()
            return guest.console()

    with boot() as host:
        loud, silent = console(""), console(SILENCE)
    assert "Call trace:" in loud and "\nsysrq 1\n" in loud
    # SysRq prints its own heading at any level, and only the guest's root can still ask for it.
    assert re.fullmatch(r"sysrq 0\n\[[ \d.]+\] sysrq: Trigger a crash\n", silent)
