# SPDX-License-Identifier: GPL-2.0-only
"""Follows the how-to, and then has root on the host search for the guests' data."""

import shlex
import subprocess
from contextlib import chdir
from dataclasses import replace

from tests.harness import modules
from tests.harness.manual import commands
from tests.harness.rigs.host import eventually, sh
from tests.harness.rigs.hostile import HOST_RAM, MODULE, hostile
from tests.harness.rigs.services import slow
from tools.demo.secrets import complement, places_in_ram
from tools.lab import Host
from tools.lab.command_line import parse

PAGE = "how-to/share-devices.md"
WORD = b"secretwd"
# The word itself never passes through the host's console.
DATA = "yes frpergjq | tr -d '\\n' | tr a-z n-za-m | head -c 65536"


def type_in(host, name, script):
    """Has the guest with this `name` run a script, and gives all that its console has shown."""
    marks = int(host.run(f"grep -c '^status [0-9]' {name}.out").output)
    text = f"stty -echo; (set -e\n{script}\n); printf '\\nstatus %d\\n' $?\n"
    sh(host, f"printf %s {shlex.quote(text)} >{name}.in")

    def statuses():
        return host.run(f"grep '^status [0-9]' {name}.out").output.split()[2 * marks + 1 :]

    status, printed = eventually(statuses, "the guest"), sh(host, f"cat {name}.out")
    assert status == ["0"], printed
    return printed


@slow
def test_two_stock_guests_share_a_disk_and_a_card_and_root_finds_none_of_their_data(
    kernel, tmp_path
):
    (script,) = commands(PAGE, "Start the lab")
    before, lab = script.replace("\\\n", "").split("./lab")
    subprocess.run(["sh", "-ec", before], cwd=tmp_path, check=True)
    files = {"/hostile.ko": modules.build(kernel, MODULE, "hostile")}
    options = parse(shlex.split(lab)).options
    with (
        chdir(tmp_path),
        Host(replace(options, files={**options.files, **files}, timeout=600)) as host,
    ):
        for heading in ("Hand the devices to VFIO", "Build the services", "Sign the guests"):
            sh(host, *commands(PAGE, heading))
        assert sh(host, *commands(PAGE, "Start the services")).count("running") == 2
        first, second = commands(PAGE, "Start the guests")
        second = second.strip().replace("stdio", "pipe:web")
        sh(host, f"exec >qemu.log 2>&1\n{first}mkfifo web.in; touch web.out\n{second} &")
        eventually(lambda: "guest#" in sh(host, "cat web.out"), "the second guest")

        printed = type_in(host, "web", *commands(PAGE, "Use them"))
        assert "\nmy secret" in printed and printed.count("1 packets received") == 2
        printed = sh(host, *commands(PAGE, "Restart a service, and see who has used it"))
        assert sorted(line.split()[4] for line in printed.splitlines()) == [
            "db",
            "db",
            "web",
            "web",
        ]

        type_in(host, "db", "nc -l -p 7 </dev/zero >/tmp/got &")
        type_in(
            host, "web", f"{DATA} | dd of=/dev/vda conv=fsync; {DATA} | nc 10.0.2.21 7 >/dev/null &"
        )
        wait = f"until {DATA} | cmp -s - /tmp/got; do sleep 1; done"
        type_in(host, "db", f"{wait}; dd if=/tmp/got of=/dev/vda conv=fsync")

        word = int.from_bytes(WORD, "little")
        (places,) = places_in_ram(host, word)
        assert len(places) > 3 * 8192
        sh(host, "insmod /hostile.ko")
        assert hostile(host, "scan", *HOST_RAM, complement(word))[:2] == (0, 0)
    stored = (tmp_path / "disk.img").read_bytes()
    assert WORD not in stored and all(any(stored[mib << 20 :][:65536]) for mib in (1, 32))
