# SPDX-License-Identifier: GPL-2.0-only
"""Cross-builds the project's own programs for the lab, statically linked."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.common import CHECKOUT, CROSS_COMPILE, apt, cache, rust, say, sync
from tools.common.process import output

COMMAND_CRATE = CHECKOUT / "tools/krustvm"
_TARGET = "aarch64-unknown-linux-gnu"


def c_program(source: Path) -> Path:
    """Compiles one C file that includes only system headers."""

    def make(folder: Path) -> None:
        apt.need_arm64_compiler()
        flags = ("-static", "-O2", "-s", "-Wall", "-Wextra", "-Werror")
        output(CROSS_COMPILE + "gcc", *flags, "-o", folder / source.stem, source)

    key = cache.digest(source.read_bytes())
    return cache.made_once(f"programs/{source.stem}", key, make) / source.stem


@contextmanager
def command_crate() -> Iterator[Path]:
    """Gives the cache's copy of tools/krustvm. Cargo goes by mtimes, which differ among clones."""
    with cache.locked("command-build") as folder:
        sync.mirror(sync.listing(COMMAND_CRATE), folder / "crate")
        yield folder / "crate"


def krustvm() -> Path:
    def make(folder: Path) -> None:
        apt.need_arm64_compiler()
        say("Building the krustvm command")
        with command_crate() as crate:
            target = crate.with_name("target")
            env = rust.cargo_environment(
                RUSTC_BOOTSTRAP="1",
                RUSTFLAGS=f"-Ctarget-feature=+crt-static -Clinker={CROSS_COMPILE}gcc",
            )
            cargo = ["cargo", "build", "--release", "--locked", "-Zbuild-std=std,panic_abort"]
            cargo += [f"--target={_TARGET}", f"--target-dir={target}"]
            output(*cargo, f"--manifest-path={crate}/Cargo.toml", env=env)
            shutil.copy(target / _TARGET / "release/krustvm", folder)

    key = sync.content_digest(sync.listing(COMMAND_CRATE))
    return cache.made_once("programs/krustvm", key, make) / "krustvm"
