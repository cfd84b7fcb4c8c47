# SPDX-License-Identifier: GPL-2.0-only
"""The lab as the suite's machine. The emulator counts every exception level, and no idle time."""

import os
import re
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from bench import disk, files, guest, pace, service_images, symbols
from bench.plan import FOLDER, Cost, DisturbedError, Group, Network, Setup
from bench.probe import Probe
from bench.workloads import PORTS
from tools.common import Error
from tools.lab import Host, Options
from tools.linux import kernel

# On the emulator's own network, which reaches nothing but the forwarded ports.
_HOST = "10.0.2.15"
_GUEST = "10.0.2.16"
_LOOPBACK = "127.0.0.1"
_SECONDS = 3600
_STRAY_PACKETS = 20
_BEHIND_THE_SMMU = ",iommu_platform=on,disable-legacy=on"
# With sleep=off the clock would race ahead of the clients, and timers would fill the count.
_ICOUNT = ("-icount", "shift=0,sleep=on")


def _rcore(host: Host) -> range:
    if not (area := re.search(r"Rcore area at (0x\w+), (\d+) MiB", host.log())):
        return range(0)
    start = int(area[1], 16)
    return range(start, start + (int(area[2]) << 20))


class HostShell:
    def __init__(self, host: Host) -> None:
        self._host = host

    def run(self, script: str) -> str:
        status, printed = self._host.run(f"set -e\n{script}")
        if status:
            raise Error(f"{script.strip()}\nfailed with status {status}: {printed}")
        return printed


class _Machine(HostShell):
    disk = "/dev/vda"

    def __init__(self, host: Host, probe: Probe, setup: Setup, network: Network) -> None:
        super().__init__(host)
        self._probe = probe
        self.setup = setup
        self.network = network

    def measure(self, work: Callable[[], object]) -> Cost:
        blocks = self._probe.blocks()
        self._probe.take_longest_stay()
        before = self._counts()
        work()
        spent = self._counts().less(before)
        blocks = self._probe.blocks() - blocks
        profile = symbols.by_function(blocks, kernel.build(kernel.Spec()), _rcore(self._host))
        counts = {**spent.counts, **symbols.shares_of_rcore(profile)}
        stay = self._probe.take_longest_stay()
        return Cost(counts, stay, profile if self._probe.has_profile else {})

    def answer_for_guest(self) -> None:
        self.run("echo 1 >/proc/sys/net/ipv4/conf/eth0/proxy_arp")

    def check_quiet(self) -> None:
        # A service's card is not the host's, so the host may have no eth0.
        count = "sleep 0.1; cat /sys/class/net/*/statistics/rx_packets | xargs"
        lines = self.run(f"{count}; {count}").splitlines()
        before, after = (sum(map(int, line.split())) for line in lines)
        if after - before > _STRAY_PACKETS:
            raise DisturbedError(f"{after - before} packets came in 0.1 s, with no client")

    def _counts(self) -> Cost:
        counts = self._probe.counts()
        instructions = self._host.qmp("query-replay")["icount"] - counts["waiting"]
        return Cost({"instructions": instructions, "seconds": time.monotonic(), **counts})


def _free_ports() -> dict[str, int]:
    with ExitStack() as held:
        sockets = {name: held.enter_context(socket.create_server((_LOOPBACK, 0))) for name in PORTS}
        return {name: server.getsockname()[1] for name, server in sockets.items()}


def _drive() -> list[str]:
    image = str(disk.image()).replace(",", ",,")
    return ["-drive", f"if=none,id=disk,format=raw,file={image},snapshot=on"]


def _nvme() -> list[str]:
    port = ("-device", "pcie-root-port,id=bay,chassis=1")
    return [*_drive(), *port, "-device", "nvme,drive=disk,serial=1,bus=bay"]


def _devices(group: Group, network: Network, server: str) -> list[str]:
    virtio_card = ["-device", "virtio-net-pci,netdev=net,romfile="]
    forwards = (f"hostfwd=tcp:{_LOOPBACK}:{p}-{server}:{p}" for p in network.ports.values())
    return [
        *_drive(),
        *("-device", f"virtio-blk-pci,drive=disk{_BEHIND_THE_SMMU * group.services}"),
        *("-netdev", ",".join(["user,id=net,restrict=on", *forwards])),
        *(service_images.hardware() if group.services else virtio_card),
    ]


class Lab:
    measure = "instructions"

    def __init__(self, *, profile: bool) -> None:
        self._profile = profile
        built = kernel.build(kernel.Spec())
        self._waits = symbols.waits(built)
        self.about = {"machine": "the lab, an emulated Cortex-A72", "kernel": built.release}
        self.gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 30

    @contextmanager
    def booted(self, group: Group, setup: Setup) -> Iterator[_Machine]:
        network = Network(_LOOPBACK, _GUEST, _free_ports())
        devices = _devices(group, network, _HOST if setup.bare else _GUEST) if group.disk else []
        devices += _nvme() if group.nvme else []
        contents = {**files.contents(), **(service_images.contents() if group.services else {})}
        with tempfile.TemporaryFile() as scratch:
            probe = Probe(scratch, self._waits, profile=self._profile)
            options = Options(
                mode=setup.mode,
                secret=group.lab_only,
                smmu=group.nvme or group.services,
                cpus=guest.CPUS if setup.bare else group.cpus,
                memory=f"{guest.GIB if setup.bare else group.gib}G",
                # A vCPU that polls before it sleeps is idle, and would be counted.
                append="kvm.halt_poll_ns=0" + " krustvm.close_masters" * group.services,
                qemu=[*_ICOUNT, *probe.arguments(), *devices],
                files={f"{FOLDER}/{name}": content for name, content in contents.items()},
                timeout=_SECONDS,
            )
            with Host(options) as host, pace.outside_first(host):
                if options.cpus == 1:
                    probe.watch(_rcore(host))
                machine = _Machine(host, probe, setup, network)
                machine.run(f"date -s @{time.time():.0f}")
                if setup.mode == "krustvm":
                    machine.run("krustvm status")
                if group.disk:
                    host.lengthen_backlogs()
                    machine.run(f"ip addr add {_HOST}/24 dev eth0; ip link set eth0 up")
                yield machine
