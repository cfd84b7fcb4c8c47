# SPDX-License-Identifier: GPL-2.0-only
"""A program in a machine that answers lines. Nothing polls, since that would be counted too."""

import itertools
import shlex
from typing import Self

from bench.plan import Machine, Shell
from tools.common import Error

_numbers = itertools.count(1)
# A FIFO that is first opened both ways does not block, and then reads as ended if it has no writer.
_OPEN = "exec 3<>out 4<out 3>&-"


class Session:
    def __init__(self, shell: Shell, command: str) -> None:
        self._shell = shell
        self._command = command
        self._folder = f"/tmp/krustvm-bench-{next(_numbers)}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A failure may have taken the machine with it, and the next boot clears up.
        if not kind:
            self.end()
            self._shell.run(f"rm -r {self._folder}")

    def start(self) -> None:
        # The subshell holds the output open until the program is quite gone.
        self._shell.run(f"""
            rm -rf {self._folder}; mkdir {self._folder}; cd {self._folder}; mkfifo in out
            exec 5<>in 6<>out
            ({self._command} <&5 >&6 & echo $! >pid; wait; rm pid) </dev/null >errors 2>&1 &
        """)

    def ask(self, line: str | None, last: str) -> list[str]:
        """Sends a line, and gives those of the answer, up to one that starts with `last`."""
        send = "" if line is None else f"printf '%s\\n' {shlex.quote(line)} 1<>in"
        try:
            return self._shell.run(f"""
                cd {self._folder}; {_OPEN}; {send}
                while IFS= read -r line <&4; do
                    printf '%s\\n' "$line"
                    case $line in {shlex.quote(last)}*) exit; esac
                done
                cat errors; exit 1
            """).splitlines()
        except Error as error:
            raise Error(f"no answer from {self._command}: {error}") from None

    def end(self) -> None:
        self._shell.run(f"""
            cd {self._folder}; {_OPEN}
            [ ! -e pid ] || {{ read -r pid <pid; kill -9 "$pid"; }}
            while read -r _ <&4; do :; done
        """)


def end_wholly(machine: Machine, vmm: Session) -> None:
    """Ends a VMM, and waits until the host has its guest's memory back."""
    vmm.end()
    if machine.setup.kind:
        machine.run("read -r _ </sys/kernel/krustvm/pool_free_bytes")
