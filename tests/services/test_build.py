# SPDX-License-Identifier: GPL-2.0-only
"""`krustvm service build`, and a policy's `services`. Nothing here boots."""

import json

import pytest

from tests.harness.rigs.services import build_service, card_file, disk_file
from tests.harness.rigs.signed import SHIM

DISK, CARD = disk_file(2), card_file(2)
# An arm64 Image header, and nothing more.
BARE = bytes(16) + (4096).to_bytes(8, "little") + bytes(32) + b"ARM\x64" + bytes(4)


def build(owner, text, *options):
    file = owner.write("service.toml", text)
    return ("service", "build", file.name, "--key", "key", "-o", "service.img", *options)


def test_policy_names_the_device_the_clients_and_only_the_calls_that_are_needed(owner):
    other = owner.ok("key", "new", "other").strip()
    text = DISK.replace('name = "c1"', 'name = "c1"\nsigner = "other"')
    shown = owner.inspect(build_service(owner, f"version = 7\n{text}", "disks.img"))
    assert shown["clients"] == [f"c0@{owner.signer}", f"c1@{other}"]
    assert (shown["name"], shown["version"], shown["devices"]) == ("disks", 7, ["1b36:0010"])
    assert (shown["calls"], shown["max_granted"]) == (["grant", "sealing-key"], 8192)
    assert (shown["max_vcpus"], shown["paravisor"]) == (1, False)
    assert shown["memory_bytes"] < 32 << 20
    assert owner.inspect(build_service(owner, CARD, "net.img"))["calls"] == ["grant"]


def test_image_has_only_the_parts_that_its_file_names(owner):
    def contents(text):
        printed = json.loads(owner.ok(*build(owner, text, "--json")))
        image = (owner.folder / "service.img").read_bytes()
        assert printed["image_bytes"] == len(image)
        marks = (b"no NVMe disk", b"its card does not start", b"service disk, format 1")
        return printed["parts"], [mark in image for mark in marks]

    assert contents(DISK) == (["nvme-keys", "block-xts"], [True, False, True])
    assert contents(f"encryption = false\n{DISK}") == (["nvme", "block"], [True, False, False])
    assert contents(CARD) == (["igb", "net"], [False, True, False])


@pytest.mark.parametrize(
    ("text", "old", "new", "line", "cause"),
    [
        (DISK, '"nvme"', '"sata"', 2, "expected `nvme` or `igb`"),
        (DISK, '"disks"', '"../disks"', 1, "cannot be a service's name"),
        (DISK, '"1b36:0010"', '"0000:01:00.0"', 3, "as lspci -n shows"),
        (DISK, '"1b36:0010"', '"8086:10c9"', 3, "a network card"),
        (DISK, '"7M"', '"99999999999G"', 8, "a smaller size, such as"),
        (DISK, "\n\n", "\ncolour = 1\n", 4, "unknown field `colour`"),
        (DISK, "\n\n", '\npoll = "100"\n', 4, "with a unit"),
        (DISK, "\n\n", '\nrestart = "10ms"\n', 4, "from 1s to"),
        (DISK, '"c1"', '"c0"', 10, "there twice"),
        (DISK, '"c1"', f'"{"c" * 32}"', 10, "1 to 31 ASCII characters"),
        (DISK, '"c1"', '"c1"\nsigner = "nobody"', 11, "neither a file nor"),
        (DISK, '"c1"', '"c1"\nmac = "52:54:00:00:00:01"', 11, "only for a network card"),
        (DISK, '"1M"', '"0"', 7, "label lies there"),
        (DISK, '"8M"', '"7M"', 11, "overlaps that of c0, which ends at 8192K"),
        (DISK, '"8M"', '"8MB"', 11, "power of 1000"),
        (DISK, '"8M"', '"8388609"', 11, "whole 4 KiB pages"),
        (DISK, '"8M"', '"16777215T"', 12, "ends below"),
        (DISK, 'start = "8M"\n', "", 9, "needs the start and the size"),
        (DISK, 'start = "8M"', 'start = "8M', 11, "string"),
        (disk_file(0), "", "", 1, "no [[client]]"),
        (disk_file(16), "", "", 65, "15 clients at most"),
        (CARD, "\n\n", '\nrestart = "9s"\n', 4, "from 10s to"),
        (CARD, '"8086:10c9"', '"8086:10d3"', 3, "is for these cards"),
        (CARD, "\n\n", "\nencryption = true\n", 4, "only for a disk"),
        (CARD, ":01:01", ":01:00", 10, "c0 has that address"),
        (CARD, ":01:01", ":01", 10, "not a MAC address"),
        (CARD, "52:54:00:00:01:01", "53:54:00:00:01:01", 10, "a group's address"),
        (CARD, '"c1"', '"c1"\nsize = "1G"', 10, "only for a disk"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_wrong_file_is_refused_with_its_line_and_cause(owner, text, old, new, line, cause):
    (owner.folder / "service.img").unlink(missing_ok=True)
    error = owner.error(*build(owner, text.replace(old, new, 1)))
    assert error.startswith(f"service.toml: line {line}: ") and cause in error
    assert not (owner.folder / "service.img").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_as_an_editor_saves_it_gives_the_same_image_and_the_same_lines(owner, encoding):
    def saved(text):
        return text.replace("\n", " \r\n").encode(encoding)

    assert owner.ok(*build(owner, saved(DISK))) == owner.ok(*build(owner, DISK))
    assert "line 11: " in owner.error(*build(owner, saved(DISK.replace('"8M"', '"7M"'))))


def test_clients_image_names_its_services_at_their_documented_place(owner):
    other = owner.ok("key", "new", "provider").strip()
    services = 'services = [{ name = "disks" }, { name = "net", signer = "provider" }]'
    image = owner.build(owner.write("bare", BARE), "--policy", owner.write("policy", services))
    assert owner.inspect(image)["services"] == [f"disks@{owner.signer}", f"net@{other}"]
    first = image.read_bytes()[:SHIM]
    assert first[72] == 4
    assert first[3136:3200] == bytes.fromhex(other) + b"\1net".ljust(32, b"\0")


@pytest.mark.parametrize(
    ("policy", "name", "cause"),
    [
        ('services = ["disks"]', "web", "needs a list such as"),
        ('services = [{ name = "a b" }]', "web", "cannot be a service's name"),
        ('services = [{ name = "a" }, { name = "a" }]', "web", "there twice"),
        (f"""services = [{'{ name = "a" },' * 9}]""", "web", "8 services at most"),
        ('services = [{ name = "a" }]\nmovable = true', "web", "cannot have devices or services"),
        ('services = [{ name = "a" }]', "w" * 32, "1 to 31 ASCII characters"),
    ],
)
def test_client_that_could_not_be_linked_is_refused(owner, policy, name, cause):
    options = ("--kernel", owner.write("bare", BARE), "--policy", owner.write("policy", policy))
    assert cause in owner.error(
        "image", "build", *options, "--name", name, "--key", "key", "-o", "x"
    )


def test_kernel_with_the_guest_driver_cannot_be_a_client(owner, kernel):
    policy = owner.write("policy", 'services = [{ name = "disks" }]')
    options = ("--kernel", kernel.image, "--policy", policy, "--name", "web", "--key", "key")
    assert "through the paravisor" in owner.error("image", "build", *options, "-o", "x")
