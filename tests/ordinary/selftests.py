# SPDX-License-Identifier: GPL-2.0-only
"""Builds the kernel's own KVM selftests from its source, unchanged, and runs them in the lab."""

import os
import shutil
from contextlib import contextmanager

from tests.harness.rigs.host import boot
from tools.common import CROSS_COMPILE, apt, cache, say
from tools.common.process import output
from tools.linux.kernel import Spec

SUITE = "tools/testing/selftests/kvm"
# All that its Makefile reads. That writes beside the source, so it gets a copy.
_SOURCE = ("tools", "scripts", "arch/arm64/tools", "include/uapi")
# Where its tests are. Later versions have renamed the first folder to the second.
_PLACES = ("aarch64", "arm64", ".")
_SKIPPED = 4

# The number of the mode with 40 address bits and 4 KiB pages differs between versions.
_USUAL_MODE = "$(./dirty_log_test -h | grep 'PA-bits:40.* 4K' | cut -d: -f1)"
# These default to gigabytes or minutes. Both hosts get the same arguments.
ARGUMENTS = {
    "access_tracking_perf_test": "-b 16M",
    # With its default of 10 ms, a busy machine can miss a deadline.
    "arch_timer_edge_cases": "-i 1 -w 50",
    "demand_paging_test": "-b 16M",
    "dirty_log_perf_test": "-b 16M",
    "dirty_log_test": f"-i 4 -M dirty-log -m {_USUAL_MODE}",
    "kvm_page_table_test": "-b 16M",
    "memslot_modification_stress_test": "-b 16M",
    "memslot_perf_test": "-s 64 -l 1 -r 1",
}


def build(kernel, names=()):
    """Gives those programs, or else all, by name."""
    source = Spec().pristine()

    def make(folder):
        say("Building KVM's selftests")
        apt.need("rsync, for the kernel's headers", ["rsync"])
        copy = folder / "source"
        for part in _SOURCE:
            shutil.copytree(
                source.path / part, copy / part, symlinks=True, copy_function=shutil.copy
            )
        # 6.1's vgic_init includes this, which came to tools/ only later.
        if not (bitfield := copy / "tools/include/linux/bitfield.h").exists():
            shutil.copy(source.path / "include/linux/bitfield.h", bitfield)
        kernel.make("headers_install", f"INSTALL_HDR_PATH={copy}/usr", quiet=True)
        suite = copy / SUITE
        # A test with a common part is named after that.
        files = {file.stem: file for place in _PLACES for file in (suite / place).glob("*.c")}
        goals = [files[name].with_suffix("") for name in names if name in files]
        variables = ["ARCH=arm64", f"CROSS_COMPILE={CROSS_COMPILE}", f"OUTPUT={suite}"]
        # And its dirty_log_test uses a later name of this macro.
        if "TEST_ASSERT_EQ" not in (suite / "include/test_util.h").read_text():
            variables.append("EXTRA_CFLAGS=-DTEST_ASSERT_EQ=ASSERT_EQ")
        output("make", "-sC", suite, f"-j{os.cpu_count()}", *variables, *goals)
        for file in suite.rglob("*.c"):
            if (program := file.with_suffix("")).is_file():
                output(f"{CROSS_COMPILE}strip", "-o", folder / program.name, program)
        shutil.rmtree(copy)

    place = f"selftests/{source.name}-{'some' if names else 'all'}"
    folder = cache.made_once(place, cache.digest(source.revision, *_PLACES, *names), make)
    return {program.name: program for program in sorted(folder.iterdir())}


@contextmanager
def runner(programs, mode, **options):
    """Gives a function that runs one, and returns its verdict and the end of its output."""
    files = {f"/lab/{name}": program for name, program in programs.items()}
    with boot(mode=mode, memory="3G", files=files, **options) as host:

        def run(name, seconds):
            command = f"timeout -s KILL {seconds} ./{name} {ARGUMENTS.get(name, '')}"
            script = f"ulimit -n 4096; krustvm run --ordinary -- {command} >/tmp/out 2>&1"
            status, printed = host.run(
                f"{script}; s=$?; tail -n 25 /tmp/out; exit $s", seconds + 60
            )
            verdicts = {0: "passed", _SKIPPED: "skipped", 137: "timed out"}
            return verdicts.get(status, "failed"), printed

        yield run
