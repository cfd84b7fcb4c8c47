# SPDX-License-Identifier: GPL-2.0-only
"""`make rpi4`."""

from boards.rpi4 import card
from linux.kernel import Spec
from tools.common import show_products

show_products(lambda: {"SD card": card.build(Spec.rpi4())})
