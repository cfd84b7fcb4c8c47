# SPDX-License-Identifier: GPL-2.0-only
"""`make demo`: root searches a guest for its secrets, under mainline KVM and under KrustVM."""
