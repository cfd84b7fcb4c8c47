# SPDX-License-Identifier: GPL-2.0-only
"""./lab: boots a host, and runs a command or a shell there."""

import os
import shutil
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from tools.common import Error, say
from tools.lab import Host, HostTimeoutError
from tools.lab.command_line import parse

_EXIT_TIMEOUT = 124
_EXIT_FAILURE = 125


def _quote(word: str) -> str:
    """Quotes even a plain word, which the shell might take for a keyword or an assignment."""
    return "'" + word.replace("'", r"'\''") + "'"


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


@contextmanager
def _raw(terminal: int) -> Iterator[None]:
    saved = termios.tcgetattr(terminal)
    tty.setraw(terminal, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(terminal, termios.TCSADRAIN, saved)


def _shell(host: Host, timeout: float | None) -> int:
    keyboard = sys.stdin.fileno()
    if not os.isatty(keyboard):
        return host.stream(os.fsdecode(sys.stdin.buffer.read()), _write, timeout)
    columns, rows = shutil.get_terminal_size()
    script = f"stty rows {rows} cols {columns}; PS1='host:\\w# ' exec sh"
    with _raw(keyboard):
        return host.stream(script, _write, timeout, keyboard)


def main() -> int:
    request = parse(sys.argv[1:])
    options, command = request.options, request.command
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with Host(options) as host:
            left = options.timeout and options.timeout - (time.monotonic() - host.started)
            if command:
                return host.stream(" ".join(map(_quote, command)), _write, left)
            return _shell(host, left)
    except BrokenPipeError:
        # Python would otherwise try to flush stdout again on its way out.
        os._exit(128 + signal.SIGPIPE)
    except (Error, OSError) as error:
        say(f"lab: {error}")
        return _EXIT_TIMEOUT if isinstance(error, HostTimeoutError) else _EXIT_FAILURE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


sys.exit(main())
