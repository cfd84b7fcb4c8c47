# SPDX-License-Identifier: GPL-2.0-only
"""What runs the tests, and what they share."""
