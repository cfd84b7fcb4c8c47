# SPDX-License-Identifier: GPL-2.0-only
"""The system in which workloads run: the disk's programs, in a guest or in the bare host."""

import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from bench.guest import CPUS, Guest
from bench.plan import Machine, Shell

_ROOT = "/tmp/krustvm-bench-root"
_TAP = "benchtap"
# The jobs use less memory than this. Which of them would pay for its first touch is luck.
_USED_MIB = 256
NETWORK_DEVICE = (
    *("-netdev", f"tap,id=net,ifname={_TAP},script=no,downscript=no,vhost=on"),
    *("-device", "virtio-net-pci,netdev=net"),
)


@dataclass(frozen=True)
class System:
    machine: Machine
    shell: Shell
    disk: str
    depth: int = 16  # of the requests that fio has in flight
    cpus: int = CPUS

    def on_one_cpu(self) -> "System":
        """For a program of one thread, which would otherwise get either CPU by luck."""
        return replace(self, cpus=1)

    def run(self, script: str) -> str:
        cpus = f"taskset -c 0-{self.cpus - 1}"
        return self.shell.run(f"{cpus} chroot {_ROOT} /bin/sh -ec {shlex.quote(script)}")

    def prepare(self) -> None:
        # Nothing is undone: a boot serves one system. The default backlog would drop SYNs.
        self.shell.run(f"""
            echo 4096 >/proc/sys/net/ipv4/tcp_max_syn_backlog
            mkdir -p {_ROOT}
            mount -t ext4 -o ro {self.disk} {_ROOT}
            for folder in dev proc sys; do mount -o bind /$folder {_ROOT}/$folder; done
            mount -t tmpfs tmpfs {_ROOT}/tmp
            mkdir -p /dev/shm
            mount -t tmpfs tmpfs {_ROOT}/dev/shm
            dd if=/dev/zero of={_ROOT}/tmp/fill bs=1M count={_USED_MIB}
            rm {_ROOT}/tmp/fill
        """)


def disk_device(file: str, slot: int) -> list[str]:
    return [
        *("-drive", f"if=none,id=disk{slot},format=raw,file={file},cache=none,aio=native"),
        *("-device", f"virtio-blk-pci,drive=disk{slot},addr={slot:x}"),
    ]


def give_to_vfio(host: Shell, function: str) -> None:
    host.run(f"""
        cd /sys/bus/pci/devices/{function}
        echo vfio-pci >driver_override
        [ ! -e driver ] || echo {function} >driver/unbind
        echo {function} >/sys/bus/pci/drivers_probe
    """)


def route_to_guest(machine: Machine) -> None:
    """The host forwards between its network and the guest, and answers ARP for each side."""
    address = machine.network.guest
    # The lab's network stack does not get over every lost packet, so the tap must drop none.
    machine.run(f"""
        echo 20000 >/sys/class/net/{_TAP}/tx_queue_len
        ip link set {_TAP} up
        ip route add {address} dev {_TAP}
        echo 1 >/proc/sys/net/ipv4/ip_forward
        echo 1 >/proc/sys/net/ipv4/conf/{_TAP}/proxy_arp
        for delay in /proc/sys/net/ipv4/neigh/*/proxy_delay; do echo 0 >"$delay"; done
    """)
    machine.answer_for_guest()


def place_threads(machine: Machine) -> None:
    """Gives each vCPU a CPU of its own, and the back ends another. Who shares one would be luck."""
    machine.run("""
        last=$(($(nproc) - 1))
        for task in /proc/[0-9]*/task/*; do
            read -r name 2>/dev/null <"$task/comm" || continue
            case $name in
            'CPU 0/KVM') cpu=$last ;;
            'CPU 1/KVM') cpu=$((last - 1)) ;;
            qemu-system-* | vhost-*) cpu=1 ;;
            *) continue ;;
            esac
            taskset -pc "$cpu" "${task##*/}"
        done
    """)


def connect(guest: Guest, machine: Machine) -> None:
    # make goes by the time, and a guest starts in 1970.
    guest.run(f"""
        date -s @{time.time():.0f}
        ip link set lo up
        ip addr add {machine.network.guest}/32 dev eth0
        ip link set eth0 up
        ip route add default dev eth0
    """)


@contextmanager
def entered(machine: Machine) -> Iterator[System]:
    if machine.setup.bare:
        system = System(machine, machine, machine.disk)
        system.prepare()
        yield system
        return
    with Guest(machine, [*disk_device(machine.disk, 1), *NETWORK_DEVICE]) as guest:
        guest.boot()
        route_to_guest(machine)
        connect(guest, machine)
        place_threads(machine)
        system = System(machine, guest, "/dev/vda")
        system.prepare()
        yield system
