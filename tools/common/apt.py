# SPDX-License-Identifier: GPL-2.0-only
"""Installs Debian packages on this machine, and unpacks arm64 ones for the lab."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from tools.common import Error, cache, say
from tools.common.process import output

SUITE = "bookworm"
_BACKPORTS = f"{SUITE}-backports"
_BACKPORTS_LIST = "/etc/apt/sources.list.d/krustvm-backports.list"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def version(package: str) -> str | None:
    """Gives the installed version of a package."""
    if not shutil.which("dpkg-query"):
        raise Error(f"{package} is needed, and packages can be checked only on Debian")
    query = ["dpkg-query", "-W", "-f", "${db:Status-Status} ${Version}\n", package]
    listed = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    found = re.search(r"^installed (\S+)", listed, re.MULTILINE)
    return found[1] if found else None


def need(purpose: str, packages: Iterable[str]) -> None:
    """Installs those of `packages` that are missing. `purpose` names the tool in messages."""
    if missing := [package for package in packages if not version(package)]:
        _install(purpose, missing, backports=False)


def need_backport(purpose: str, packages: list[str], oldest: str) -> None:
    """Takes `packages` from backports, unless the first is installed and new enough."""
    installed = version(packages[0])
    compare = ["dpkg", "--compare-versions", installed or "", "ge", oldest]
    if subprocess.run(compare, check=False).returncode:
        _install(purpose, packages, backports=True)


def extract_arm64(packages: Iterable[str], target: Path) -> None:
    """Unpacks arm64 packages and their dependencies. It needs no root and runs none of them."""
    mode = "root" if os.geteuid() == 0 else "chrootless"
    _bootstrap(packages, target, "--variant=extract", f"--mode={mode}")


def install_arm64(packages: Iterable[str], target: Path, script: str) -> None:
    """Installs an arm64 Debian system in `target`, and runs shell text there. It needs root."""
    if os.geteuid() != 0:
        raise Error("installing an arm64 system in a folder needs root")
    need("a way to run arm64 programs", ["arch-test", "binfmt-support", "qemu-user-static"])
    if subprocess.run(["arch-test", "arm64"], capture_output=True, check=False).returncode:
        # Without systemd, nothing has registered the emulator yet.
        output("update-binfmts", "--enable", "qemu-aarch64")
    hook = f'--customize-hook=chroot "$1" sh -ec {shlex.quote(script)}'
    _bootstrap(packages, target, "--variant=apt", "--mode=root", hook)


def _bootstrap(packages: Iterable[str], target: Path, *options: str) -> None:
    need("mmdebstrap", ["mmdebstrap", "debian-archive-keyring"])
    if not _mirror(SUITE):
        _as_root("apt's package lists", "apt-get", "update")
    security = f"{SUITE}-security"
    proxies = output("apt-config", "dump", "Acquire::http::Proxy", "Acquire::https::Proxy")
    output(
        "mmdebstrap",
        *options,
        "--arch=arm64",
        "--include=" + ",".join(packages),
        *(f"--aptopt={line}" for line in proxies.splitlines()),
        SUITE,
        target,
        _source(SUITE, SUITE),
        *([_source(security, security)] if _mirror(security) else []),
    )


def _mirror(suite: str) -> str | None:
    select = ["Created-By: Packages", "Component: main", f"Codename: {suite}"]
    found = output("apt-get", "indextargets", "--format", "$(REPO_URI)", *select).split()
    return found[0] if found else None


def _source(suite: str, beside: str) -> str:
    """Gives a sources.list line for `suite`, on the mirror that apt uses for `beside`."""
    if not (mirror := _mirror(beside)):
        raise Error(f"apt has no source for Debian 12 ({beside}), which the lab is made from")
    return f"deb [signed-by={_KEYRING}] {mirror} {suite} main"


def _install(purpose: str, packages: list[str], *, backports: bool) -> None:
    what = f"{purpose} ({' '.join(packages)}{' from ' + _BACKPORTS if backports else ''})"
    with cache.locked("apt"):
        say(f"Installing {what}")
        _as_root(what, "apt-get", "update")
        if backports and not _mirror(_BACKPORTS):
            say(f"Adding {_BACKPORTS_LIST}")
            line = _source(_BACKPORTS, SUITE)
            _as_root(what, "sh", "-c", 'echo "$1" >"$2"', "sh", line, _BACKPORTS_LIST)
            _as_root(what, "apt-get", "update")
        install = ["apt-get", "install", "-y", "--no-install-recommends", "--no-remove"]
        install += ["-o", "DPkg::Lock::Timeout=300"]
        if backports:
            # -t also takes libraries from backports, which blocks packages that need their old
            # versions. It is the last resort, for when installed packages must move up too.
            alone = [f"{package}/{_BACKPORTS}" for package in packages]
            trial = subprocess.run([*install, "-s", *alone], capture_output=True, check=False)
            packages = ["-t", _BACKPORTS, *packages] if trial.returncode else alone
        _as_root(what, "env", "DEBIAN_FRONTEND=noninteractive", *install, *packages)


def _as_root(what: str, *command: str) -> None:
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if sudo and not shutil.which("sudo"):
        raise Error(f"missing {what}: install that as root, since there is no sudo")
    try:
        output(*sudo, *command)
    except Error as error:
        # One unreachable source fails an update, though the others may have all that is needed.
        if command[-1] != "update":
            raise Error(f"cannot install {what}: {error}") from None
        say(str(error))
