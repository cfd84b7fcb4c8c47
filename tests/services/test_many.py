# SPDX-License-Identifier: GPL-2.0-only
"""Eight clients at once, and a thousand restarts."""

from contextlib import ExitStack

import pytest

from tests.harness.rigs.host import sh
from tests.harness.rigs.services import (
    Client,
    address,
    build_client,
    build_service,
    card_file,
    disk_file,
    running,
    services,
    serving_host,
    slow,
)

CLIENTS = 8
RESTARTS = 1000


def images_for(owner, clients):
    return [
        build_service(owner, disk_file(clients), "disks.img"),
        build_service(owner, card_file(clients), "net.img"),
        *(build_client(owner, f"c{number}") for number in range(clients)),
    ]


@slow
def test_eight_clients_use_one_disk_and_one_card_at_once(kernel, owner):
    with ExitStack() as stack:
        host = stack.enter_context(serving_host(kernel, images_for(owner, CLIENTS), memory="2600M"))
        stack.enter_context(running(host, "disks.img", "net.img"))
        clients = [stack.enter_context(Client(host, number)) for number in range(CLIENTS)]
        for client in clients:
            client.connect()
        for client in clients:
            client.start_journal()
        sh(host, "krustvm service restart disks; krustvm service restart net")
        for client in clients:
            others = f"10.0.2.2 {address((client.number + 1) % CLIENTS)}"
            sh(client, f"for other in {others}; do ping -c 1 -W 100 $other; done")
        assert all(client.end_journal()[0] > 4 * 64 for client in clients)


@pytest.mark.slow("restarts", packages=["device-tree-compiler"])
def test_clients_see_only_delays_over_a_thousand_restarts(kernel, owner):
    with ExitStack() as stack:
        host = stack.enter_context(serving_host(kernel, images_for(owner, 2)))
        stack.enter_context(running(host, "disks.img", "net.img"))
        clients = [stack.enter_context(Client(host, number)) for number in range(2)]
        for client in clients:
            client.connect()
        clients[0].start_stream(clients[1])
        for client in clients:
            client.start_journal()
        both = "krustvm service restart disks & krustvm service restart net; wait $!"
        for _ in range(RESTARTS // 50):
            sh(host, f"set -e; for n in $(seq 50); do {both}; usleep $((n * 2000)); done")
        results = [client.end_journal() for client in clients]
        streamed = clients[0].end_stream(clients[1])
        assert [row["restarts"] for row in services(host).values()] == [RESTARTS] * 2
        print(f"figure: each client's requests, and the seconds of its longest: {results}")
        print(f"figure: {streamed} bytes over one connection")
        assert all(requests > RESTARTS for requests, _ in results) and streamed > RESTARTS
        assert "WARNING:" not in host.log()
