# SPDX-License-Identifier: GPL-2.0-only
"""The hand-over and its boot options. If Rcore cannot start, KVM stays off and the host runs on."""

import re

import pytest

from tests.harness.rigs.host import MIB, backend, boot, sh, slow, status, vm_of
from tools.lab.guest import Guest

pytestmark = pytest.mark.usefixtures("kernel")

BOOT_NO_MPAM = 0x10
SWITCHES = [("", True), ("=1", True), ("=x", False)]


def logged(host):
    return re.findall(r"\] krustvm: (.*)\n", host.log())


def assert_kvm_is_off(host, reason):
    assert logged(host) == [f"KVM stays off: {reason}"]
    assert host.run("test -e /dev/kvm").status == 1
    assert status(host) == {"state": "failed", "reason": reason}
    shown = host.run("krustvm status")
    assert shown.status == 1 and reason in shown.output
    # A CPU that goes down and up again depends on the state that EL2 was left in.
    sh(host, "cd /sys/devices/system/cpu/cpu1; echo 0 >online; echo 1 >online; taskset 2 true")


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ("reserve", "no 18 MiB of RAM are free in one piece; reserve less at boot"),
        ("cpus", "a CPU was made to fail"),
        ("mmu", "Rcore refused to start: a machine that it cannot protect"),
        ("metadata", "Rcore refused to start: a machine that it cannot protect"),
    ],
    ids=["reserve", "cpus", "mmu", "metadata"],
)
def test_failed_step_leaves_kvm_off_and_the_host_running(step, reason):
    with boot(append=f"krustvm.fail={step}") as host:
        assert_kvm_is_off(host, reason)


def test_debug_option_names_each_step_before_it_is_taken():
    with boot(append="krustvm.debug") as host:
        steps = [line.split()[1] for line in logged(host) if line.startswith("debug: ")]
        assert steps == ["reserving", "checking", "copying", "after", "entering", *["handing"] * 3]


@pytest.mark.parametrize(
    ("value", "on"), [("=0", False), *(pytest.param(*row, marks=slow) for row in SWITCHES)]
)
def test_option_that_gives_up_a_promise_is_on_only_when_it_says_so(value, on):
    with boot(append=f"krustvm.debug krustvm.nompam{value}") as host:
        flags = int(re.search(r"entering Rcore .* flags (\w+)", host.log())[1], 16)
        assert bool(flags & BOOT_NO_MPAM) == on
        assert ("nompam takes no value, 0 or 1; using 0" in host.log()) == (value == "=x")


def test_host_without_el2_is_told_to_turn_it_on():
    with boot(el2=False) as host:
        reason = "the kernel was not started at EL2; turn virtualization on in the firmware"
        assert_kvm_is_off(host, reason)
        # Guests print this line too, so it must not be an error.
        assert sh(host, "dmesg -r | grep 'KVM stays off'").startswith("<6>")


@slow
def test_reserving_most_of_ram_is_refused():
    with boot(append="krustvm.reserve=600M") as host:
        assert_kvm_is_off(host, "krustvm.reserve= is more than half of the RAM; lower it")


@pytest.mark.parametrize(
    ("option", "warning"),
    [
        pytest.param(
            "kvm-arm.mode=nhve",
            "kvm-arm.mode is not krustvm, nvhe, protected or none; using krustvm",
            id="mode",
        ),
        *(
            pytest.param(
                f"krustvm.reserve{value}",
                "krustvm.reserve= needs a size such as 64M; using the default",
                id=f"reserve{value}",
                marks=slow,
            )
            for value in ("=lots", "=64MB", "")
        ),
        pytest.param(
            "krustvm.reserve=1M",
            "krustvm.reserve= can only raise the default of 18 MiB",
            id="reserve=1M",
            marks=slow,
        ),
    ],
)
def test_bad_option_is_named_and_leaves_the_protection_on(option, warning):
    with boot(append=option) as host:
        assert logged(host)[0] == warning and logged(host)[1].startswith("Rcore area at")
        now = status(host)
        assert (now["state"], now["reserved_bytes"]) == ("active", 18 * MIB)


@slow
def test_larger_reserve_admits_a_guest_that_the_default_pool_cannot_map():
    with boot(append="krustvm.reserve=64M") as host:
        assert status(host)["reserved_bytes"] == 64 * MIB
        # Only huge pages let a protected VM have more RAM than its host can pin.
        sh(host, "echo 160 >/proc/sys/vm/nr_overcommit_hugepages")
        ram = {"memory": "16G", "args": backend("memfd,hugetlb=on,reserve=off", 16 << 30)}
        # The host could not hold this guest's struct pages.
        with Guest(host, append="mem=256M", **ram) as guest:
            assert vm_of(guest)["ram_bytes"] == 16 << 30


@slow
@pytest.mark.parametrize(("mib", "cpus"), [(256, 1), (512, 8), (2048, 2), (8192, 4)])
def test_default_area_is_at_most_one_percent_of_ram_and_8_mib(mib, cpus):
    with boot(memory=f"{mib}M", cpus=cpus) as host:
        now = status(host)
        assert (now["state"], now["cpus"]) == ("active", cpus)
        assert now["reserved_bytes"] <= mib * MIB // 100 + 8 * MIB
        # Each page of the pool maps 2 MiB.
        assert now["pool_free_bytes"] * 512 >= mib * MIB


@slow
@pytest.mark.parametrize("mode", ["nvhe", "protected"])
def test_mainline_mode_boots_guests_without_rcore(mode):
    with boot(mode=mode) as host, Guest(host) as guest:
        assert sh(guest, "nproc") == "2\n"
        reason = f"the host was booted with kvm-arm.mode={mode}"
        assert status(host) == {"state": "off", "reason": reason}
        assert ("Protected nVHE mode initialized" in host.log()) == (mode == "protected")
        assert logged(host) == []
