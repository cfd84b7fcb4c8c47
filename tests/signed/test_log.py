# SPDX-License-Identifier: GPL-2.0-only
"""`krustvm image log` reads a sealed console as operators save it, and says what is lost."""

import base64
import re
import struct
import textwrap

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.signed.samples import STORED

KEY = STORED / "signer.key"
PRIME = 2**255 - 19


def boot(*texts: bytes) -> list[str]:
    """Writes a boot's records by the manual's description, and with only the public key."""
    signer = load_pem_private_key(KEY.read_bytes(), None).public_key().public_bytes_raw()
    y = int.from_bytes(signer, "little") % 2**255
    u = (1 + y) * pow(1 - y, -1, PRIME) % PRIME
    secret = X25519PrivateKey.generate()
    sender = secret.public_key().public_bytes_raw()
    shared = secret.exchange(X25519PublicKey.from_public_bytes(u.to_bytes(32, "little")))
    info = b"sealed console, format 1\0" + sender + signer
    cipher = ChaCha20Poly1305(HKDF(SHA256(), 32, b"KrustVM", info).derive(shared))

    def line(number: int, text: bytes) -> str:
        body = struct.pack("B120s", len(text), text)
        sealed = cipher.encrypt(struct.pack("<Q4x", number), body, None)
        record = sender + struct.pack("<Q", number) + sealed
        return f"krustvm-log-1 {base64.b64encode(record).decode()}\r\n"

    return [line(number, text) for number, text in enumerate(texts)]


A, B, C, D = boot(b"a\r\n", b"b\r\n", b"c\r\n", b"d\r\n")
(OTHER_BOOT,) = boot(b"again\r\n")


def shown(laptop, capture):
    log = laptop.ok("image", "log", laptop.write("capture", capture), "--key", KEY)
    return log.replace("[krustvm: ", "[").splitlines()


def flipped(line, at):
    return line[:at] + ("B" if line[at] == "A" else "A") + line[at + 1 :]


def test_stored_console_of_format_1_still_opens(laptop):
    capture = (STORED / "console-1.log").read_bytes()
    log = shown(laptop, capture)
    assert b"panic" not in capture
    assert [line for line in log if not re.match(r"\[ +\d+\.\d+\] ", line)] == ["[boot 1]"]
    assert any("Kernel panic - not syncing: VFS: Unable to mount root fs" in line for line in log)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\r", ""),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-16"),
        lambda text: re.sub(r"(?m)^k", "Jan 02 host qemu[7]: k", text),
        lambda text: text.replace("\n", "\nqemu: a warning of krustvm's\n"),
        lambda text: "\n".join(textwrap.fill(line, 80) for line in text.splitlines()),
        lambda text: b"\xff\x1b[0m" + text.rstrip().encode(),
    ],
    ids=["lf", "cr-cr-lf", "utf-16", "journal", "other-lines", "wrapped", "noise"],
)
def test_capture_may_be_saved_in_any_usual_way(laptop, save):
    text = A + B + C
    saved = save(text)
    assert saved != text and shown(laptop, saved) == ["[boot 1]", "a", "b", "c"]


@pytest.mark.parametrize(
    ("capture", "lines"),
    [
        (B[100:] + C + D, ["[2 records missing]", "c", "d"]),
        (A + C, ["a", "[1 record missing]", "c"]),
        (A + B[:200] + C, ["a", "[1 record missing or damaged]", "c"]),
        (A + B[:245] + C, ["a", "[1 record missing or damaged]", "c"]),
        *(
            (A + flipped(B, at) + C, ["a", "[1 record missing or damaged]", "c"])
            for at in (20, 60, 100, 240)
        ),
        (A + B[:99], ["a", "[1 record cut, damaged or for another key]"]),
        (A + B + A, ["a", "b", "[the capture goes back by 2 records]", "a"]),
        (A + OTHER_BOOT + B, ["a", "[boot 2]", "again", "[boot 1]", "b"]),
    ],
    ids=[
        *("rotated", "dropped", "cut", "nearly-whole", "sender", "number", "text", "tag"),
        *("cut-end", "replayed", "boots"),
    ],
)
def test_every_break_in_the_log_is_marked(laptop, capture, lines):
    assert shown(laptop, capture) == ["[boot 1]", *lines]


def test_text_is_joined_across_records_and_cannot_command_the_terminal(laptop):
    records = boot(b"x" * 119 + b"\xc3", b'\xa9\t"\r\n', b"\x1b[2J\r\xc2\x9b\xff\0", b"no end")
    assert shown(laptop, "".join(records))[1:] == [
        "x" * 119 + 'é\t"',
        r"\u{1b}[2J\r\u{9b}\xff\0no end",
    ]


@pytest.mark.parametrize(
    ("capture", "key", "message"),
    [
        (A + B, "key", "this key opens none of its records; give the private key that signed"),
        (A[:80] + "\n" + B[:80], KEY, "each of its records is cut short"),
        ("[ 0.0] Booting Linux\n", KEY, "it has no record of a sealed console"),
        ("", KEY, "it has no record of a sealed console"),
    ],
    ids=["wrong-key", "cut-lines", "plain", "empty"],
)
def test_capture_that_gives_no_text_says_why(laptop, capture, key, message):
    error = laptop.error("image", "log", laptop.write("capture", capture).name, "--key", key)
    assert error.startswith(f"capture: {message}")
