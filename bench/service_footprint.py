# SPDX-License-Identifier: GPL-2.0-only
"""How small a service VM is, and how soon it is ready: `tools/python -m bench.service_footprint`.

Instructions are the guest's own, from its first to the one at which it has its device.
"""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from bench import pace, service_images
from bench.lab import HostShell
from bench.probe import Probe
from bench.system import give_to_vfio
from tools.common import CROSS_COMPILE
from tools.common.process import output
from tools.crates import service
from tools.lab import Host, Options
from tools.linux import kernel

# A service runs there, and so does Linux until its MMU is on.
_LOW_RAM = range(0x4000_0000, 0x4400_0000)
_SMALLEST_LINUX = range(2**64 - 2**39, 2**64 - 2**37)
_RESTARTS = 10
_SERVICES_KERNEL = 0x4020_0000
_QEMU = "qemu-system-aarch64 -M virt,gic-version=3 -accel kvm -cpu host -nodefaults -display none"
# It waits for the disk, finds no file system there, and ends.
_LINUX = (
    f"krustvm run --ordinary -- {_QEMU} -m 32M -no-reboot -kernel linux"
    f" -device vfio-pci,host={service_images.DISK} -append 'root=/dev/nvme0n1 rootwait panic=-1'"
)
_CLIENT = f"{_QEMU} -m 256M -kernel client.img -serial file:console >/dev/null 2>&1 & sleep 6"


def _instructions(
    probe: Probe, first_block: int, work: Callable[[], object], places: Sequence[range]
) -> int:
    before = probe.blocks(first_block)
    work()
    blocks: Counter[int] = probe.blocks(first_block) - before
    return sum(count for at, count in blocks.items() if any(at in place for place in places))


def _fork() -> list[range]:
    """The function, and the two that it calls."""
    symbols = output(CROSS_COMPILE + "nm", "-SC", service.kernel_with_symbols())
    found = re.findall(r"(?m)^(\w+) (\w+) \w (?:.*Space>::fork|memset|memcpy)$", symbols)
    starts = ((_SERVICES_KERNEL + int(start, 16), int(size, 16)) for start, size in found)
    return [range(start, start + size) for start, size in starts]


def _pause(host: Host) -> str:
    """All that the machine does for `krustvm service restart`, with a client linked."""
    before = host.qmp("query-replay")["icount"]
    script = "cut -d ' ' -f 1 /proc/uptime"
    restarts = "krustvm service restart disks; " * _RESTARTS
    printed = HostShell(host).run(f"{script}; {restarts}{script}")
    instructions = (host.qmp("query-replay")["icount"] - before) / _RESTARTS
    start, end = map(float, printed.split())
    return f"{(end - start) / _RESTARTS * 1000:.0f} ms, and {instructions:,.0f} instructions"


def _measure(host: Host, probe: Probe) -> dict[str, int]:
    shell = HostShell(host)
    # What the host first ran with its MMU off, such as memset, keeps its address in low RAM.
    first_block = probe.count_blocks()

    def count(script: str, places: Sequence[range] = (_LOW_RAM,)) -> int:
        return _instructions(probe, first_block, partial(shell.run, script), places)

    for function in (service_images.DISK, service_images.CARD):
        give_to_vfio(shell, function)
    counts = {"linux": count(_LINUX, (_LOW_RAM, _SMALLEST_LINUX))}
    counts["encrypted.img"] = count("krustvm service start encrypted.img")
    shell.run("krustvm service stop disks")
    for image in ("net.img", "plain.img"):
        counts[image] = count(f"krustvm service start {image}")
    counts["fork"] = count(_CLIENT, _fork())
    return counts


def main() -> None:
    smallest = kernel.Spec(config=Path(__file__).with_name("smallest.config"), parts=())
    images = {"linux": kernel.build(smallest).image, **service_images.contents()}
    with tempfile.TemporaryFile() as scratch:
        probe = Probe(scratch, [], profile=True)
        network = ("-netdev", "user,id=net,restrict=on")
        options = Options(
            cpus=1,
            icount=True,
            smmu=True,
            secret=True,
            append="krustvm.close_masters kvm.halt_poll_ns=0",
            qemu=[*probe.arguments(), *network, *service_images.hardware()],
            files={f"/lab/{name}": file for name, file in images.items()},
        )
        with Host(options) as host, pace.outside_first(host):
            counts, pause = _measure(host, probe), _pause(host)
    linux_bytes = images["linux"].stat().st_size
    for name in ("linux", "net.img", "plain.img", "encrypted.img"):
        size = images[name].stat().st_size
        print(
            f"{name:<14}{size:>10,} bytes ({size / linux_bytes:.3f})"
            f"{counts[name]:>14,} instructions ({counts[name] / counts['linux']:.3f})"
        )
    print(f"A sandbox's fork takes {counts['fork']:,} instructions.")
    print(f"A restart takes {pause}.")


if __name__ == "__main__":
    main()
