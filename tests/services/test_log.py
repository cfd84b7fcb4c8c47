# SPDX-License-Identifier: GPL-2.0-only
"""`krustvm log`, on a log and a report of a host in the lab. Never rewrite the samples."""

import json
from pathlib import Path

import pytest

from tests.harness.rigs.signed import NONCE

STORED = Path(__file__).with_name("stored")
LOG = (STORED / "log-1.bin").read_bytes()
ENTRY = 200
ENTRIES = [LOG[at : at + ENTRY] for at in range(0, len(LOG), ENTRY)]
# So many had been made when the report was.
SIGNED = 14
VERIFY = ("log", "verify", STORED / "report.cose", "--log", "log", "--nonce", NONCE)
VERIFY += ("--platform-key", STORED / "platform.pub", "--signer", STORED / "signer.pub")
VERIFY += ("--name", "c0", "--accept-exposed-secret")


def shown(owner, *options):
    return json.loads(owner.ok("log", "show", "--log", STORED / "log-1.bin", "--json", *options))


def test_show_says_which_vms_have_used_which_version_of_a_service(owner):
    def users(*options):
        return [link["vm"]["name"] for link in shown(owner, "--service", *options)]

    assert users("disks") == ["c0", "c0", "c0", "c1"]
    assert users("disks", "--version", "1") == ["c0", "c0"]
    assert users("disks", "--version", "2") == ["c0", "c1"]
    misspelt = owner.run("log", "show", "--log", STORED / "log-1.bin", "--service", "disk")
    assert (misspelt.stdout, "no VM with the name" in misspelt.stderr) == ("", True)


def test_show_tells_a_restart_from_a_new_version(owner):
    events = [event["event"] for event in shown(owner) if event["vm"]["name"] == "disks"]
    assert " ".join(events) == "launch assign end restart assign end launch assign"


@pytest.mark.parametrize("log", [LOG, b"".join(ENTRIES[:8] + ENTRIES[5:])], ids=["one", "joined"])
def test_whole_log_passes_and_later_entries_are_counted(owner, log):
    owner.write("log", log)
    printed = json.loads(owner.ok(*VERIFY, "--json"))
    assert (printed["verified"], printed["later"]) == (SIGNED, len(ENTRIES) - SIGNED)


@pytest.mark.parametrize("number", range(SIGNED))
def test_any_entry_that_is_changed_dropped_or_added_is_found(owner, number):
    def faults(*in_its_place):
        owner.write(
            "log", b"".join([*ENTRIES[:number], *in_its_place, *ENTRIES[number + 1 : SIGNED]])
        )
        return owner.error(*VERIFY, status=1)

    entry = ENTRIES[number]
    assert f"entry {number} is missing" in faults()
    changed = entry[:52] + b"\x09" + entry[53:]
    assert f"entry {number} is out of its place" in faults(entry, changed)
    assert f"entry {number} or" in faults(changed)


def test_cut_file_and_a_report_of_another_nonce_are_refused(owner):
    owner.write("log", LOG[:-1])
    assert "cut short" in owner.error(*VERIFY)
    owner.write("log", LOG)
    other = [word.replace("5a", "5b") if word == NONCE else word for word in VERIFY]
    assert owner.error(*other, status=1).startswith("wrong nonce")


def test_name_in_a_forged_log_stays_text(owner):
    owner.write("log", ENTRIES[0][:136] + b"\x1b[2J\n".ljust(64, b"\0"))
    assert "\\x1b[2J\\n version" in owner.ok("log", "show", "--log", "log")


def test_stored_image_of_format_4_opens(owner):
    printed = owner.inspect(STORED / "service-4.img")
    signer = (STORED / "signer.pub").read_text().strip()
    assert (printed["clients"], printed["devices"]) == (
        [f"c0@{signer}", f"c1@{signer}"],
        ["1b36:0010"],
    )
