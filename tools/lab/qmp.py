# SPDX-License-Identifier: GPL-2.0-only
"""A client of QEMU's machine protocol."""

import json
import socket
from typing import Any

from tools.common import Error


class Qmp:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._received = b""
        self._negotiated = False

    def execute(self, command: str, arguments: dict[str, object], timeout: float | None) -> Any:
        if not self._negotiated:
            self._negotiated = True
            self.execute("qmp_capabilities", {}, timeout)
        self._connection.settimeout(timeout)
        self._connection.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
        while True:
            reply = json.loads(self._line())
            if "error" in reply:
                raise Error(f"the emulator refused {command}: {reply['error']['desc']}")
            if "return" in reply:
                return reply["return"]

    def _line(self) -> bytes:
        while b"\n" not in self._received:
            if not (data := self._connection.recv(1 << 16)):
                raise ConnectionResetError("the emulator has exited")
            self._received += data
        line, _, self._received = self._received.partition(b"\n")
        return line
