# SPDX-License-Identifier: GPL-2.0-only
"""The lab and what it shares with the kernel build."""
