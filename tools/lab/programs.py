# SPDX-License-Identifier: GPL-2.0-only
"""Builds the project's own programs. Those for the lab are statically linked."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.common import CHECKOUT, CROSS_COMPILE, apt, cache, rust, say, sync
from tools.common.process import output

_TARGET = "aarch64-unknown-linux-gnu"


def c_program(source: Path) -> Path:
    """Compiles one C file that includes only system headers."""

    def make(folder: Path) -> None:
        apt.need_arm64_compiler()
        flags = ("-static", "-O2", "-s", "-Wall", "-Wextra", "-Werror")
        output(CROSS_COMPILE + "gcc", *flags, "-o", folder / source.stem, source)

    key = cache.digest(source.read_bytes())
    return cache.made_once(f"programs/{source.stem}", key, make) / source.stem


def qemu_plugin(source: Path, options: str) -> list[str]:
    """Compiles a plugin for the emulator, and gives the arguments that load it."""
    header, name = Path(__file__).with_name("qemu-plugin.h"), f"{source.stem}.so"

    def make(folder: Path) -> None:
        apt.need("gcc", ["gcc", "libc6-dev"])
        flags = ("-shared", "-fPIC", "-O2", "-Wall", "-Werror", f"-I{header.parent}")
        output("gcc", *flags, "-o", folder / name, source)

    key = cache.digest(source.read_bytes(), header.read_bytes())
    plugin = cache.made_once(f"programs/{source.stem}", key, make) / name
    return ["-plugin", f"{str(plugin).replace(',', ',,')},{options}"]


def shim_files() -> dict[str, sync.Content]:
    """Lists what the shim is built from."""
    files = sync.listing(CHECKOUT / "shim", "shim/") | sync.listing(CHECKOUT / "format", "format/")
    return files | {name: str(CHECKOUT / name) for name in ("rcore/find_rust.sh", "rustfmt.toml")}


def command_files() -> dict[str, sync.Content]:
    return shim_files() | sync.listing(CHECKOUT / "tools/krustvm", "tools/krustvm/")


@contextmanager
def shim_make() -> Iterator[list[str]]:
    """Gives the start of a command that makes a target of the cache's copy of shim/."""
    apt.need_arm64_compiler()
    with cache.locked("shim-build") as folder:
        sync.mirror(shim_files(), folder / "source")
        variables = [f"O={folder}", f"RUST_BIN={rust.toolchain()}"]
        yield ["make", "-s", "-C", str(folder / "source/shim"), *variables]


def shim() -> Path:
    def make(folder: Path) -> None:
        say("Building the shim")
        with shim_make() as command:
            output(*command, "shim")
            shutil.copy(cache.root() / "shim-build/shim.bin", folder)

    key = cache.digest(sync.content_digest(shim_files()), str(rust.toolchain()))
    return cache.made_once("programs/shim", key, make) / "shim.bin"


@contextmanager
def command_crate() -> Iterator[tuple[Path, dict[str, str]]]:
    """Gives the cache's copy of tools/krustvm, and the environment for cargo there.

    Cargo goes by mtimes, which differ among clones.
    """
    built_shim = str(shim())
    with cache.locked("command-build") as folder:
        sync.mirror(command_files(), folder / "source")
        env = rust.cargo_environment(CARGO_TARGET_DIR=f"{folder}/target", KRUSTVM_SHIM=built_shim)
        yield folder / "source/tools/krustvm", env


def _command(name: str, product: str, *options: str, **variables: str) -> Path:
    def make(folder: Path) -> None:
        say(f"Building the krustvm command ({name})")
        with command_crate() as (crate, env):
            manifest = f"--manifest-path={crate}/Cargo.toml"
            output("cargo", "build", "--locked", manifest, *options, env=env | variables)
            shutil.copy(f"{env['CARGO_TARGET_DIR']}/{product}/krustvm", folder)

    key = sync.content_digest(command_files())
    return cache.made_once(f"programs/krustvm-{name}", key, make) / "krustvm"


def krustvm() -> Path:
    return _command(
        "arm64",
        f"{_TARGET}/release",
        *("--release", f"--target={_TARGET}"),
        *(() if apt.is_arm64() else ("-Zbuild-std=std,panic_abort",)),
        RUSTC_BOOTSTRAP="1",
        RUSTFLAGS=f"-Ctarget-feature=+crt-static -Clinker={CROSS_COMPILE}gcc",
    )


def native_krustvm() -> Path:
    """The command for this machine, on which a guest's owner signs and verifies."""
    return _command("native", "debug")
