# SPDX-License-Identifier: GPL-2.0-only
"""The demo, the Raspberry Pi's spin table, and builds that `make test` does not make."""

import re
import subprocess

import pytest

from linux.kernel import LAB_CONFIG, Spec, build
from linux.tree import KRUSTVM_DIR
from tests.e2e.rig import boot, sh, slow, status, vm_of
from tools.common import CHECKOUT, cache
from tools.lab.guest import Guest

pytestmark = pytest.mark.usefixtures("kernel")


@slow
def test_demo_finds_the_secrets_only_under_mainline_kvm():
    done = subprocess.run(
        ["tools/python", "-m", "tools.demo"], cwd=CHECKOUT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"QEMU's memory +(FOUND|not found)", done.stdout) == ["FOUND", "not found"]


@slow
def test_every_core_of_a_spin_table_runs_protected_guests():
    with boot(board="rpi4", memory="2G") as host, Guest(host, cpus=4) as guest:
        assert status(host)["cpus"] == 4
        assert (vm_of(guest)["vcpus"], sh(guest, "nproc")) == (4, "4\n")


@slow
@pytest.mark.parametrize("option", ["maxcpus=2", "nr_cpus=2", "nosmp"])
def test_core_that_waits_on_a_spin_table_prevents_the_hand_over(option):
    with boot(board="rpi4", memory="2G", append=option) as host:
        assert status(host)["reason"].startswith("an offline CPU waits at EL2; boot without")
        assert host.run("test -e /dev/kvm").status == 1


@pytest.mark.slow("builds")
def test_plain_make_rebuilds_rcore_when_a_rust_file_changes(kernel):
    source = kernel.tree / KRUSTVM_DIR / "rcore/src/boot.rs"
    rcore = kernel.build / KRUSTVM_DIR / "rcore.bin"

    def in_image():
        kernel.make("Image", quiet=True)
        assert rcore.read_bytes() in (kernel.build / "arch/arm64/boot/Image").read_bytes()
        return rcore.read_bytes()

    with cache.locked(kernel.build.parent.name):
        original, before = source.read_text(), rcore.read_bytes()
        try:
            source.write_text(original.replace("MIN_VMS: u64 = 16", "MIN_VMS: u64 = 17"))
            assert in_image() != before
        finally:
            source.write_text(original)
        assert in_image() == before


@pytest.mark.slow("builds")
def test_kernel_with_both_options_off_has_no_trace_of_krustvm():
    with cache.locked("configs") as folder:
        text = re.sub(r"CONFIG_KRUSTVM_\w+=y\n", "", LAB_CONFIG.read_text())
        text += "# CONFIG_KRUSTVM is not set\n# CONFIG_KRUSTVM_GUEST is not set\n"
        (folder / "off.config").write_text(text)
        off = build(Spec(config=folder / "off.config"))
    assert off.config()["KVM"] == "y"
    assert "krustvm" not in (off.build / "System.map").read_text()
