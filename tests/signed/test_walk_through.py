# SPDX-License-Identifier: GPL-2.0-only
"""The very commands of docs/how-to/signed-guests.md, on an owner's machine and on a host."""

import base64
import gzip
import hashlib
import os
import random
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.harness.manual import commands, products
from tests.harness.rigs.host import eventually, sh
from tests.harness.rigs.signed import LAB_RISKS, dtb_with_secret
from tests.signed.samples import STORED, STORED_DISK
from tools.lab import Host, Options

pytestmark = pytest.mark.slow("walk-through", packages=["cpio", "openssh-client", "openssl"])

PAGE = "how-to/signed-guests.md"
WAITING, OPEN = "waiting for the owner to enrol", "is open as /dev/mapper/data"
NOTE = "a note that only the guest and its owner can read"
# Its place in a LUKS2 header.
UUID = slice(168, 204)
READ = "attest >/dev/null; guest 'until cat /data/note; do sleep 1; done'"


class Laptop:
    def __init__(self, folder):
        built = products(*commands(PAGE, "Build the parts"))
        for label in ("Image", "Initrd"):
            shutil.copy(built[label], folder)
        self.folder = folder
        # The page fixes the port, so each run takes a loopback address of its own.
        self.address = f"127.77.{random.randrange(256)}.{random.randrange(1, 255)}"
        path = f"{built['Command'].parent}:{os.environ['PATH']}"
        self._env = {"PATH": path, "HOST": self.address, "HOME": str(folder)}
        self._env["ACCEPT"] = " ".join(LAB_RISKS)

    def run(self, script):
        shell = ["sh", "-ec", "".join(commands(PAGE, "Check it")) + script]
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(shell, cwd=self.folder, env=self._env, timeout=300, **streams)

    def sh(self, script):
        done = self.run(script)
        assert done.returncode == 0, done.stderr
        return done.stdout


def hand_over_keys(host, laptop):
    sh(host, *commands(PAGE, "Give the host a secret"))
    for name in ("machine.pub", "rcore.digest"):
        (laptop.folder / name).write_text(sh(host, f"cat {name}"))


@contextmanager
def host_for(laptop, dtb):
    """Has the laptop's images, and has given it the machine's key, and the digest of its Rcore."""
    forward = f"user,id=lan,restrict=on,hostfwd=tcp:{laptop.address}:2222-:2222"
    files = {f"/lab/{image.name}": image for image in laptop.folder.glob("*.img")}
    card = ["-netdev", forward, "-device", "virtio-net-pci,netdev=lan,romfile="]
    with Host(Options(files=files, dtb=dtb, qemu=card)) as host:
        sh(host, "ip addr add 10.0.2.15/24 dev eth0; ip link set eth0 up")
        hand_over_keys(host, laptop)
        yield host


@contextmanager
def running(host, image, until):
    (command,) = commands(PAGE, "Start it")
    sh(host, f"cp {image} guest.img; rm -f keys ended; mkfifo keys; : >console")
    sh(host, f"(({command}) <>keys >console 2>&1; touch ended) &")

    def console():
        return sh(host, "cat console")

    try:
        eventually(lambda: until in console() or not host.run("test -e ended").status, until, 400)
        assert until in console()
        yield console
    finally:
        print(console()[-3000:])
        # By the id that KrustVM lists for it.
        host.run("kill $(cat /sys/kernel/krustvm/vms/*/pid); until [ -e ended ]; do sleep 1; done")


def test_guest_proves_itself_gets_a_key_and_reopens_its_disk_and_a_changed_one_cannot(
    kernel, owner, tmp_path
):
    laptop = Laptop(tmp_path)
    laptop.sh(*commands(PAGE, "Sign an image"))
    # The owner's other images, and the host's own try under the same name.
    laptop.sh("""
        krustvm key new hosts.key
        build="krustvm image build --kernel Image --initrd my-initrd --name notes"
        line="console=ttyAMA0 krustvm.owner=$(cut -d ' ' -f 2 login.pub)"
        $build --append "$line" --key signer.key --version 2 -o upgraded.img
        $build --append "$line krustvm.min_version=1" --key signer.key --version 2 -o lenient.img
        $build --append "$line x" --key hosts.key -o changed.img
        truncate -s 300M large
        echo large | cpio --quiet -o -H newc | gzip -1 >>my-initrd
        $build --append "$line" --key signer.key --debug-console -o large.img
        cp guest.img real.img
    """)
    with host_for(laptop, dtb_with_secret(owner, memory="2G")) as host:
        with running(host, "real.img", WAITING) as console:
            careful = laptop.run("ACCEPT=; attest")
            assert "wrong DMA" in careful.stderr and "wrong secret" in careful.stderr
            assert laptop.run("guest true").returncode == 255
            sh(host, "printf '\\003\\necho shell$((6 * 7))\\n' >keys")
            assert "notes" in laptop.sh(*commands(PAGE, "Give it a disk key"))
            assert "shell42" not in console()
            laptop.sh("guest 'until grep -q /data /proc/mounts; do sleep 1; done'")
            laptop.sh(f"guest 'echo {NOTE} >/data/note; sync'")
            # The keys do arrive, and a shell on the console would have run them.
            laptop.sh("guest 'head -n 2 /dev/console | sh >/dev/console'")
            eventually(lambda: "shell42" in console(), "the shell's answer")
            key = (tmp_path / "disk.key").read_text()
            assert laptop.run(*commands(PAGE, "Give it a disk key")).returncode
            assert (tmp_path / "disk.key").read_text() == key

        with running(host, "real.img", OPEN) as console:
            assert WAITING not in console()
            assert "Host key verification failed" in laptop.run("guest true").stderr
            assert laptop.sh(READ) == f"{NOTE}\n"

        with running(host, "changed.img", WAITING) as console:
            assert "does not open with this image" in console()
            assert "wrong signer" in laptop.run("attest").stderr
            assert laptop.run("guest true").returncode == 255

        with running(host, "large.img", "does not fit in RAM") as console:
            assert "Initramfs unpacking failed" in console()
            eventually(lambda: "Halting" in console() or not host.run("ls ended").status, "its end")
            assert "(initramfs)" not in console()

        with running(host, "lenient.img", OPEN) as console:
            assert WAITING not in console()
        laptop.sh("cp upgraded.img guest.img")
        with running(host, "upgraded.img", WAITING) as console:
            assert "the earlier version 1 has enrolled it" in console()
            laptop.sh(*commands(PAGE, "Move it or upgrade it"))
            assert laptop.sh(READ) == f"{NOTE}\n"
        with running(host, "real.img", WAITING) as console:
            assert "belongs to a later version" in console()
        assert sh(host, "head -c 4 data.img") == "LUKS"
        assert host.run(f"head -c 200000000 data.img | grep -c '{NOTE}'").output == "0\n"

        # cryptsetup itself would follow such a header, and write the guest's data in the clear.
        header = base64.b64decode(sh(host, "head -c 32768 data.img | base64"))
        cipher = b'"encryption":"%b","sector_size"'
        overwrite(host, forged(header, cipher % b"aes-xts-plain64", cipher % b"cipher_null-ecb"))
        with running(host, "upgraded.img", WAITING) as console:
            assert "its header has been tampered with" in console()
            assert "has no disk open" in laptop.run("attest").stderr
            laptop.sh("attest --accept-any-disk")
            laptop.sh("guest cryptsetup open -q --key-file=- /dev/vda data <disk.key")
            assert "cipher_null" in laptop.sh("guest cryptsetup status data")


def test_stored_disk_opens_and_the_owner_notices_another_vms_disk_in_its_place(
    kernel, owner, tmp_path
):
    laptop, stored = Laptop(tmp_path), gzip.decompress((STORED / "disk-1.img.gz").read_bytes())
    (sign,) = commands(PAGE, "Sign an image")
    shutil.copy(STORED / "signer.key", tmp_path / "signer.key")
    laptop.sh(sign.replace("krustvm key new signer.key", "") + "cp guest.img real.img")
    (tmp_path / "first.img").write_bytes(stored)
    shutil.copy(STORED / "secret-1.dtbo", owner.folder)

    with host_for(laptop, dtb_with_secret(owner, name="secret-1", memory="2G")) as host:
        # The second VM of this image.
        with running(host, "real.img", WAITING):
            laptop.sh(*commands(PAGE, "Give it a disk key"))
            laptop.sh("mv disk.key second.key; mv disks second.disks")
        sh(host, "mv data.img second.img; cp first.img data.img")
        shutil.copy(STORED / "disk-1.key", tmp_path / "disk.key")

        with running(host, "real.img", OPEN) as console:
            assert WAITING not in console()
            assert "and you expect no disk" in laptop.run("attest").stderr
            laptop.sh(*commands("../CHANGELOG.md", "Record a disk that is already enrolled"))
            assert (tmp_path / "disks").read_text() == f"{STORED_DISK}\n"
            assert STORED_DISK in laptop.sh("attest")
            assert NOTE in laptop.sh(f"guest head -c {len(NOTE)} /dev/mapper/data")

        # The host swaps them, and gives the second the first one's UUID.
        header = base64.b64decode(sh(host, "head -c 32768 second.img | base64"))
        sh(host, "mv second.img data.img")
        overwrite(host, forged(header, header[UUID], stored[UUID]))
        with running(host, "real.img", OPEN):
            second = (tmp_path / "second.disks").read_text().strip()
            assert f"wrong disk: the guest has {second} open" in laptop.run("attest").stderr
            assert laptop.run("guest true").returncode == 255
            laptop.sh("attest --accept-any-disk")
            assert laptop.sh("guest cryptsetup luksUUID /dev/vda").strip() == stored[UUID].decode()
            assert_enrol_takes_no_other_disk(laptop)

            # A mapping of that name that cryptsetup has opened does not inherit the identity.
            laptop.sh("guest 'until grep -q /data /proc/mounts; do sleep 1; done; umount /data'")
            laptop.sh("guest udevadm settle; guest cryptsetup close data")
            laptop.sh("guest cryptsetup open -q --key-file=- /dev/vda data <second.key")
            again = laptop.run("guest krustvm guest enrol /dev/vda data <second.key")
            assert "is open already" in again.stderr
            assert "has no disk open" in laptop.run("cp second.disks disks; attest").stderr


def assert_enrol_takes_no_other_disk(laptop):
    """In a guest that has the second disk open. Files stand for what else the host could attach."""
    laptop.sh("guest 'cat >/run/first; truncate -s 4M /run/blank' <first.img")
    digests = "guest 'sha256sum /run/first /run/blank; head -c 2097152 /dev/vda | sha256sum'"
    before = laptop.sh(digests)
    for arguments, reason in (
        (f"--expect {STORED_DISK} /dev/vda data <second.key", "it is another disk"),
        (f"--expect {STORED_DISK} /run/blank data <disk.key", "it is blank"),
        ("--existing /run/blank data <disk.key", "it is blank"),
        ("/run/first data <disk.key", "is open already"),
        ("/run/blank data <disk.key", "is open already"),
    ):
        done = laptop.run(f"guest krustvm guest enrol {arguments}")
        assert (done.returncode, done.stdout) == (2, "") and reason in done.stderr
    assert laptop.sh(digests) == before


def test_disk_follows_its_machine_into_dma_protection_and_not_back(kernel, owner, tmp_path):
    laptop = Laptop(tmp_path)
    laptop.sh(*commands(PAGE, "Sign an image"))
    laptop.sh("""
        line="console=ttyAMA0 krustvm.owner=$(cut -d ' ' -f 2 login.pub) krustvm.dma_protected"
        krustvm image build --kernel Image --initrd my-initrd --name notes --key signer.key \
            --append "$line" -o strict.img
        cp guest.img real.img
        truncate -s 32M header
    """)
    forward = f"user,id=lan,restrict=on,hostfwd=tcp:{laptop.address}:2222-:2222"
    devices = ["-netdev", forward, "-device", "e1000e,netdev=lan,romfile="]
    devices += ["-drive", f"if=none,id=nvme,format=raw,file={tmp_path}/header"]
    devices += ["-device", "nvme,drive=nvme,serial=1"]
    files = {f"/lab/{image.name}": image for image in tmp_path.glob("*.img")}
    dtb = dtb_with_secret(owner, memory="2G", smmu=True)

    @contextmanager
    def machine(append):
        """The LUKS header outlives it."""
        with Host(Options(files=files, dtb=dtb, smmu=True, qemu=devices, append=append)) as host:
            sh(host, "ip addr add 10.0.2.15/24 dev eth0; ip link set eth0 up")
            hand_over_keys(host, laptop)
            sh(host, "cp /dev/nvme0n1 data.img")
            yield host
            sh(host, "dd if=data.img of=/dev/nvme0n1 bs=1M count=32 conv=fsync")

    with machine("") as host, running(host, "real.img", WAITING):
        laptop.sh(*commands(PAGE, "Give it a disk key"))
    with machine("krustvm.close_masters") as host:
        with running(host, "real.img", OPEN) as console:
            assert WAITING not in console()
        laptop.sh("cp strict.img guest.img")
        with running(host, "strict.img", WAITING) as console:
            assert "enrolled on a machine whose DMA was not protected" in console()
            laptop.sh(*commands(PAGE, "Move it or upgrade it"))
        with running(host, "strict.img", OPEN) as console:
            assert WAITING not in console()
    with machine("") as host, running(host, "real.img", WAITING) as console:
        assert OPEN not in console()


def overwrite(host, headers):
    encoded = base64.b64encode(headers).decode()
    sh(host, f"echo {encoded} | base64 -d | dd of=data.img conv=notrunc")


def forged(headers, old, new):
    """Changes both copies of a LUKS2 header, and mends their checksums."""
    size, checksum = 16384, slice(448, 512)
    changed = b""
    for start in (0, size):
        copy = headers[start : start + size]
        assert copy.count(old) == 1
        copy = bytearray(copy.replace(old, new))
        copy[checksum] = bytes(64)
        copy[checksum] = hashlib.sha256(copy).digest().ljust(64, b"\0")
        changed += copy
    return changed
