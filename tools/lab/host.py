# SPDX-License-Identifier: GPL-2.0-only
"""A running lab host: its emulator, its kernel's log, and the line on which it takes commands.

The other end of that line is agent.c. Each wait also reads the log, so that a host which has
crashed is reported at once and not at a time-out.
"""

import math
import os
import re
import select
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn, Self

from tools.common import Error, apt, say
from tools.common.process import copy_descriptor, die_with_parent, tail, touched_memory
from tools.lab import faults, gdb, initramfs, machine
from tools.lab.options import Options
from tools.lab.qmp import Qmp
from tools.linux import kernel

# A frame on the agent's line is its kind, its length and then its data.
_HEADER = struct.Struct("<cI")
# To the agent.
_RUN = b"r"
_RUN_ON_TERMINAL = b"t"
_INPUT = b"i"
# From the agent.
_READY = b"h"
_OUTPUT = b"o"
_EXIT = b"x"

_END_OF_INPUT = b"\x04"
_MAX_SCRIPT = 128 * 1024 - 1  # Linux's limit for one argument
_POLL_SECONDS = 0.2


class HostError(Error):
    """The host crashed, logged a bug or stopped. The message ends with the tail of its log."""


class HostTimeoutError(HostError):
    pass


class Result(NamedTuple):
    status: int
    output: str


class Host:
    """Boots on entry to a `with` block. The emulator ends with the block, or with this thread."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.kernel: kernel.Kernel | None = None
        self._resources = ExitStack()
        self._received = bytearray()
        self._unsent = bytearray()
        self._keyboard: int | None = None
        self._log_checked = 0
        self._failure: HostError | None = None

    def __enter__(self) -> Self:
        try:
            self._start()
            self.started = time.monotonic()
            # Firmware may write to the agent's line first.
            deadline = self._deadline(None)
            ready = _HEADER.pack(_READY, 0)
            while ready not in self._received:
                self._await_more(deadline, "the boot")
            self._received = self._received.partition(ready)[2]
        except BaseException:
            self._resources.close()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._resources:
            if not kind and not self._failure:
                self._check_log()

    def run(self, script: str, timeout: float | None = None) -> Result:
        """Runs shell text as root in a new shell. The output is stdout and stderr together."""
        output = bytearray()
        status = self.stream(script, output.extend, timeout)
        return Result(status, output.decode(errors="surrogateescape"))

    def stream(
        self,
        script: str,
        write: Callable[[bytes], object],
        timeout: float | None = None,
        keyboard: int | None = None,
    ) -> int:
        """Passes output to `write` as it comes. With a `keyboard` to read, it has a terminal."""
        if self._failure:
            raise self._failure
        text = os.fsencode(script)
        if len(text) > _MAX_SCRIPT or b"\0" in text:
            raise Error("a command must be under 128 KiB and hold no NUL; pass data as a file")
        deadline = self._deadline(timeout)
        self._send(_RUN if keyboard is None else _RUN_ON_TERMINAL, text)
        self._keyboard = keyboard
        kind, data = self._receive(deadline, "the command")
        while kind == _OUTPUT:
            write(data)
            kind, data = self._receive(deadline, "the command")
        self._keyboard = None
        if kind != _EXIT:
            self._fail("the host restarted during the command")
        self._check_log()
        return data[0]

    def log(self) -> str:
        """Gives the kernel's log so far."""
        return _contents(self._log).replace("\r", "")

    def qmp(self, command: str, **arguments: object) -> Any:
        """Runs a QMP command on the outer emulator and gives what it returns."""
        try:
            return self._qmp.execute(command, arguments, self.options.timeout)
        except OSError as error:
            self._fail(f"the emulator did not answer {command}: {error}")

    def lengthen_backlogs(self) -> None:
        """A forwarded port queues one connection, and a client's others then wait for seconds."""
        table = self.qmp("human-monitor-command", **{"command-line": "info usernet"})
        for number in re.findall(r"TCP\[HOST_FORWARD\] +(\d+)", table):
            with socket.socket(fileno=copy_descriptor(self._emulator.pid, int(number))) as port:
                port.listen(socket.SOMAXCONN)

    def ram(self) -> Iterator[tuple[int, bytes]]:
        """Reads RAM out of the emulator, past any protection, as pieces and their addresses."""
        base = 0 if self.options.board == "rpi4" else 0x4000_0000
        size = self.qmp("query-memory-size-summary")["base-memory"]
        where = self.qmp("human-monitor-command", **{"command-line": f"gpa2hva {base:#x}"})
        start = int(where.split()[-1], 16)
        for offset, piece in touched_memory(self._emulator.pid, start, size):
            yield base + offset, piece

    def _start(self) -> None:
        machine.install_emulator()
        image = self.options.image
        if not image:
            self.kernel = kernel.build(self.options.linux)
            image = self.kernel.image

        log = self.options.log
        self._log = self._resources.enter_context(log.open("w+b")) if log else self._scratch_file()
        self._stderr = self._scratch_file()
        self._agent, agents_end = self._socket_pair()
        self._agent.setblocking(False)
        monitor, monitors_end = self._socket_pair()
        self._qmp = Qmp(monitor)
        self._resources.callback(self._qmp.close)

        command = [
            *machine.emulator(self.options),
            *machine.arguments(self.options),
            *self._boot_arguments(image),
            *("-chardev", f"file,id=log,path={_path(self._log)}"),
            *("-chardev", f"socket,id=agent,fd={agents_end.fileno()}"),
            *("-chardev", f"socket,id=qmp,fd={monitors_end.fileno()}", "-mon", "qmp,mode=control"),
        ]
        sockets = [agents_end, monitors_end]
        if self.options.gdb:
            stub = self._offer_gdb()
            command += ["-chardev", f"socket,id=gdb,fd={stub.fileno()},server=on,wait=off"]
            command += ["-gdb", "chardev:gdb", "-S"]
            sockets.append(stub)
        self._run_emulator([*command, *self.options.qemu], sockets)

    def _run_emulator(self, command: list[str], sockets: list[socket.socket]) -> None:
        """The `sockets` become the emulator's alone, so that they close when it ends."""
        self._emulator = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=self._stderr,
            stderr=self._stderr,
            pass_fds=[end.fileno() for end in sockets],
            process_group=0,
            preexec_fn=die_with_parent(),
        )
        self._resources.callback(self._emulator.wait)
        self._resources.callback(self._emulator.kill)
        for end in sockets:
            end.close()

    # Unnamed files and socket pairs leave nothing behind, however this process ends.
    def _scratch_file(self) -> IO[bytes]:
        return self._resources.enter_context(tempfile.TemporaryFile())

    def _socket_pair(self) -> tuple[socket.socket, socket.socket]:
        ours, theirs = socket.socketpair()
        return self._resources.enter_context(ours), self._resources.enter_context(theirs)

    def _boot_arguments(self, image: Path) -> list[str]:
        initrd = self._scratch_file()
        initrd.write(initramfs.host(self.options, image))
        initrd.flush()
        arguments = ["-kernel", str(image), "-initrd", str(_path(initrd))]
        dtb = _path(self._scratch_file())
        if machine.write_dtb(self.options, self.kernel, dtb):
            arguments += ["-dtb", str(dtb)]
        return arguments

    def _offer_gdb(self) -> socket.socket:
        """Says how to attach gdb, and gives the socket, which listens already."""
        apt.need("gdb", ["gdb-multiarch"])
        folder = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="krustvm-"))
        stub = Path(folder) / "gdb"
        listener = self._resources.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(stub))
        listener.listen()
        has_rcore = self.options.el2 and self.options.mode in (None, "krustvm")
        say(f"The host waits for:\n  {gdb.command(stub, self.kernel, rcore=has_rcore)}")
        return listener

    def _deadline(self, timeout: float | None) -> float:
        limit = self.options.timeout if timeout is None else timeout
        return math.inf if limit is None else time.monotonic() + limit

    def _send(self, kind: bytes, data: bytes) -> None:
        self._unsent += _HEADER.pack(kind, len(data)) + data

    def _receive(self, deadline: float, during: str) -> tuple[bytes, bytes]:
        while True:
            if len(self._received) >= _HEADER.size:
                kind, size = _HEADER.unpack_from(self._received)
                if len(self._received) >= (end := _HEADER.size + size):
                    data = bytes(self._received[_HEADER.size : end])
                    del self._received[:end]
                    return kind, data
            self._await_more(deadline, during)

    def _await_more(self, deadline: float, during: str) -> None:
        self._check_log()
        if time.monotonic() > deadline:
            self._fail(f"timed out during {during}", HostTimeoutError)
        try:
            self._exchange()
        except ConnectionError:
            with suppress(subprocess.TimeoutExpired):
                self._emulator.wait(5)
            self._check_log()
            self._fail(f"the host stopped during {during}")

    def _exchange(self) -> None:
        agent = self._agent.fileno()
        inputs = [agent] if self._keyboard is None else [agent, self._keyboard]
        readable, writable, _ = select.select(
            inputs, [agent] if self._unsent else [], [], _POLL_SECONDS
        )
        if writable:
            del self._unsent[: self._agent.send(self._unsent)]
        if self._keyboard is not None and self._keyboard in readable:
            typed = os.read(self._keyboard, 1024)
            self._send(_INPUT, typed or _END_OF_INPUT)
            if not typed:
                self._keyboard = None
        if agent in readable:
            if not (data := self._agent.recv(1 << 16)):
                raise ConnectionResetError
            self._received += data

    def _check_log(self) -> None:
        if (size := os.fstat(self._log.fileno()).st_size) == self._log_checked:
            return
        self._log_checked = size
        if faults.first_fault(self.log()):
            # Let the kernel finish its report.
            time.sleep(1)
            self._fail(f"the host logged a fault: {faults.first_fault(self.log())}")

    def _fail(self, reason: str, kind: type[HostError] = HostError) -> NoReturn:
        parts = [reason, _contents(self._stderr).strip()]
        if log := tail(self.log(), 80):
            parts += ["The end of the host's log:", log]
        self._failure = kind("\n".join(filter(None, parts)))
        raise self._failure


def _path(file: IO[bytes]) -> Path:
    return Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")


def _contents(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
