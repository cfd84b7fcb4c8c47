# SPDX-License-Identifier: GPL-2.0-only
"""A disk that fails some of its commands."""

from tests.harness.rigs.host import MIB, sh
from tests.harness.rigs.services import (
    OWN_DISK,
    Client,
    build_client,
    build_service,
    disk_file,
    running,
    serving_host,
    slow,
    start_of,
)

pytestmark = slow
SECTOR = 512
# Within the client's range.
FAILS_ONCE, FAILS_ALWAYS = 2000, 3000
TRIES = 6


def failure(event, sector, once):
    return f'[inject-error]\nevent = "{event}"\nsector = "{sector}"\nonce = "{once}"\n'


def test_client_sees_a_lasting_error_and_not_one_that_passes(kernel, owner, tmp_path):
    disk, rules, first = tmp_path / "disk", tmp_path / "rules", start_of(0) * MIB // SECTOR
    disk.write_bytes(bytes(16 * MIB))
    rules.write_text(
        failure("read_aio", 0, "on")
        + failure("read_aio", first + FAILS_ONCE, "on")
        + failure("write_aio", first + FAILS_ONCE, "on")
        + failure("read_aio", first + FAILS_ALWAYS, "off")
    )
    images = [build_service(owner, disk_file(1), "disks.img"), build_client(owner, "c0", ["disks"])]
    failing = ("-set", f"drive.own.file=blkdebug:{rules}:{disk}")
    with (
        serving_host(kernel, images, failing) as host,
        running(host, "disks.img"),
        Client(host, 0) as client,
    ):
        sh(client, f"echo word | dd of={OWN_DISK} seek={FAILS_ONCE} conv=sync oflag=direct")
        read = f"dd if={OWN_DISK} count=1 iflag=direct skip="
        assert sh(client, f"{read}{FAILS_ONCE} 2>/dev/null | head -n 1") == "word\n"
        assert "Input/output error" in client.run(f"{read}{FAILS_ALWAYS}").output
        # The guest reads again when its read-ahead has failed.
        refused = int(sh(client, f"dmesg | grep -c 'I/O error, dev .*, sector {FAILS_ALWAYS} '"))
        (stats,) = (row["stats"] for row in host.qmp("query-blockstats") if row["device"] == "own")
    assert stats["failed_rd_operations"] == 2 + refused * TRIES
    assert stats["failed_wr_operations"] == 1
