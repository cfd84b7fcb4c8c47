# SPDX-License-Identifier: GPL-2.0-only
"""The published workloads, and fio. Each runs a little first, so that its code is in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from bench import clients, disk, system
from bench.plan import (
    BARE,
    BARE_KRUSTVM,
    BOUNCING,
    KRUSTVM,
    NVHE,
    PROTECTED,
    SIZES,
    STOCK,
    STOCK_BOUNCING,
    STOCK_NVHE,
    Cost,
    Group,
    Job,
)
from bench.system import System

PORTS = ("netperf", "netperf-data", "apache", "memcached", "redis")
TARGET = 1.02
_MIB = 1 << 20


def _per_unit(where: System, work: Callable[[int], object], warm_up: int, units: int) -> Cost:
    work(warm_up)
    return where.machine.measure(lambda: work(units)).per(units)


@contextmanager
def _server(where: System, name: str, command: str) -> Iterator[tuple[str, int]]:
    """Starts a server that stays in the foreground, and gives its address once it listens."""
    network = where.machine.network
    port = network.ports[name]
    start = f"setsid {command.format(port=port)} >/tmp/log 2>&1 </dev/null & echo $! >/tmp/pid"
    # Under a kernel with IPv6, a server's one socket may be listed only in tcp6.
    listening = f"grep -q ':{port:04X} 0*:0000 0A' /proc/net/tcp*"
    alive = "kill -0 $! || { cat /tmp/log; exit 1; }"
    where.run(f"{start}; until {listening}; do {alive}; sleep 0.1; done")
    yield network.target, port
    # If both ends close at once, the emulator's TCP can go on sending through every later job.
    is_open = f"grep -q ':{port:04X} [0-9A-F:]* 0[18] ' /proc/net/tcp*"
    where.run(f"while {is_open}; do sleep 0.1; done; kill -9 -$(cat /tmp/pid)")
    where.machine.check_quiet()


def _kernbench(where: System, size: int) -> Cost:
    where.run("echo 'int i;' | gcc -O2 -c -xc - -o /dev/null")
    if SIZES[size] == "full":
        goals = ["Image"]
        where.run("make -s -C /linux O=/tmp/build tinyconfig")
    else:
        goals = list(disk.OBJECTS[: (1, None)[size]])
        where.run("cp -a /prepared /tmp/build")
    cost = where.machine.measure(lambda: where.run(f"make -sj2 -C /tmp/build {' '.join(goals)}"))
    where.run("rm -r /tmp/build")
    return cost


def _hackbench(where: System, size: int) -> Cost:
    groups, loops = ((1, 2), (2, 75), (50, 50))[size]
    where.run("hackbench -g 1 -f 1 -l 1")
    cost = where.machine.measure(lambda: where.run(f"hackbench -g {groups} -l {loops}"))
    # In a group, each of 20 senders writes to each of 20 receivers.
    return cost.per(groups * loops * 400)


def _netperf(test: str, unit: int, counts: tuple[int, ...], where: System, size: int) -> Cost:
    data = where.machine.network.ports["netperf-data"]
    with _server(where.on_one_cpu(), "netperf", "netserver -4 -D -N -p {port}") as server:

        def work(units: int) -> None:
            clients.netperf(*server, data, test, units * unit)

        return _per_unit(where, work, 1, counts[size])


def _apache(where: System, size: int) -> Cost:
    command = "apache2 -DFOREGROUND -f /etc/apache.conf -c 'Listen {port}'"
    with _server(where, "apache", command) as server:
        requests = (100, 800, 100_000)[size]
        return _per_unit(where, partial(clients.apache_bench, *server), 100, requests)


def _memcached(where: System, size: int) -> Cost:
    least = clients.MEMCACHED_CONNECTIONS
    with _server(where, "memcached", "memcached -u nobody -p {port}") as server:
        requests = least * (1, 60, 10_000)[size]
        return _per_unit(where, partial(clients.memcached, *server), least, requests)


def _redis(where: System, size: int) -> Cost:
    records, operations = ((20, 50), (100, 1000), (1000, 200_000))[size]
    command = "redis-server --port {port} --protected-mode no --save ''"
    with _server(where.on_one_cpu(), "redis", f"chroot --userspec=nobody / {command}") as server:
        clients.ycsb(*server, "-load", records, records)
        cost = where.machine.measure(lambda: clients.ycsb(*server, "-t", records, operations))
        return cost.per(operations)


def _fio(pattern: str, kib: int, counts: tuple[int, ...], where: System, size: int) -> Cost:
    # In small pages, how many pieces a large buffer has is luck, and moves the count by half.
    memory = "mmaphuge" if kib > 4 else "malloc"

    def cost(requests: int) -> Cost:
        # fio is slow to start and to end, so it waits on each side of its I/O.
        fio = (
            f"fio --name=bench --filename={where.disk} --allow_mounted_write=1 --direct=1"
            f" --offset={disk.SPARE_START_MIB}m --size={disk.SPARE_MIB}m --ioengine=libaio"
            f" --iodepth={where.depth} --rw={pattern} --bs={kib}k --io_size={requests * kib}k"
            f" --iomem={memory} --exec_prerun='echo ready >said; read x <go'"
            " --exec_postrun='echo done >said; read x <go'"
        )
        start = f"(set +e; {fio} >log 2>&1; echo $? >said) </dev/null >/dev/null 2>&1 &"
        hear = 'read word <said; [ "$word" = {} ] || {{ cat log; exit 1; }}'.format
        where.on_one_cpu().run(f"cd /tmp; rm -f said go; mkfifo said go; {start} {hear('ready')}")
        spent = where.machine.measure(lambda: where.run(f"cd /tmp; echo >go; {hear('done')}"))
        where.run(f"cd /tmp; echo >go; {hear(0)}")
        return spent

    where.run("echo 4 >/proc/sys/vm/nr_hugepages")
    least = 64
    count = counts[size]
    cost(least)
    overhead = cost(least)
    spent = cost(least + count).less(overhead).per(count)
    where.run("echo 0 >/proc/sys/vm/nr_hugepages")
    return spent


_STREAM_MIB = (1, 48, 1024)
_ROUND_TRIPS = (50, 1000, 100_000)
_SMALL = (500, 4000, 200_000)
_LARGE = (100, 4000, 20_000)

_job = partial(Job[System], target=TARGET, stock_target=1.05)
_large_job = partial(Job[System], target=1.25, stock_target=1.25)

FIO = (
    _job("fio-read-4k", "request", partial(_fio, "randread", 4, _SMALL)),
    _job("fio-write-4k", "request", partial(_fio, "randwrite", 4, _SMALL)),
    _large_job("fio-read-128k", "request", partial(_fio, "read", 128, _LARGE)),
    _large_job("fio-write-128k", "request", partial(_fio, "write", 128, _LARGE)),
)

NETPERF = (
    _job("netperf-stream", "MiB", partial(_netperf, "TCP_STREAM", _MIB, _STREAM_MIB)),
    _job("netperf-maerts", "MiB", partial(_netperf, "TCP_MAERTS", _MIB, _STREAM_MIB)),
    _job("netperf-rr", "round trip", partial(_netperf, "TCP_RR", 1, _ROUND_TRIPS)),
)

_SETUPS = (BARE, BARE_KRUSTVM, NVHE, PROTECTED, KRUSTVM, STOCK_NVHE, STOCK)

WORKLOADS = Group(
    "workloads",
    (*_SETUPS, BOUNCING, STOCK_BOUNCING),
    (
        _job("kernbench", "build", _kernbench, setups=_SETUPS),
        _job("hackbench", "message", _hackbench, setups=_SETUPS),
        *NETPERF,
        _job("apache", "request", _apache),
        _job("memcached", "request", _memcached, note=f"by {clients.MEMCACHED_CLIENT}"),
        _job("redis", "operation", _redis),
        *FIO,
    ),
    system.entered,
    cpus=4,
    disk=True,
)
