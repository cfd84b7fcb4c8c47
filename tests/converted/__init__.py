# SPDX-License-Identifier: GPL-2.0-only
"""VMs from `krustvm image convert`, and their owner."""
