# SPDX-License-Identifier: GPL-2.0-only
"""Secrets that a guest makes up, and a look at them from outside the emulated machine."""

import mmap
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tools.common import Error
from tools.lab import Host
from tools.lab.guest import Guest
from tools.lab.programs import c_program


def complement(word: int) -> int:
    """The form in which a secret may pass through the host without being there."""
    return word ^ (2**64 - 1)


def guest_files() -> dict[str, Path | bytes]:
    """What `Secrets` needs in the guest."""
    return {"/bin/secret": c_program(Path(__file__).with_name("secret.c"))}


@dataclass(frozen=True)
class Secrets:
    """Three random words, which a program in `guest` keeps in memory, in x28 and in d8."""

    guest: Guest
    memory: int
    general: int
    fp: int

    @classmethod
    def make(cls, guest: Guest) -> "Secrets":
        status, output = guest.run("""
            rm -f /tmp/secret.out
            taskset 2 secret >/tmp/secret.out &
            until [ -s /tmp/secret.out ]; do usleep 10000; done
            cat /tmp/secret.out
        """)
        if status or not output.startswith("complements"):
            raise Error(f"the guest made no secrets: {output}")
        return cls(guest, *(complement(int(word, 16)) for word in output.split()[1:]))

    def intact(self) -> bool:
        """Ends the program, which says whether it still has all three."""
        _, output = self.guest.run("""
            killall secret
            until grep -q secrets /tmp/secret.out; do usleep 10000; done
            tail -n 1 /tmp/secret.out
        """)
        return output == "secrets intact\n"


def places_in_ram(host: Host, *words: int) -> list[list[int]]:
    """The physical addresses of each word, as a probe on the memory bus would find them."""
    with tempfile.TemporaryDirectory() as folder:
        dump = Path(folder) / "ram"
        base = host.dump_ram(dump)
        with dump.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as ram:
            return [[base + offset for offset in _offsets(ram, word)] for word in words]


def _offsets(ram: mmap.mmap, word: int) -> list[int]:
    offsets = [-1]
    while (offset := ram.find(word.to_bytes(8, "little"), offsets[-1] + 1)) >= 0:
        offsets.append(offset)
    return offsets[1:]
