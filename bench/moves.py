# SPDX-License-Identifier: GPL-2.0-only
"""What it costs a VM to be movable, and to be moved. Both ends of a move are on one host."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from bench.guest import GIB, Guest
from bench.plan import KRUSTVM, Cost, Group, Job, Machine

_FOLDER = "/tmp/krustvm-bench-moves"
# The part of a guest's RAM that is filled before it is saved.
_FILLED = (1 / 256, 1 / 16, 3 / 8)
_WORK = """
    dd if=/dev/zero of=/tmp/fill bs=1M count={mib}
    md5sum /tmp/fill
    dd if=/dev/urandom of=/dev/null bs=4k count={mib}
    for n in $(seq {mib}); do /bin/true; done
"""


class _Monitor:
    """QEMU's QMP, on a pair of FIFOs. Nothing polls, since that would be counted too."""

    def __init__(self, machine: Machine, name: str) -> None:
        self._machine, self._path = machine, f"{_FOLDER}/{name}"
        pipes = f"{self._path}.in {self._path}.out"
        machine.run(f"mkdir -p {_FOLDER}; rm -f {pipes}; mkfifo {pipes}")
        self.arguments = ["-qmp", f"pipe:{self._path}"]

    def send(self, command: str, **arguments: object) -> None:
        request = json.dumps({"execute": command, "arguments": arguments})
        self._machine.run(f"echo '{request}' >{self._path}.in")

    def enable(self, *capabilities: str) -> None:
        self.send("qmp_capabilities")
        states = [{"capability": name, "state": True} for name in ("events", *capabilities)]
        self.send("migrate-set-capabilities", capabilities=states)

    def expect(self, word: str) -> None:
        cases = f"*{word}*) exit;; *failed*|*error*) echo $line; exit 1"
        self._machine.run(
            f"while read -r line; do case $line in {cases}; esac; done <{self._path}.out"
        )


def _vm(machine: Machine) -> dict[str, int]:
    (vm,) = json.loads(machine.run("krustvm status --json"))["vms"]
    return dict(vm)


def _ram_bytes(guest: Guest) -> int:
    ranges = re.findall(r"(?m)^(\w+)-(\w+) : System RAM", guest.run("cat /proc/iomem"))
    return sum(int(last, 16) + 1 - int(first, 16) for first, last in ranges)


def _run(kind: str, machine: Machine, size: int) -> Cost:
    def work() -> None:
        guest.boot()
        guest.run(_WORK.format(mib=(16, 200, 400)[size]))

    with Guest(machine, kind=kind) as guest:
        cost = machine.measure(work)
        lost = 100 * (1 - _ram_bytes(guest) / (GIB << 30))
    return Cost({**cost.counts, "annex": lost}, cost.longest_stay, cost.profile)


@contextmanager
def _source(
    machine: Machine, kind: str, gib: int = GIB, *, image: str | None = None
) -> Iterator[tuple[Guest, _Monitor]]:
    monitor = _Monitor(machine, "source")
    with Guest(machine, monitor.arguments, kind=kind, gib=gib, image=image) as guest:
        guest.boot()
        yield guest, monitor


def _save(gib: int, machine: Machine, size: int) -> tuple[Cost, int]:
    """Also gives how many pages the guest had."""

    def work() -> None:
        monitor.send("migrate", uri="exec:cat >/dev/null")
        monitor.expect("completed")

    # The key is then wrapped for a platform too.
    kind = f"movable --to {machine.run('krustvm platform key').strip()}"
    with _source(machine, kind, gib) as (guest, monitor):
        guest.run(f"dd if=/dev/zero of=/tmp/fill bs=1M count={gib * 1024 * _FILLED[size]:.0f}")
        monitor.enable()
        monitor.send("stop")
        monitor.expect("STOP")
        pages = _vm(machine)["pages"]
        return machine.measure(work), pages


def _whole_save(gib: int, machine: Machine, size: int) -> Cost:
    return _save(gib, machine, size)[0].per(gib)


def _part_of_save(count: str, machine: Machine, size: int) -> Cost:
    cost, pages = _save(GIB, machine, size)
    part = Cost({"instructions": cost.counts[count]}, cost.longest_stay)
    return part.per(pages)


def _downtime(kind: str, machine: Machine, _: int, *, image: str | None = None) -> Cost:
    def switch_over() -> None:
        source.send("migrate-continue", state="pre-switchover")
        target.expect("RESUME")

    uri = f"unix:{_FOLDER}/stream"
    target = _Monitor(machine, "target")
    incoming = [*target.arguments, "-incoming", uri]
    with (
        _source(machine, kind, image=image) as (guest, source),
        Guest(machine, incoming, kind=kind, image=image) as moved,
    ):
        moved.start()
        # The guest is not idle until its boot has died down.
        guest.run("sleep 10")
        target.enable()
        target.expect("return")
        source.enable("pause-before-switchover")
        source.send("migrate", uri=uri)
        source.expect("pre-switchover")
        cost = machine.measure(switch_over)
        moved.run("true")
        return cost


MOVES = Group(
    "moves",
    (KRUSTVM,),
    (
        Job("run-fixed", "boot and work", partial(_run, "protected")),
        Job("run-movable", "boot and work", partial(_run, "movable"), 1.01, against="run-fixed"),
        Job("cipher", "4 KiB", partial(_part_of_save, "cipher")),
        Job("seal", "4 KiB", partial(_part_of_save, "rcore"), 1.30, against="cipher"),
        Job("stop-ordinary", "migration", partial(_downtime, "ordinary")),
        Job(
            "stop-movable",
            "migration",
            partial(_downtime, "movable"),
            2.00,
            against="stop-ordinary",
        ),
        Job(
            "stop-signed",
            "migration",
            partial(_downtime, "movable", image="signed.img"),
            2.00,
            against="stop-ordinary",
        ),
    ),
    cpus=1,
    once=True,
    lab_only=True,
)

LARGE_MOVES = Group(
    "moves",
    (KRUSTVM,),
    (
        Job("save-1g", "GiB", partial(_whole_save, 1)),
        Job("save-10g", "GiB", partial(_whole_save, 10), 1.10, against="save-1g"),
    ),
    cpus=1,
    gib=11,
    once=True,
    lab_only=True,
)
