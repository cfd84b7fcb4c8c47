# SPDX-License-Identifier: GPL-2.0-only
"""The owner's folder of a VM, and what `krustvm ssh` does with it before any guest has answered."""

import socket
import tomllib

import pytest

from tools.common import CHECKOUT

# As an owner holds it. It is never made again.
STORED = CHECKOUT / "tests/signed/stored/vm-1.toml"
DIGEST = "5a" * 32


@pytest.fixture
def port():
    """One on which nothing answers."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


def add_vm(laptop, name="debian", record=None):
    (laptop.folder / "record").write_bytes(record or STORED.read_bytes())
    folder = laptop.keys.with_name(name)
    laptop.sh(f"mkdir -p {folder}; cp record {folder}/vm.toml")


def error(laptop, words):
    done = laptop.run(f"krustvm ssh {words}")
    assert (done.returncode, done.stdout) == (255, "")
    return done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_record_of_format_1_keeps_all_its_values_and_a_revocation(laptop, port, encoding):
    add_vm(laptop, record=STORED.read_text().replace("\n", "\r\n").encode(encoding))
    assert "does not answer" in error(laptop, f"--revoke-rcore {DIGEST} -p {port} 127.0.0.1")
    expected = tomllib.loads(STORED.read_text())
    expected["revoked_rcores"].append(DIGEST)
    assert tomllib.loads((laptop.keys / "vm.toml").read_text()) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "it has format 2; use a newer krustvm"),
        ("revoked_rcores", "revoked_rcore", "unknown field `revoked_rcore`"),
    ],
)
def test_record_that_is_not_understood_is_refused(laptop, port, old, new, message):
    add_vm(laptop, record=STORED.read_text().replace(old, new).encode())
    assert message in error(laptop, f"-p {port} 127.0.0.1")


def test_vm_is_never_guessed_among_several(laptop, port):
    target = f"-p {port} -o HostName=127.0.0.1"
    assert "make one with `krustvm image convert`" in error(laptop, f"{target} web")
    add_vm(laptop, "web")
    assert "web does not answer" in error(laptop, f"{target} other")
    add_vm(laptop, "mail")
    for words in (f"{target} other", f"--vm post {target} mail"):
        assert "give --vm one of these names: mail, web" in error(laptop, words)
    assert "mail does not answer" in error(laptop, f"{target} me@mail")
    assert "web does not answer" in error(laptop, f"--vm web {target} mail")
