# SPDX-License-Identifier: GPL-2.0-only
"""Reads the arguments of ./lab."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from tools.common import Error
from tools.lab.debian import QEMU_SUITES, stock_kernel, stock_modules
from tools.lab.options import BOARDS, MODES, WORKING_DIRECTORY, Options
from tools.linux.kernel import Spec
from tools.linux.source import VERSIONS

_USAGE = "./lab run [OPTION]... -- COMMAND...\n       ./lab shell [OPTION]..."


@dataclass(frozen=True)
class Request:
    options: Options
    command: list[str]  # empty for a shell


def parse(arguments: list[str]) -> Request:
    """Exits with a message if they are wrong."""
    parser = _parser()
    words, command = _split(arguments)
    given = parser.parse_args(words)
    if bool(command) != (given.action == "run"):
        parser.error("shell takes no command" if command else "run needs a command after --")
    try:
        return Request(_options(given), command)
    except Error as error:
        parser.error(str(error))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lab",
        usage=_USAGE,
        description="Boots an emulated arm64 host and runs a command or a shell there, as root.",
        epilog="The exit status is the command's, 124 on a time-out, or 125 if the host failed.",
        allow_abbrev=False,
    )
    spec = Spec(llvm=False)
    add = parser.add_argument
    add("action", choices=("run", "shell"), help=argparse.SUPPRESS)
    add("--board", choices=BOARDS, default=Options.board, help="default: %(default)s")
    add("--cpu", metavar="MODEL", default=Options.cpu, help="default: %(default)s")
    add("--cpus", metavar="N", type=int, help="default: 2")
    add("--memory", metavar="SIZE", default=Options.memory, help="default: %(default)s")
    add("--linux", choices=VERSIONS, default=spec.version, help="default: %(default)s")
    add("--linux-src", metavar="DIR", type=Path, default=spec.src, help="build from this tree")
    add("--config", metavar="FILE", type=Path, help="build with this config")
    add("--image", metavar="FILE", type=Path, help="boot this kernel instead of building one")
    add("--mode", choices=MODES, help="the host's kvm-arm.mode")
    add("--smmu", action="store_true", help="put PCI behind an SMMUv3")
    add("--uefi", action="store_true", help="boot through UEFI, with ACPI")
    add("--secret", action="store_true", help="give the host a platform secret, for attestation")
    add("--stock", action="store_true", help="give the host Debian's kernel, as /guest/stock")
    add("--inner-qemu", choices=QEMU_SUITES, default=Options.inner_qemu, help="the host's own QEMU")
    add("--icount", action="store_true", help="make a nanosecond one instruction")
    add("--append", metavar="TEXT", action="append", default=[], help="for the host's kernel")
    add("--qemu", metavar="ARG", action="append", default=[], help="for the outer emulator")
    add("--timeout", metavar="SECONDS", type=float, help="default for run: 600")
    add("--add", metavar="FILE", type=Path, action="append", default=[], help="copy to the host")
    add("--gdb", action="store_true", help="wait for gdb, and print how to start it")
    add("--log", metavar="FILE", type=Path, help="write the host's kernel log here")
    return parser


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Parts options from the command, and lets a value start with a dash: --qemu -device."""
    options = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            break
        value = next(rest, None) if word in ("--qemu", "--append") else None
        options.append(word if value is None else f"{word}={value}")
    return options, list(rest)


def _options(given: argparse.Namespace) -> Options:
    files = {f"{WORKING_DIRECTORY}/{file.name}": file for file in given.add}
    if len(files) != len(set(given.add)):
        raise Error("two of the files given with --add have the same name")
    guest_files = {}
    if given.stock:
        files["/guest/stock"] = stock_kernel()
        guest_files = stock_modules("virtio_pci", "virtio_mmio", "virtio_blk", "virtio_net")
    config = given.config or (Spec.host() if given.uefi else Spec()).config
    unattended = given.action == "run" and not given.gdb
    return Options(
        board=given.board,
        cpu=given.cpu,
        cpus=given.cpus,
        memory=given.memory,
        linux=Spec(given.linux, given.linux_src, config),
        image=given.image,
        mode=given.mode,
        smmu=given.smmu,
        uefi=given.uefi,
        secret=given.secret,
        inner_qemu=given.inner_qemu,
        icount=given.icount,
        append=" ".join(given.append),
        qemu=given.qemu,
        timeout=Options.timeout if given.timeout is None and unattended else given.timeout,
        files=files,
        guest_files=guest_files,
        gdb=given.gdb,
        log=given.log,
    )
