# SPDX-License-Identifier: GPL-2.0-only
"""What `make test` runs: prepares a virtual environment and starts pytest in it."""

import os
import sys
import tomllib
from pathlib import Path

from tools.common import CHECKOUT, Error, apt, cache, say
from tools.common.process import output


def _virtual_environment() -> Path:
    pins = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["dependency-groups"]["test"]

    def make(folder: Path) -> None:
        apt.need("Python's venv module", ["python3-venv", "ca-certificates"])
        say(f"Installing {' '.join(pins)}")
        output(sys.executable, "-m", "venv", folder)
        output(folder / "bin/python", "-m", "pip", "install", *pins)

    return cache.made_once("venv", cache.digest(sys.version, *pins), make)


try:
    python = _virtual_environment() / "bin/python"
except (Error, OSError) as error:
    sys.exit(f"error: {error}")
os.chdir(CHECKOUT)
selection = ["-k", os.environ.get("KRUSTVM_SELECT", "")]
selection += ["--part", os.environ.get("KRUSTVM_PART", "")]
os.execv(python, [str(python), "-m", "pytest", "--durations=5", *selection, *sys.argv[1:]])
