# SPDX-License-Identifier: GPL-2.0-only
"""The Raspberry Pi 4. See docs/raspberry-pi.md."""
