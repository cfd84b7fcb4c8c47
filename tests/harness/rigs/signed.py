# SPDX-License-Identifier: GPL-2.0-only
"""A guest's owner, who has the command on another machine, and a host that has a secret."""

import base64
import hashlib
import json
import signal
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.harness.rigs.host import boot, dump_dtb, sh
from tools.common.process import output
from tools.crates import krustvm
from tools.images import busybox
from tools.lab.guest import Guest

NONCE = "5a" * 32
# What the lab's host admits to.
LAB_RISKS = ("--accept-exposed-secret", "--accept-open-dma")
# Where the parts of an image's first page are.
MANIFEST = 64
COMMAND_LINE = 1024
SIGNATURE = 4032
SHIM = 4096

slow = pytest.mark.slow("signed")


class Owner:
    """Works in `folder`, where `key` is the key."""

    def __init__(self, folder):
        self.folder = folder
        self.signer = self.ok("key", "new", "key").strip()

    def run(self, *words):
        command = [krustvm.for_this_machine(), *map(str, words)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def ok(self, *words):
        done = self.run(*words)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

    def error(self, *words, status=2):
        done = self.run(*words)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        return done.stderr.removeprefix("krustvm: ").strip()

    def write(self, name, content):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.folder / name

    def build(self, kernel, *options, name="guest.img", key="key"):
        if "--name" not in options:
            options = ("--name", "test", *options)
        self.ok("image", "build", "--kernel", kernel, "--key", key, "-o", name, *options)
        return self.folder / name

    def linux(self, kernel, *options, append="", files=(), **more):
        """An image of the lab's guest, with the command in it."""
        initrd = busybox.guest_initrd({"/bin/krustvm": krustvm.for_arm64(), **dict(files)})
        line = f"console=ttyAMA0 quiet {append}".strip()
        parts = ("--initrd", self.write("initrd", initrd), "--append", line)
        return self.build(kernel, *parts, *options, **more)

    def with_line(self, image: Path, line: str) -> Path:
        """Signs `image` again, with a command line that `image build` need not allow."""
        file = bytearray(image.read_bytes())
        file[COMMAND_LINE : COMMAND_LINE + 2048] = line.encode().ljust(2048, b"\0")
        (shim_size,) = struct.unpack_from("<Q", file, 96)
        measurement = hashlib.sha256(file[:SIGNATURE] + file[SHIM : SHIM + shim_size]).digest()
        key = load_pem_private_key((self.folder / "key").read_bytes(), None)
        file[SIGNATURE:SHIM] = key.sign(b"KrustVM signed image, format 1\0\0" + measurement)
        image.write_bytes(file)
        return image

    def inspect(self, image):
        return json.loads(self.ok("image", "inspect", "--json", image))


def dtb_with_secret(owner, *options, name="secret", **machine):
    """The host's device tree, as a firmware that applies the overlay would pass it."""
    overlay, plain, dtb = (owner.folder / f"{name}.{end}" for end in ("dtbo", "plain", "dtb"))
    if not overlay.exists():
        owner.ok("platform", "init", "--overlay", overlay, *options)
    output("fdtoverlay", "-i", dump_dtb(plain, **{"memory": "1G", **machine}), "-o", dtb, overlay)
    return dtb


def secret_of(owner):
    printed = output("fdtget", "-t", "bx", dtb_with_secret(owner), "/chosen", "krustvm,secret")
    return bytes(int(byte, 16) for byte in printed.split())[:32]


@contextmanager
def signing_host(owner, images, *, machine=(), files=(), **options):
    """Has each of `images` in its working directory."""
    machine = dict(machine)
    files = {f"/lab/{image.name}": image for image in images} | dict(files)
    with boot(dtb=dtb_with_secret(owner, **machine), files=files, **machine, **options) as host:
        yield host


def signed_guest(host, image="guest.img", **options):
    return Guest(host, **{"kernel": f"/lab/{image}", "initrd": None, **options})


def refusal(host, image="guest.img", **options):
    """What the host's kernel says when it ends QEMU with nothing on its console."""
    with signed_guest(host, image, wait=False, **options) as guest:
        return told(guest)


def told(guest):
    assert (guest.wait_exit(), guest.console()) == (128 + signal.SIGABRT, "")
    return guest.stderr().splitlines()[0].removeprefix("krustvm: ")


def report(owner, guest, *options, name="report"):
    encoded = sh(guest, f"krustvm guest report --nonce {NONCE} {' '.join(options)} >r; base64 r")
    return owner.write(name, base64.b64decode(encoded))
