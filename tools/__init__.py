# SPDX-License-Identifier: GPL-2.0-only
"""All that builds, packages, runs and checks KrustVM.

A package imports only those in the rows below its own. pyproject.toml states that as a contract,
and `make test` checks it.

    assurance   `make assurance`                     demo        `make demo`
    lab         the emulated host                    packaging   Debian packages and the SD card
    linux       the patched kernel                   images      initrds and file systems
    crates      Rcore, the shim, the service VMs and the command
    common      the cache, apt, Rust and child processes

These run on Debian's Python, with Debian's packages alone. `krustvm/` is not Python: it is the
source of the `krustvm` command.
"""
