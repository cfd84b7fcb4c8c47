# SPDX-License-Identifier: GPL-2.0-only
"""Tests that pytest runs."""
