# SPDX-License-Identifier: GPL-2.0-only
"""The Rust toolchain."""

import os
from pathlib import Path

from tools.common import apt
from tools.common.process import environment

_PACKAGES = ("rustc-web", "cargo-web", "rust-web-src", "rust-web-clippy", "rustfmt-web")


def toolchain() -> Path:
    """Gives the folder of cargo and rustc: $RUST_BIN, or Debian's, which has the library source."""
    apt.need("cargo's linker and certificates", ["gcc", "libc6-dev", "ca-certificates"])
    apt.need("bindgen's C parser", ["libclang-dev"])
    if chosen := os.environ.get("RUST_BIN"):
        return Path(chosen).resolve()
    apt.need("Rust", _PACKAGES)
    return Path("/usr/bin")


def cargo_environment(**extra: str) -> dict[str, str]:
    """Puts the toolchain first on PATH, so that cargo does not pick up rustup's rustc."""
    return environment(PATH=f"{toolchain()}:{os.environ['PATH']}", **extra)
