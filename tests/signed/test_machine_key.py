# SPDX-License-Identifier: GPL-2.0-only
"""The machine key of a real host, and what is left of it in RAM."""

import ctypes
import ctypes.util
import hashlib
import hmac
import json
import re
import struct

import cbor2
import cwt
import pytest

from tests.harness.rigs.host import sh, status
from tests.harness.rigs.signed import (
    LAB_RISKS,
    NONCE,
    report,
    secret_of,
    signed_guest,
    signing_host,
)
from tests.signed.keys import MACHINE_SALT, SEALING_SALT, machine_seed, platform_seed, public
from tools.common import CHECKOUT

# The order of Ed25519's group.
ORDER = 2**252 + 27742317777372353535851937790883648493
# The instructions with which start.S wipes the boot's stack.
STORE_ZEROS, CLEAN_LINE, NOP = 0xA9007C3F, 0xD50B7E21, 0xD503201F


@pytest.fixture(scope="module")
def image(owner, kernel):
    return owner.linux(kernel.image, "--name", "db", "--version", "70")


@pytest.fixture(scope="module")
def host(owner, image):
    with signing_host(owner, [image]) as host:
        yield host


@pytest.fixture(scope="module")
def token(owner, host):
    with signed_guest(host, cpus=1) as guest:
        return report(owner, guest)


def documented_verifier():
    page = (CHECKOUT / "docs/reference/formats.md").read_text()
    (code,) = re.findall(r"(?s)```python\n(.*?)```", page)
    names = {"cbor2": cbor2, "cwt": cwt, "hashlib": hashlib}
    exec(code, names)
    return names["verified"]


def test_host_shows_the_keys_that_the_documented_derivations_give(owner, host):
    secret, shown = secret_of(owner), status(host)
    rcore = bytes.fromhex(shown["rcore_digest"])
    assert shown["machine_key"] == public(machine_seed(secret)).hex()
    assert shown["platform_key"] == public(platform_seed(secret, rcore)).hex()
    printed = sh(host, "krustvm platform machine-key; cat /sys/kernel/krustvm/machine_key")
    assert printed.split() == [shown["machine_key"]] * 2


def test_command_verifies_a_report_from_the_machine_key(owner, host, image, token):
    shown = status(host)
    command = ("attest", "verify", token, "--machine-key", shown["machine_key"], "--image", image)
    command += ("--nonce", NONCE, *LAB_RISKS, "--accept-rcore", shown["rcore_digest"], "--json")
    claims = json.loads(owner.ok(*command))
    assert (claims["machine_key"], claims["version"]) == (shown["machine_key"], 70)


def test_stock_library_verifies_the_whole_chain_as_cwts(owner, host, token):
    verified, shown, whole = documented_verifier(), status(host), token.read_bytes()
    machine, rcore = bytes.fromhex(shown["machine_key"]), bytes.fromhex(shown["rcore_digest"])
    certificate, claims = verified(whole, machine)
    assert certificate["rcore"] == claims["rcore"] == rcore
    assert claims[10] == bytes.fromhex(NONCE) + bytes(32)
    assert claims[256] == b"\x01" + hashlib.sha256(machine).digest()
    assert (claims[263], claims[270], claims[271]) == (2, "db", ["70"])
    assert f"`{claims[265]}`" in (CHECKOUT / "docs/reference/formats.md").read_text()

    for changed in (whole.replace(claims["signer"], bytes(32)), whole.replace(rcore, bytes(32), 1)):
        with pytest.raises(cwt.VerifyError):
            verified(changed, machine)
    with pytest.raises(ValueError, match="key is not found"):
        verified(whole, bytes.fromhex(owner.signer))


def sha256_state(block):
    """The hash's eight words after one block, which hashlib does not show."""
    libcrypto = ctypes.CDLL(ctypes.util.find_library("crypto"))
    context = ctypes.create_string_buffer(256)
    libcrypto.SHA256_Init(context)
    libcrypto.SHA256_Update(context, block, ctypes.c_size_t(len(block)))
    return context.raw[:32]


def forms_of_root(salt, secret):
    root = hmac.digest(salt, secret, "sha256")
    inner, outer = (bytes(byte ^ pad for byte in root.ljust(64, b"\0")) for pad in (0x36, 0x5C))
    return {
        "root": root,
        "inner pad": inner[:32],
        "outer pad": outer[:32],
        "inner state": sha256_state(inner),
        "outer state": sha256_state(outer),
    }


def forms_of_key(seed, signed):
    """The nonce of a signature gives the key away too. `signed` is the COSE_Sign1 with it."""
    expanded = hashlib.sha512(seed).digest()
    scalar = int.from_bytes(expanded[:32], "little") & (2**254 - 8) | 2**254
    header, _, payload, _ = signed.value
    message = cbor2.dumps(["Signature1", header, b"", payload])
    nonce = int.from_bytes(hashlib.sha512(expanded[32:] + message).digest(), "little")
    return {
        "seed": seed,
        "scalar": expanded[:32],
        "reduced scalar": (scalar % ORDER).to_bytes(32, "little"),
        "prefix": expanded[32:],
        "nonce": (nonce % ORDER).to_bytes(32, "little"),
    }


def found_in_ram(host, forms):
    """The names of those of which RAM has either end, less the byte that clamping changes."""
    found = set()
    for _, piece in host.ram():
        for name, form in forms.items():
            if piece.find(form[1:13]) >= 0 or piece.find(form[-13:-1]) >= 0:
                found.add(name)
    return found


@pytest.fixture(scope="module")
def forbidden(owner, token):
    """Each of these gives the machine's private key."""
    secret = secret_of(owner)
    header = cbor2.loads(cbor2.loads(token.read_bytes()).value[0])
    key = forms_of_key(machine_seed(secret), cbor2.loads(header["certificate"]))
    return forms_of_root(MACHINE_SALT, secret) | key


def test_nothing_in_ram_gives_the_machines_private_key(owner, image, forbidden):
    secret = secret_of(owner)
    # A host that has run no guest, since that would overwrite Rcore's stack.
    with signing_host(owner, [image]) as host:
        # The same search finds what Rcore has to keep.
        kept = {
            "sealing root": forms_of_root(SEALING_SALT, secret)["inner state"],
            "platform key": platform_seed(secret, bytes.fromhex(status(host)["rcore_digest"])),
        }
        assert found_in_ram(host, forbidden | kept) == kept.keys()


def test_machines_private_key_stays_in_ram_unless_the_stack_is_wiped(owner, kernel, forbidden):
    wipe, whole = struct.pack("<II", STORE_ZEROS, CLEAN_LINE), kernel.image.read_bytes()
    assert whole.count(wipe) == 1
    careless = owner.write("careless", whole.replace(wipe, struct.pack("<II", NOP, CLEAN_LINE)))
    with signing_host(owner, [], image=careless) as host:
        found = found_in_ram(host, forbidden)
    print("found:", *sorted(found))
    assert found
