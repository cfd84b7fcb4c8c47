# SPDX-License-Identifier: GPL-2.0-only
"""Service VMs, their clients, and the log."""
