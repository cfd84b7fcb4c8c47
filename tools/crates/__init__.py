# SPDX-License-Identifier: GPL-2.0-only
"""Builds the Rust crates: Rcore, the paravisor, the shim, the services and the command.

Cargo decides what is out of date by mtimes, and those differ among clones. So each crate is built
from a copy in the cache, in which a file is rewritten only when its contents change.
"""
