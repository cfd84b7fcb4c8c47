# SPDX-License-Identifier: GPL-2.0-only
"""The cache and TLB operations that the real EL2 executes, with their barriers and in their order.

The emulator needs few of them, and the model stands in for the code that has them. Each test names
what the architecture asks for. Rcore is free to do more, and to order the rest as it likes.
"""

import itertools
import tempfile
from typing import NamedTuple

import pytest

from tests.harness.rigs import a64
from tests.harness.rigs.host import PAGE, RAM_BASE, sh
from tests.harness.rigs.hostile import compromised_host, do, rcore_area
from tests.hostile.bare import Protected
from tests.hostile.trace import Run, Stay, Trace
from tools.lab import HostError

slow = pytest.mark.slow("maintenance")

# This core has lines of 64 bytes, and an erratum that asks for a second invalidation.
CPU = "cortex-a76"
LINE = 64
CPUS = 2
# The boot code cleans its stack by the smallest line that any core has, all but its own frame.
SMALLEST_LINE = 16
LARGEST_BOOT_FRAME = 64

END_INVALIDATION = "dsb ish; tlbi vale2is; dsb ish; isb"
INVALIDATE_STAGE_2 = f"tlbi vmalls12e1is; {END_INVALIDATION}"
INVALIDATE_CODE = "ic ialluis; dsb ish"
OPEN_WINDOW = "dsb nshst; isb"
PUBLISH_TABLES = "dsb ishst"
# One ISB ends the invalidation, and one follows the write that turns the MMU on.
TURN_MMU_ON = "isb; tlbi alle2; dsb nsh; isb x2; ic iallu; dsb nsh; isb"


def clean(size, line=LINE):
    return f"dc civac x{size // line}; dsb sy"


def invalidate(pages):
    return f"tlbi ipas2le1is x{pages}; dsb ish; tlbi vmalle1is; {END_INVALIDATION}"


def scrub(pages):
    return f"{OPEN_WINDOW}; {'dc zva; dc civac; ' * (pages * PAGE // LINE)}dsb sy"


def close_window(pages):
    invalidation = "tlbi vale2" if pages == 1 else "tlbi alle2"
    return f"dsb nshst; {invalidation}; dsb nsh; isb"


def steps(host):
    """Names each step when it has been taken."""
    yield "boot"
    sh(host, "cd /sys/devices/system/cpu/cpu1; echo 0 >online; echo 1 >online")
    yield "start"
    with Protected(host, a64.STORE, pages=4) as vm:
        yield "load"
        vm.run()
        yield "run"
        [frame] = do(host, ("allocate",))
        vm.must("VM_DONATE", RAM_BASE + PAGE, frame + PAGE, PAGE)
        yield "donate one"
        vm.must("VM_DONATE", RAM_BASE + 2 * PAGE, frame + 2 * PAGE, 2 * PAGE)
        yield "donate two"
    yield "destroy"
    with pytest.raises(HostError, match="the host stopped"):
        host.run("poweroff -f")
    yield "power off"


class Traced(NamedTuple):
    stays: dict[str, list[Stay]]  # by step
    trace: Trace

    def doing(self, step, *sequences):
        """Gives the stays of a step that have those sequences, and fails if none has."""
        found = [stay for stay in self.stays[step] if stay.does(*sequences)]
        assert found, f"{sequences} is in none of {sorted(set(map(repr, self.stays[step])))}"
        return found

    def taking(self, step, pages, *sequences):
        """Gives the one stay that takes frames from the host, and then has those sequences."""
        # The first frame to leave a block splits it.
        ways = (INVALIDATE_STAGE_2, invalidate(pages))
        stays = self.stays[step]
        (stay,) = (stay for stay in stays if any(stay.does(way, *sequences) for way in ways))
        return stay

    def every_stay(self):
        return [stay for stays in self.stays.values() for stay in stays]


@pytest.fixture(scope="module")
def traced(kernel):
    with tempfile.TemporaryFile() as scratch:
        trace = Trace(kernel, scratch)
        machine = {"cpu": CPU, "cpus": CPUS, "qemu": trace.arguments()}
        with compromised_host(kernel, "krustvm", **machine) as host:
            rcore, _ = rcore_area(host)
            return Traced({step: trace.take(rcore) for step in steps(host)}, trace)


@pytest.mark.parametrize(
    ("executed", "verdict"),
    [
        ("dc civac; dc civac; dsb ish; ic iallu", True),
        ("isb; dc civac; dc civac; dc civac; dsb sy; isb; ic iallu; eret", True),
        ("dc civac; dsb ish; ic iallu", False),
        ("dc civac; dc civac; dsb nsh; ic iallu", False),
        ("dc civac; dc civac; isb; dsb ish; ic iallu", False),
        ("ic iallu; dc civac; dc civac; dsb ish", False),
    ],
)
def test_stay_may_do_more_than_a_rule_asks_but_not_less(executed, verdict):
    assert Stay(executed.split("; ")).does("dc civac x2; dsb ish", "ic iallu") == verdict


@slow
def test_boot_drops_old_lines_and_cleans_the_secret_and_its_stack(traced):
    drop_old_lines = "dsb sy; dc ivac; dsb sy"
    secret = clean(LINE)
    stack = clean(traced.trace.stack_bytes - LARGEST_BOOT_FRAME, SMALLEST_LINE)
    traced.doing("boot", drop_old_lines, TURN_MMU_ON, secret, f"{stack}; eret")


@slow
@pytest.mark.parametrize(("step", "cpus"), [("boot", CPUS), ("start", 1)])
def test_cpu_that_joins_or_starts_drops_its_translations_and_instructions(traced, step, cpus):
    assert len(traced.doing(step, TURN_MMU_ON, "tlbi alle1; ic iallu; dsb nsh; isb")) == cpus


@slow
def test_load_invalidates_and_cleans_before_it_maps(traced):
    cleaned = f"{OPEN_WINDOW}; {clean(PAGE)}"
    stay = traced.taking("load", 1, cleaned, INVALIDATE_CODE, PUBLISH_TABLES)
    assert stay.does(cleaned, close_window(1))


@slow
@pytest.mark.parametrize(("step", "pages"), [("donate one", 1), ("donate two", 2)])
def test_donation_invalidates_zeroes_and_cleans_before_it_maps(traced, step, pages):
    stay = traced.taking(step, pages, scrub(pages), INVALIDATE_CODE, PUBLISH_TABLES)
    assert stay.does(scrub(pages), close_window(pages))


@slow
def test_vcpu_starts_on_an_empty_tlb_and_instruction_cache(traced):
    # The ISB makes the invalidation act on the guest's VMID.
    traced.doing("run", "isb; tlbi vmalle1; ic iallu; dsb nsh")


@slow
def test_guests_own_accesses_and_maintenance_end_before_the_host_has_the_cpu(traced):
    # The second ISB comes before the read of the counter.
    traced.doing("run", "dsb sy; isb x2")


@slow
def test_teardown_cleans_the_vcpu_and_retires_the_vmid_before_it_scrubs(traced):
    stays = traced.stays["destroy"]
    # One clean is of the vCPU's registers, and one of the arguments that started it.
    retired = traced.doing("destroy", clean(LINE), clean(LINE), INVALIDATE_STAGE_2)[0]
    scrubbed = traced.doing("destroy", scrub(1), INVALIDATE_CODE, PUBLISH_TABLES)[0]
    assert scrubbed.does(scrub(1), close_window(1))
    assert not any(stay.does("dc zva") for stay in stays[: stays.index(retired)])
    assert not retired.does("dc zva", INVALIDATE_STAGE_2)


@slow
def test_power_off_cleans_the_keys_and_each_cpus_guest_stack(traced):
    keys = clean(LINE)
    guest_stack = clean(traced.trace.stack_bytes // 2)
    traced.doing("power off", keys, *[guest_stack] * CPUS, "smc")


@slow
def test_tables_are_written_out_before_each_invalidation_of_stage_2(traced):
    checked = 0
    for stay in traced.every_stay():
        # An ISB follows the choice of the VMID.
        runs = [Run("entry", 1), *(run for run in stay.runs if run.name != "isb")]
        for before, run in itertools.pairwise(runs):
            if run.name in ("tlbi vmalls12e1is", "tlbi ipas2le1is"):
                assert before.serves_as(Run("dsb ish", 1)), stay
                checked += 1
    assert checked


@slow
def test_image_has_no_operation_that_these_steps_leave_out(traced):
    executed = {run.name for stay in traced.every_stay() for run in stay.runs}
    names = traced.trace.names.values()
    operations = {name for name in names if name.startswith(("dc ", "ic ", "tlbi "))}
    assert operations and operations <= executed
