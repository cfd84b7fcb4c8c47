# SPDX-License-Identifier: GPL-2.0-only
"""A real machine as the suite's machine, over ssh. Only time can be measured there."""

import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from bench import disk, files, guest
from bench.plan import FOLDER, PROTECTED, Cost, Group, Network, Setup, UnavailableError
from bench.workloads import PORTS
from tools.common import Error, apt, say
from tools.common.process import die_with_parent, tail

_FIRST_PORT = 21000
_BOOT_SECONDS = 900
_POLL_SECONDS = 3
_SSH_OPTIONS = (
    *("BatchMode=yes", "ConnectTimeout=30", "ServerAliveInterval=30"),
    *("ControlMaster=auto", "ControlPersist=600"),
)
_BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
_GRUB = "/etc/default/grub.d/zz-krustvm-bench.cfg"
# A Pi that ran another system first has KrustVM's files in a folder of their own.
_FIND_LINE = """
    line=/boot/firmware/krustvm/cmdline.txt; [ -e $line ] || line=/boot/firmware/cmdline.txt
"""
_PI = "$line"
_SAVED = "$line.before-bench"
_ADD_OPTIONS = f"""{_FIND_LINE}
    if [ -e {_PI} ]; then
        cp {_PI} {_SAVED}
        echo "$(head -n 1 {_SAVED} | tr -d '\\r') $options" >{_PI}
    elif command -v update-grub >/dev/null; then
        mkdir -p $(dirname {_GRUB})
        echo "GRUB_CMDLINE_LINUX_DEFAULT=\\"\\$GRUB_CMDLINE_LINUX_DEFAULT $options\\"" >{_GRUB}
        update-grub
    else
        echo "there is neither {_PI} nor update-grub, to set boot options with"; exit 1
    fi
"""
_REMOVE_OPTIONS = f"""{_FIND_LINE}
    if [ -e {_SAVED} ]; then mv {_SAVED} {_PI}; fi
    if [ -e {_GRUB} ]; then rm {_GRUB}; update-grub; fi
    sync
"""


class _Link:
    def __init__(self, destination: str, scratch: Path) -> None:
        options = (*_SSH_OPTIONS, f"ControlPath={scratch}/ssh")
        self._ssh = ["ssh", *(f"-o{option}" for option in options)]
        self.destination = destination

    def run(self, script: str, stdin: IO[bytes] | None = None) -> str:
        return self._call([], [f"sh -ec {shlex.quote(script)}"], stdin)

    def address(self) -> str:
        return str(re.findall(r"(?m)^hostname (.*)", self._call(["-G"], []))[0])

    def close(self) -> None:
        with suppress(Error):
            self._call(["-O", "exit"], [])

    def reboot(self) -> None:
        before = self.run(_BOOT_ID)
        deadline = time.monotonic() + _BOOT_SECONDS
        # The connection may end before the command does.
        with suppress(Error):
            self.run("reboot")
        while time.monotonic() < deadline:
            self.close()
            time.sleep(_POLL_SECONDS)
            with suppress(Error):
                if self.run(_BOOT_ID) != before:
                    return
        raise Error(
            f"{self.destination} did not come back from a reboot. To undo the suite's boot options,"
            f" rename cmdline.txt.before-bench back, or remove {_GRUB} and run update-grub"
        )

    def _call(self, flags: list[str], command: list[str], stdin: IO[bytes] | None = None) -> str:
        done = subprocess.run(
            [*self._ssh, *flags, "--", self.destination, *command],
            stdin=stdin or subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            raise Error(
                f"a command on {self.destination} failed:\n{tail(done.stdout + done.stderr)}"
            )
        return done.stdout


class _Machine:
    def __init__(self, link: _Link, setup: Setup, network: Network, device: str) -> None:
        self._link = link
        self.setup = setup
        self.network = network
        self.disk = device

    def run(self, script: str) -> str:
        return self._link.run(script)

    def measure(self, work: Callable[[], object]) -> Cost:
        started = time.monotonic()
        work()
        return Cost({"seconds": time.monotonic() - started})

    def answer_for_guest(self) -> None:
        self.run(f"""
            uplink=$(ip -o route get "${{SSH_CLIENT%% *}}" | sed 's/.* dev \\([^ ]*\\).*/\\1/')
            ip neigh replace proxy {self.network.guest} dev "$uplink"
        """)

    def check_quiet(self) -> None:
        """A real network is never quiet."""


class Board:
    measure = "seconds"

    def __init__(self, link: _Link, guest_address: str) -> None:
        self._link = link
        self._guest = guest_address
        self.rebooted = False
        facts = link.run("""
            [ "$(id -u)" = 0 ] || { echo 'log in as root'; exit 1; }
            for tool in krustvm qemu-system-aarch64; do
                command -v $tool >/dev/null || { echo "it lacks $tool"; exit 1; }
            done
            uname -r; awk '/^MemTotal:/ { print $2 }' /proc/meminfo
            tr -d '\\0' </proc/device-tree/model || cat /sys/class/dmi/id/product_name || uname -m
        """)
        release, kib, model = facts.strip().split("\n", 2)
        self.about = {"machine": model, "kernel": release}
        # A core that was left waiting on a spin table would keep Rcore from starting.
        methods = link.run("cat /proc/device-tree/cpus/*/enable-method 2>/dev/null || true")
        self._cpus = "" if "spin-table" in methods else f" nr_cpus={guest.CPUS}"
        self.gib = round(int(kib) / (1 << 20))
        link.run(f"mkdir -p {FOLDER}; {_REMOVE_OPTIONS}")
        for name, content in files.contents().items():
            with tempfile.TemporaryFile() as file:
                file.write(content.read_bytes() if isinstance(content, Path) else content)
                file.seek(0)
                link.run(f"cat >{FOLDER}/{name}; chmod +x {FOLDER}/{name}", file)

    @contextmanager
    def booted(self, group: Group, setup: Setup) -> Iterator[_Machine]:
        options = f"kvm-arm.mode={setup.mode}"
        if setup.bare:
            options += f"{self._cpus} mem={guest.GIB}G"
        image = self._disk() if group.disk else None
        self._link.run(f"options='{options}'; {_ADD_OPTIONS}")
        self.rebooted = True
        self._link.reboot()
        self._link.run(_REMOVE_OPTIONS)
        if (release := self._link.run("uname -r").strip()) != self.about["kernel"]:
            raise Error(f"the board has rebooted into {release}; make KrustVM's kernel its default")
        if options not in (line := self._link.run("cat /proc/cmdline").strip()):
            raise Error(f"the board was to boot with {options}, but its command line is: {line}")
        if setup.mode == PROTECTED.mode and not self._link.run("ls /dev/kvm 2>/dev/null || true"):
            raise UnavailableError("KVM stays off in that mode, which needs PSCI and a GICv3")
        if setup.mode == "krustvm":
            self._link.run("krustvm status")
        device = (
            self._link.run(f"losetup --direct-io=on --show -f {image}").strip() if image else ""
        )
        target = self._link.address() if setup.bare else self._guest
        ports = {name: port for port, name in enumerate(PORTS, _FIRST_PORT)}
        yield _Machine(self._link, setup, Network(target, self._guest, ports), device)

    def _disk(self) -> str:
        """Copies the image, unless the board has this one."""
        image = disk.image()
        stamp = f"{FOLDER}/disk.stamp"
        version = str(image.stat().st_mtime_ns)
        if self._link.run(f"[ ! -e {stamp} ] || cat {stamp}").strip() != version:
            say("Copying the workloads to the board")
            pack = ["tar", "-cS", "-C", str(image.parent), image.name]
            with subprocess.Popen(
                pack, stdout=subprocess.PIPE, preexec_fn=die_with_parent()
            ) as tar:
                self._link.run(f"rm -f {stamp}; tar -x -C {FOLDER}", tar.stdout)
            # Otherwise only the first setup's fio would read holes, and pay to fill them.
            spare = f"bs=1M seek={disk.SPARE_START_MIB} count={disk.SPARE_MIB} conv=notrunc,fsync"
            self._link.run(
                f"dd if=/dev/zero of={FOLDER}/{image.name} {spare}; echo {version} >{stamp}"
            )
        return f"{FOLDER}/{image.name}"


@contextmanager
def connected(destination: str, guest_address: str) -> Iterator[Board]:
    """The board ends as it began: booted with its own options."""
    apt.need("ssh", ["openssh-client"])
    with tempfile.TemporaryDirectory(prefix="krustvm-") as scratch:
        link = _Link(destination, Path(scratch))
        board = None
        try:
            board = Board(link, guest_address)
            yield board
        finally:
            if board and board.rebooted:
                try:
                    link.run(_REMOVE_OPTIONS)
                    link.reboot()
                except Error as error:
                    say(f"warning: the board may still run with the suite's boot options: {error}")
            link.close()
