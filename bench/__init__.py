# SPDX-License-Identifier: GPL-2.0-only
"""Benchmarks. They count instructions, since the emulator's time says little about hardware."""
