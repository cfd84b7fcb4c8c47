# SPDX-License-Identifier: GPL-2.0-only
"""Which machines and Rcores `attest verify` passes, with a stored report and forgeries of it."""

import hashlib
import json

import cbor2
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.harness.rigs.signed import LAB_RISKS, NONCE
from tests.signed.keys import SEALING_SALT, derive, machine_seed, platform_seed, public
from tests.signed.samples import STORED, STORED_DISK
from tools.common.process import output

REPORT = (STORED / "report-3.cose").read_bytes()
HEADER, _, CLAIMS, _ = cbor2.loads(REPORT).value
CLAIMS, CERTIFICATE = cbor2.loads(CLAIMS), cbor2.loads(HEADER)["certificate"]
RCORE, NEXT = CLAIMS["rcore"], bytes([0xAB] * 32)
MACHINE = ("--machine-key", STORED / "machine-1.pub")
PLATFORM = ("--platform-key", STORED / "report-3.pub")
ANY = ("--accept-rcore", "any")


@pytest.fixture(scope="module")
def secret():
    place = ("/fragment@0/__overlay__", "krustvm,secret")
    printed = output("fdtget", "-t", "bx", STORED / "secret-1.dtbo", *place)
    return bytes(int(byte, 16) for byte in printed.split())[:32]


def command(owner, report, *options):
    expected = ("--signer", STORED / "signer.key", "--name", "notes", "--nonce", NONCE)
    return ("attest", "verify", owner.write("report", report), *expected, *LAB_RISKS, *options)


def passes(owner, report, *options):
    return json.loads(owner.ok(*command(owner, report, *options, "--json")))


def fault(owner, report, *options):
    return owner.error(*command(owner, report, *options), status=1).removeprefix("wrong ")


def signed(seed, header, claims, unprotected=()):
    protected, payload = cbor2.dumps({1: -8} | header), cbor2.dumps(claims)
    message = cbor2.dumps(["Signature1", protected, b"", payload])
    signature = Ed25519PrivateKey.from_private_bytes(seed).sign(message)
    return cbor2.dumps(cbor2.CBORTag(18, [protected, dict(unprotected), payload, signature]))


def certificate_for(seed, rcore, issuer):
    return signed(issuer, {}, {8: {1: {1: 1, 3: -8, -1: 6, -2: public(seed)}}, "rcore": rcore})


def report_by(seed, changes, certificate=CERTIFICATE, unprotected=()):
    return signed(seed, {"certificate": certificate}, CLAIMS | changes, unprotected)


def test_rcore_fails_under_a_machine_key_until_it_is_accepted(owner):
    other = ("--accept-rcore", NEXT.hex())
    for accepted in ((), other):
        reason = fault(owner, REPORT, *MACHINE, *accepted)
        assert reason.startswith("Rcore: ")
        assert reason.endswith(f"; if you trust that build, pass --accept-rcore {RCORE.hex()}")
    for accepted in (ANY, (*other, "--accept-rcore", RCORE.hex().upper())):
        assert passes(owner, REPORT, *MACHINE, *accepted)["rcore"] == RCORE.hex()


def test_rcore_is_listed_with_the_other_risks(owner):
    lines = fault(owner, REPORT, *MACHINE, "--dma-protected").splitlines()
    assert lines[0].startswith("Rcore: ") and lines[1].startswith("krustvm: wrong DMA: ")


@pytest.mark.parametrize("key", [MACHINE, PLATFORM], ids=["machine", "platform"])
def test_revoked_rcore_fails_however_it_is_accepted(owner, key):
    options = (*key, *ANY, "--accept-rcore", RCORE.hex(), "--revoke-rcore", NEXT.hex())
    passes(owner, REPORT, *options)
    reason = fault(owner, REPORT, *options, "--revoke-rcore", RCORE.hex())
    assert reason.startswith(f"Rcore: the host runs {RCORE.hex()}, which you have revoked")


def test_any_one_of_the_listed_machines_passes_and_no_other(owner):
    stranger = ("--machine-key", owner.signer)
    assert fault(owner, REPORT, *stranger, *ANY).startswith("machine: no machine key")
    found = passes(owner, REPORT, *stranger, *MACHINE, *ANY)["machine_key"]
    assert found == MACHINE[1].read_text().strip()


def test_report_of_an_earlier_format_needs_its_platform_key(owner):
    reason = fault(owner, (STORED / "report-1-masters.cose").read_bytes(), *MACHINE, *ANY)
    assert reason.startswith("machine: ") and reason.endswith("pass --platform-key")


def test_broken_rcore_cannot_speak_for_another(owner, secret):
    stolen, lie = platform_seed(secret, RCORE), {"rcore": NEXT}
    strict = (*MACHINE, "--accept-rcore", NEXT.hex(), "--revoke-rcore", RCORE.hex())
    # Its key does sign what it likes under its own name.
    assert passes(owner, report_by(stolen, {271: ["99"]}), *MACHINE, *ANY)["version"] == 99

    assert f"its certificate is for {RCORE.hex()}" in fault(owner, report_by(stolen, lie), *strict)
    genuine = certificate_for(platform_seed(secret, NEXT), NEXT, machine_seed(secret))
    borrowed = report_by(stolen, lie, genuine)
    assert fault(owner, borrowed, *strict).startswith("machine: the key that it certified did not")
    for issuer in (stolen, derive(SEALING_SALT, secret, b"machine\0")):
        forged = report_by(stolen, lie, certificate_for(stolen, NEXT, issuer))
        assert fault(owner, forged, *strict).startswith("machine: no machine key")

    # Had it kept the machine's private key, the same forgery would pass.
    forged = report_by(stolen, lie, certificate_for(stolen, NEXT, machine_seed(secret)))
    assert passes(owner, forged, *strict)["rcore"] == NEXT.hex()


def test_broken_rcore_cannot_name_another_machine(owner, secret):
    forged = report_by(platform_seed(secret, RCORE), {256: b"\x01" + bytes(32)})
    assert fault(owner, forged, *MACHINE, *ANY).startswith("machine: the report does not name")


def test_debug_status_is_the_debug_console_and_an_unknown_claim_is_no_pass(owner, secret):
    key = platform_seed(secret, RCORE)
    assert fault(owner, report_by(key, {263: 0}), *MACHINE, *ANY).startswith("console: ")
    for unknown in ({263: 1}, {265: "urn:example"}, {271: ["1.2"]}, {"format": 4}):
        words = command(owner, report_by(key, unknown), *MACHINE, *ANY)
        assert owner.error(*words).endswith("report: its format is unknown; use a newer krustvm")


def test_disks_in_the_unprotected_header_leave_the_chain_whole(owner, secret):
    challenge, disks = CLAIMS[10], f"{STORED_DISK}\n"
    data = hashlib.sha512(b"KrustVM open disks, format 1\0" + challenge + disks.encode()).digest()
    header = {"disks": disks, "challenge": challenge}
    report = report_by(platform_seed(secret, RCORE), {10: data}, unprotected=header)
    options = (*MACHINE, *ANY, "--disks", owner.write("disks", disks))
    assert passes(owner, report, *options)["disks"] == [STORED_DISK]


def test_report_with_any_byte_changed_fails_under_the_machine_key(owner):
    passes(owner, REPORT, *MACHINE, *ANY)
    for at, byte in enumerate(REPORT):
        changed = REPORT[:at] + bytes([byte ^ 1]) + REPORT[at + 1 :]
        assert owner.run(*command(owner, changed, *MACHINE, *ANY)).returncode in (1, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((*MACHINE, "--accept-rcore", "abcd"), '--accept-rcore: "abcd" is not the digest'),
        ((*MACHINE, "--revoke-rcore", "any"), '--revoke-rcore: "any" is not the digest'),
        ((*MACHINE, *PLATFORM), "cannot be used with"),
        ((), "--machine-key <KEY>|--platform-key <KEY>"),
    ],
)
def test_mistake_in_the_options_is_named(owner, options, cause):
    assert cause in owner.error(*command(owner, REPORT, *options))
