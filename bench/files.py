# SPDX-License-Identifier: GPL-2.0-only
"""What the suite puts in a machine's FOLDER."""

from pathlib import Path

from bench import guest
from tools.common import cache
from tools.common.process import output
from tools.crates import krustvm
from tools.lab import debian, programs
from tools.linux import kernel

_POLICY = "movable = true"


def _signed(image: Path, initrd: bytes) -> Path:
    command = krustvm.for_this_machine()

    def make(folder: Path) -> None:
        output(command, "key", "new", folder / "key")
        (folder / "initrd").write_bytes(initrd)
        parts = [f"--kernel={image}", f"--initrd={folder}/initrd", f"--append={guest.LINE}"]
        (folder / "policy").write_text(_POLICY)
        parts += ["--name=bench", f"--key={folder}/key", f"--policy={folder}/policy"]
        output(command, "image", "build", *parts, "-o", folder / "image")

    key = cache.digest(command.read_bytes(), image.read_bytes(), initrd, guest.LINE, _POLICY)
    return cache.made_once("programs/bench-signed", key, make) / "image"


def contents() -> dict[str, Path | bytes]:
    image = kernel.build(kernel.Spec()).image
    initrd = guest.initrd()
    return {
        "exits": programs.c_program(Path(__file__).with_name("exits.c")),
        "Image": image,
        "initrd": initrd,
        "signed.img": _signed(image, initrd),
        "stock-Image": debian.stock_kernel(),
        "stock-initrd": guest.initrd(stock=True),
        "stock-full-initrd": guest.initrd(stock=True, more_drivers=True),
    }
