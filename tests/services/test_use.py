# SPDX-License-Identifier: GPL-2.0-only
"""Two stock guests share a disk and a card, and are kept apart."""

import base64
import hashlib
import json

import pytest

from tests.harness.rigs.assign import DISK, FILE, bind
from tests.harness.rigs.host import MIB, Log, eventually, sh
from tests.harness.rigs.services import (
    OWN_CARD,
    OWN_DISK,
    RANGE_MIB,
    SENDER,
    STREAM,
    Client,
    address,
    build_client,
    build_service,
    card_file,
    disk_file,
    mac,
    pid_of,
    running,
    services,
    slow,
    start_of,
    with_the_command,
)
from tests.harness.rigs.signed import NONCE, report
from tools.lab.guest import Guest

pytestmark = slow
EVERYONE = "ff:ff:ff:ff:ff:ff"


@pytest.fixture(scope="module")
def images(owner):
    owner.ok("key", "new", "other")
    return [
        build_service(owner, disk_file(2, "encryption = false"), "plain.img"),
        build_service(owner, disk_file(2), "disks.img"),
        build_service(owner, card_file(3), "net.img"),
        build_service(owner, disk_file(2).replace('"8M"', '"9M"'), "moved.img"),
        build_service(owner, disk_file(10), "large.img"),
        build_service(owner, disk_file(2, 'restart = "2s"'), "timed.img"),
        build_client(owner, "c0", files=with_the_command()),
        build_client(owner, "c1"),
        build_client(owner, "c0", ["disks"], key="other"),
    ]


def fill(client, letter):
    """Writes until the disk has no more room."""
    return client.run(f"tr '\\0' {letter} </dev/zero | dd of={OWN_DISK} bs=64k conv=fsync; sync")


def test_each_client_has_its_own_range_and_no_more(host):
    with running(host, "plain.img", "net.img"), Client(host, 0) as first, Client(host, 1) as second:
        for client, letter in ((first, "a"), (second, "b")):
            assert "No space left" in fill(client, letter).output
        stored = host.disk.read_bytes()
    expected = b"a" * RANGE_MIB * MIB + b"b" * RANGE_MIB * MIB
    assert stored[start_of(0) * MIB :] == expected.ljust(len(stored) - MIB, b"\0")


def test_requests_of_megabytes_pass_whole_through_both_queues(host):
    with running(host, "plain.img", "net.img"), Client(host, 0, cpus=2) as client:
        limits = "cd /sys/block/vda; ls mq; cat queue/max_segments queue/scheduler"
        assert sh(client, limits).split()[:4] == ["0", "1", "254", "[none]"]
        sh(client, "dd if=/dev/urandom of=/tmp/data bs=1M count=6")
        for cpu in (0, 1):
            half = f"bs=3M count=1 skip={cpu} seek={cpu}"
            sh(client, f"taskset {1 << cpu} dd if=/tmp/data of=/dev/vda oflag=direct {half}")
        read = "dd if=/dev/vda iflag=direct bs=2M count=3 2>/dev/null"
        sums = sh(client, f"md5sum </tmp/data; {read} | md5sum").split()[::2]
        writes = int(sh(client, "cat /sys/block/vda/stat").split()[4])
    assert sums == [hashlib.md5(host.disk.read_bytes()[MIB:][: 6 * MIB]).hexdigest()] * 2
    assert writes < 6 * MIB / (128 << 10) / 2


def test_disks_write_cache_is_turned_off(host):
    with running(host, "disks.img"):
        (disk,) = (drive for drive in host.qmp("query-block") if drive["device"] == "own")
    assert not disk["inserted"]["cache"]["writeback"]


def test_stream_from_the_wire_arrives_whole_in_fewer_packets_than_it_had_frames(host):
    with running(host, "disks.img", "net.img"), Client(host, 0) as client:
        client.connect()
        fetch = f"nc {SENDER} 7 -e sh -c 'head -c {len(STREAM)} >/tmp/got'; md5sum </tmp/got"
        assert sh(client, fetch).split()[0] == hashlib.md5(STREAM).hexdigest()
        packets = int(sh(client, f"cat /sys/class/net/{OWN_CARD}/statistics/rx_packets"))
    assert packets < len(STREAM) // 1500


def test_each_client_has_its_own_address_and_cannot_leave_it(host):
    with running(host, "disks.img", "net.img"), Client(host, 0) as first, Client(host, 1) as second:
        for client in (first, second):
            client.connect()
            assert sh(client, f"cat /sys/class/net/{OWN_CARD}/address").strip() == mac(
                client.number
            )
            fetch = "tftp -g -b 1400 -r file -l /tmp/file 10.0.2.2 2>/dev/null; md5sum </tmp/file"
            assert sh(client, fetch).split()[0] == hashlib.md5(FILE).hexdigest()
        sh(first, f"ping -c 2 -s 4000 {address(1)}")

        sh(second, f"frames {OWN_CARD} show >/tmp/seen & until [ -s /tmp/seen ]; do sleep 1; done")
        frames = [
            (mac(1), mac(0), "own"),
            (mac(1), mac(2), "as-a-client"),
            (mac(1), mac(9), "as-a-stranger"),
            (mac(2), mac(0), "for-another"),
            (EVERYONE, mac(0), "for-all"),
            (mac(1), mac(0), "end"),
        ]
        for to, source, text in frames:
            sh(first, f"frames {OWN_CARD} send {to} {source} {text}")
        eventually(lambda: "end" in sh(second, "cat /tmp/seen"), "the last frame")
        assert sh(second, "cat /tmp/seen").split() == ["listening", "own", "for-all", "end"]


def test_image_of_another_signer_gets_no_link(host):
    with running(host, "disks.img"), Client(host, 0, image="c0-other.img") as impostor:
        assert impostor.run("ls /dev/vd*").status != 0
        events = json.loads(sh(host, "krustvm log show --json"))
        assert [event["event"] for event in events[-1:]] == ["launch"]


def test_death_of_either_side_leaves_the_other_running(host):
    with running(host, "disks.img", "net.img"), Client(host, 1) as survivor:
        with Client(host, 0) as doomed:
            doomed.start_journal()
            survivor.start_journal()
            sh(doomed.host, "sleep 3")
        sh(host, f"kill -9 {pid_of(host, 'disks')}")
        eventually(lambda: "ended" in sh(host, "krustvm service list"), "the service's end")
        survivor.connect()
        sh(survivor, "ping -c 1 10.0.2.2; pidof journal")

        sh(host, "krustvm service start disks.img")
        survivor.end_journal()
        with Client(host, 0) as again:
            sh(again, f"touch /tmp/stop; journal {OWN_DISK} 1")


def test_twin_that_starts_later_does_not_get_the_link_at_a_restart(host):
    with running(host, "disks.img"), Guest(host) as in_a_lower_slot, Client(host, 1) as first:
        in_a_lower_slot.kill()
        log = Log(host)
        with Client(host, 1, wait=False):
            log.wait("waits for a link")
            sh(host, "krustvm service restart disks")
            sh(first, f"touch /tmp/stop; journal {OWN_DISK} 1")


def test_running_client_waits_for_its_own_disk_and_writes_to_no_other(host):
    with running(host, "disks.img"), Client(host, 1) as client:
        client.start_journal()
        sh(host, "krustvm service stop disks")
        own, log = host.disk.read_bytes(), Log(host)
        with host.disk.open("r+b") as disk:
            disk.write(bytes(len(own)))
        sh(host, "krustvm service start disks.img")
        log.wait("another disk or key")
        sh(host, "krustvm service stop disks")
        assert not any(host.disk.read_bytes()[4096:])
        with host.disk.open("r+b") as disk:
            disk.write(own)
        sh(host, "krustvm service start disks.img")
        client.end_journal()


def test_timer_restarts_a_service_under_load(host):
    with running(host, "timed.img"), Client(host, 1) as client:
        client.start_journal()
        before = services(host)["disks"]["restarts"]
        eventually(lambda: services(host)["disks"]["restarts"] >= before + 3, "three restarts")
        client.end_journal()


def test_service_that_cannot_serve_says_why_and_changes_nothing(host):
    def refusal(words):
        before = host.disk.read_bytes()
        status, printed = host.run(f"krustvm service start {words}")
        assert (status, host.disk.read_bytes() == before) == (2, True), printed
        return printed

    assert "c9 ends beyond the disk, which has 67108864 bytes" in refusal("large.img")
    with running(host, "disks.img"):
        assert "disks is running already" in refusal("disks.img")
    assert "the disk has the range of c1 at 8388608" in refusal("moved.img")
    assert "c0 was written with another key" in refusal("plain.img")
    assert "not an image from krustvm service build" in refusal("c0.img")
    assert f"those are {DISK.address}" in refusal("disks.img --device 02:00.0")
    with host.disk.open("r+b") as disk:
        disk.write(bytes(65536) + b"somebody's")
    assert "the disk holds other data" in refusal("disks.img")
    bind(host, DISK, "")
    assert f"the host still has {DISK.address}" in refusal("disks.img")
    bind(host, DISK, "vfio-pci")
    assert services(host) == {}
    assert "you are running no service disks" in host.run("krustvm service stop disks").output


def test_user_who_is_not_root_runs_a_service(host):
    def as_user(words):
        return host.run(f"ulimit -l unlimited; su user -c 'cd /lab; krustvm service {words}'")

    assert "Permission denied" in as_user("start disks.img").output
    sh(host, f"chown user /dev/vfio/$(basename $(readlink {DISK.folder}/iommu_group))")
    for words in ("start disks.img", "restart disks"):
        assert as_user(words) == (0, "")
    (row,) = json.loads(as_user("list --json").output)
    assert (row["state"], row["restarts"], row["clients"]) == ("running", 1, ["c0", "c1"])
    assert as_user("stop disks") == (0, "")


def test_log_says_who_has_used_a_service_and_a_report_shows_any_change_to_it(host, owner):
    def users(options):
        links = json.loads(sh(host, f"krustvm log show --json --service {options} 2>/dev/null"))
        return [link["vm"]["name"] for link in links]

    before = {name: len(users(name)) for name in ("disks", "net")}
    with running(host, "disks.img", "net.img"), Client(host, 0) as client:
        sh(host, "krustvm service restart disks")
        report(owner, client)
        events = [event["event"] for event in json.loads(sh(host, "krustvm log show --json"))]
    assert events[-4:] == ["end", "restart", "assign", "link"]
    assert users("disks --version 1")[before["disks"] :] == ["c0", "c0"]
    assert users("net")[before["net"] :] == ["c0"]
    assert users("disks --version 2") == []

    log = base64.b64decode(sh(host, "base64 /proc/krustvm_log"))
    verify = ("log", "verify", "report", "--nonce", NONCE, "--image", "c0.img", "--log", "log")
    verify += ("--platform-key", sh(host, "krustvm platform key").strip())
    verify += ("--accept-exposed-secret", "--json")
    owner.write("log", log)
    assert json.loads(owner.ok(*verify))["verified"] == len(events)
    link = 200 * (len(events) - 1)
    owner.write("log", log[:link] + log[link + 200 :])
    assert f"entry {len(events) - 1} is missing" in owner.error(*verify, status=1)
    owner.write("log", log[: link + 200].replace(b"c0\0", b"c7\0"))
    assert "has been changed" in owner.error(*verify, status=1)
