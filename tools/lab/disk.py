# SPDX-License-Identifier: GPL-2.0-only
"""A Debian arm64 system on a disk image, laid out as Debian's cloud images are."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tools.common import apt, bootstrap, cache, say
from tools.common.process import output
from tools.images import ext4

_PACKAGES = ("systemd-sysv", "udev", "dbus", "openssh-server")
_KERNEL = "linux-image-cloud-arm64"
_CLOUD_PACKAGES = ("cloud-init", "qemu-guest-agent", "grub-efi-arm64", "e2fsprogs")
_ROOT_START_MIB = 33
_ROOT_MIB = 1500
_EFI_MIB = 32
_MOUNTS = """
    echo 'PARTLABEL=root / ext4 defaults 0 1' >/etc/fstab
    echo 'PARTLABEL=efi /boot/efi vfat defaults 0 0' >>/etc/fstab
    echo debian >/etc/hostname
    mkdir -p /boot/efi
"""
_KEY = """
    mkdir -p -m 700 /root/.ssh
    ssh-keygen -q -t ed25519 -N '' -C lab -f /key
    mv /key.pub /root/.ssh/authorized_keys
"""
# With this menu in place, each new kernel runs update-grub.
_AS_FROM_A_CLOUD = """
    rm /etc/ssh/ssh_host_*
    passwd -d root
    mkdir -p /boot/grub
    echo 'configfile /EFI/debian/grub.cfg' >/boot/grub/grub.cfg
"""
# The signed ones, since the firmware that libvirt chooses has Secure Boot on.
_BOOT_LOADERS = {
    "BOOTAA64.EFI": ("shim-signed", "usr/lib/shim/shimaa64.efi.signed"),
    "grubaa64.efi": ("grub-efi-arm64-signed", "usr/lib/grub/arm64-efi-signed/grubaa64.efi.signed"),
}
_GRUB_MENU = """set root=(hd0,gpt1)
linux /vmlinuz root=PARTLABEL=root console=ttyAMA0 quiet
initrd /initrd.img
boot
"""
_SHELL = """
    mkdir /etc/systemd/system/serial-getty@.service.d
    printf '[Service]\\nExecStart=\\nExecStart=env "PS1=guest# " sh -i\\n' \\
        >/etc/systemd/system/serial-getty@.service.d/shell.conf
"""


@dataclass(frozen=True)
class System:
    image: Path
    key: Path  # root's, for ssh


def debian_system(suite: str = apt.SUITE) -> System:
    """It boots Debian's kernel through UEFI and GRUB, and its root file system is partition 1.

    It gets an address by DHCP, runs sshd, and has a prompt on the serial line.
    """
    return _system("debian-system", suite, ("fio", _KERNEL), bootstrap.USE_DHCP)


def cloud_system(suite: str = apt.SUITE) -> System:
    """The same, but it leaves its network and its host keys to cloud-init, and has a guest agent.

    Its kernel is that of the last point release, so that the security archive may have a newer one.
    """
    return _system(
        "cloud-system", suite, (*_CLOUD_PACKAGES, f"{_KERNEL}/{suite}"), _AS_FROM_A_CLOUD
    )


def _system(name: str, suite: str, packages: tuple[str, ...], script: str) -> System:
    def make(folder: Path) -> None:
        apt.need("the tools for a disk image", ["dosfstools", "e2fsprogs", "gdisk", "mtools"])
        say(f"Installing Debian {suite} for arm64 on a disk image")
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            root = Path(scratch) / "root"
            bootstrap.install((*_PACKAGES, *packages), root, suite)
            bootstrap.run(root, script + _MOUNTS + _KEY + _SHELL)
            shutil.move(root / "key", folder)
            _write_image(root, folder / "debian.img")
            _install_grub(suite, Path(scratch) / "EFI", folder / "debian.img")

    key = cache.digest(Path(__file__).read_bytes())
    folder = cache.made_once(f"{name}-{suite}", key, make)
    return System(folder / "debian.img", folder / "key")


def _install_grub(suite: str, efi: Path, image: Path) -> None:
    for name in ("BOOT", "debian"):
        (efi / name).mkdir(parents=True)
    for name, (package, path) in _BOOT_LOADERS.items():
        shutil.copy(bootstrap.unpacked(package, suite) / path, efi / "BOOT" / name)
    (efi / "debian/grub.cfg").write_text(_GRUB_MENU)
    output("mcopy", "-s", "-i", f"{image}@@1M", efi, "::")


def _write_image(root: Path, image: Path) -> None:
    with image.open("wb") as file:
        file.truncate((_ROOT_START_MIB + _ROOT_MIB + 1) << 20)
    efi = (f"--new=15:1M:+{_EFI_MIB}M", "--typecode=15:ef00", "--change-name=15:efi")
    system = (f"--new=1:{_ROOT_START_MIB}M:+{_ROOT_MIB}M", "--change-name=1:root")
    output("sgdisk", *efi, *system, image)
    output("mkfs.vfat", "-F", "16", "-s", "4", "--offset", "2048", image, str(_EFI_MIB << 10))
    ext4.write(root, image, _ROOT_START_MIB, _ROOT_MIB)
