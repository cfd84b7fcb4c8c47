# SPDX-License-Identifier: GPL-2.0-only
"""What `make kernel` runs."""

import sys

from linux import kernel
from tools.common import Error

try:
    built = kernel.build(kernel.Spec())
except (Error, OSError) as error:
    sys.exit(f"error: {error}")
except KeyboardInterrupt:
    sys.exit(130)
print(f"Image:        {built.image}\nPatched tree: {built.tree}\nBuild folder: {built.build}")
