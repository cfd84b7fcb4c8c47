# SPDX-License-Identifier: GPL-2.0-only
"""A host with service VMs for its disk and its card, and stock guests that are their clients."""

import json
import random
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness.rigs.assign import CARD, DISK, FILE, behind_a_port, bind, disk_behind_a_port
from tests.harness.rigs.dma import CLOSED
from tests.harness.rigs.host import PROGRAMS, eventually, sh, status
from tests.harness.rigs.hostile import compromised_host
from tools.crates import krustvm
from tools.images import busybox
from tools.lab import debian
from tools.lab.guest import Guest
from tools.lab.programs import c_program

slow = pytest.mark.slow("services", packages=["device-tree-compiler"])

_PROGRAMS = ("frames", "journal", "requests")
RANGE_MIB = 7
OWN_DISK = "/dev/$(ls /sys/devices/platform/*.service-disks/virtio*/block)"
OWN_CARD = "$(ls /sys/devices/platform/*.service-net/virtio*/net)"
SENDER = "10.0.2.100"
STREAM = random.Random(0).randbytes(4 << 20)


def mac(number):
    return f"52:54:00:00:01:{number:02x}"


def address(number):
    return f"10.0.2.{20 + number}"


def start_of(number):
    """The MiB of the disk at which the range of client `number` starts."""
    return 1 + RANGE_MIB * number


def disk_file(clients, settings=""):
    """The clients are called c0, c1 and so on."""
    text = f'name = "disks"\ndriver = "nvme"\ndevice = "{DISK.ids}"\n{settings}\n'
    for number in range(clients):
        text += f'[[client]]\nname = "c{number}"\n'
        text += f'start = "{start_of(number)}M"\nsize = "{RANGE_MIB}M"\n'
    return text


def card_file(clients, settings=""):
    text = f'name = "net"\ndriver = "igb"\ndevice = "{CARD.ids}"\n{settings}\n'
    for number in range(clients):
        text += f'[[client]]\nname = "c{number}"\nmac = "{mac(number)}"\n'
    return text


def build_service(owner, text, name, *options):
    file = owner.write("service.toml", text)
    owner.ok("service", "build", file, "--key", "key", "-o", name, *options)
    return owner.folder / name


def build_client(owner, name, services=("disks", "net"), files=(), key="key", append=""):
    """Debian's kernel. Its services have the owner's usual signer."""
    programs = {f"/bin/{name}": c_program(PROGRAMS / f"{name}.c") for name in _PROGRAMS}
    modules = debian.stock_modules("virtio_pci", "virtio_mmio", "virtio_blk", "virtio_net")
    initrd = busybox.guest_initrd(programs | modules | dict(files))
    named = ", ".join(f'{{ name = "{name}", signer = "{owner.signer}" }}' for name in services)
    options = ("--initrd", owner.write("initrd", initrd), "--name", name)
    options += ("--policy", owner.write("policy", f"services = [{named}]"))
    options += ("--append", f"console=ttyAMA0 quiet {append}".strip())
    image = f"{name}.img" if key == "key" else f"{name}-{key}.img"
    return owner.build(debian.stock_kernel(), *options, name=image, key=key)


def with_the_command():
    """Files for a client that makes reports."""
    return {"/bin/krustvm": krustvm.for_arm64()}


@contextmanager
def serving_host(kernel, images, more_devices=(), **options):
    """Has `images` in its working directory, and both devices with VFIO.

    Its `disk` is the file behind the disk. The network leads only to the emulator's TFTP server,
    and to one that sends STREAM over TCP.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "file").write_bytes(FILE)
        devices = disk_behind_a_port(folder)
        (folder / "stream").write_bytes(STREAM)
        sender = f"guestfwd=tcp:{SENDER}:7-cmd:cat {folder}/stream"
        devices += ["-netdev", f"user,id=net,restrict=on,tftp={folder},{sender}"]
        devices += [*behind_a_port(2, "igb,netdev=net,romfile="), *more_devices]
        files = {f"/lab/{image.name}": image for image in images}
        options = {"smmu": True, "secret": True, "append": CLOSED, "qemu": devices, **options}
        with compromised_host(kernel, "krustvm", files=files, **options) as host:
            for function in (DISK, CARD):
                bind(host, function, "vfio-pci")
            host.disk = folder / "own"
            yield host


def services(host):
    return {row["name"]: row for row in json.loads(sh(host, "krustvm service list --json"))}


def pid_of(host, name):
    (pid,) = (vm["pid"] for vm in status(host)["vms"] if vm["name"] == name)
    return pid


@contextmanager
def running(host, *images):
    try:
        for image in images:
            sh(host, f"krustvm service start {image}")
        yield
    finally:
        for name in services(host):
            sh(host, f"krustvm service stop {name}")


class Client(Guest):
    def __init__(self, host, number, **options):
        self.number = number
        image = options.pop("image", f"c{number}.img")
        options = {"cpus": 1, "memory": "160M", "timeout": 600, **options}
        super().__init__(host, kernel=f"/lab/{image}", initrd=None, **options)

    def connect(self):
        sh(self, f"ip addr add {address(self.number)}/24 dev {OWN_CARD}; ip link set {OWN_CARD} up")

    def start_journal(self):
        self.type(f"journal {OWN_DISK} 4 >/tmp/result 2>&1 & echo started$?\n")
        self.expect("started0")

    def end_journal(self):
        """Gives how many checked requests it has made, and the seconds of the longest."""
        self.type("touch /tmp/stop; wait $!; echo status $?; rm /tmp/stop\n")
        ending, result = self.expect(r"status (\d+)\n")[1], sh(self, "cat /tmp/result")
        assert ending == "0", result
        counts, longest = zip(
            *(map(int, line.split()) for line in result.splitlines()), strict=True
        )
        return sum(counts), max(longest) / 1e6

    def start_stream(self, receiver):
        """Sends numbers to another client over one TCP connection, until `end_stream`."""
        sh(receiver, "sleep 1d | nc -l -p 7 >/tmp/got &")
        eventually(lambda: ":7 " in sh(receiver, "netstat -ltn"), "the receiver")
        numbers = "until [ -e /tmp/enough ]; do seq $((n + 1)) $((n += 500)); sleep 1; done"
        send = f"tee /tmp/sent | nc {address(receiver.number)} 7 >/dev/null"
        sh(self, f"n=0; ({numbers}; touch /tmp/ended) | {send} &")

    def end_stream(self, receiver):
        """Gives how many bytes have arrived as they were sent, which must be all."""
        sh(self, "touch /tmp/enough; until [ -e /tmp/ended ]; do sleep 1; done")

        def has_all():
            return sh(self, "md5sum </tmp/sent") == sh(receiver, "md5sum </tmp/got")

        eventually(has_all, "the end of the stream")
        return int(sh(receiver, "wc -c </tmp/got"))
