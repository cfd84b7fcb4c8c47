# SPDX-License-Identifier: GPL-2.0-only
"""The Debian packages of a KrustVM host."""

from dataclasses import dataclass
from pathlib import Path

from linux import kernel, package
from tools.deb import command


@dataclass(frozen=True)
class Packages:
    kernel: Path
    command: Path


def build(spec: kernel.Spec) -> Packages:
    return Packages(package.build(kernel.build(spec)).deb, command.package())
