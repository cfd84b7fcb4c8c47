# SPDX-License-Identifier: GPL-2.0-only
"""What is special to one board."""
