# SPDX-License-Identifier: GPL-2.0-only
"""rcore/check_image.py, on small images made by the real assembler and linker."""

import subprocess
import sys

import pytest

from rcore.check_image import ENTRIES
from tools.common import CHECKOUT, CROSS_COMPILE, apt
from tools.common.process import output

LEAF = "leaf: sub sp, sp, #64; add sp, sp, #64; ret"


@pytest.fixture
def check(tmp_path):
    """Links `code` after an entry that calls `work`, and gives the checker's status and output."""
    apt.need(f"{CROSS_COMPILE}as", ["binutils-aarch64-linux-gnu"])

    def run(code, *, stack=4096, entry="rcore_host_entry", vectors="ret"):
        lines = [f".global rcore_stack_size; .set rcore_stack_size, {stack}"] if stack else []
        lines += [f"{name}: {'bl work; ' * (name == entry)}eret" for name in ENTRIES]
        lines += ["rcore_enter_guest: eret", f"rcore_guest_vectors: {vectors}", code, ""]
        source, unlinked, image = (tmp_path / name for name in ("a.s", "a.o", "a.elf"))
        source.write_text("\n".join(lines))
        output(f"{CROSS_COMPILE}as", "-o", unlinked, source)
        output(f"{CROSS_COMPILE}ld", "-shared", "-o", image, unlinked)
        tools = (f"{CROSS_COMPILE}objdump", f"{CROSS_COMPILE}readelf")
        command = [sys.executable, CHECKOUT / "rcore/check_image.py", *tools, image]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        return done.returncode, (done.stdout + done.stderr).split("a.elf: ", 1)[-1].strip()

    return run


def fits(size, stack=4096):
    return 0, f"at most {size} of {stack} bytes of stack"


@pytest.mark.parametrize(
    ("prologue", "size"),
    [
        ("stp x29, x30, [sp, #-48]!", 48),
        ("str x30, [sp, #-16]!; sub sp, sp, #0x120", 0x130),
        ("sub sp, sp, #1, lsl #12", 4096),
        ("stp x29, x30, [sp, #16]", 0),
    ],
)
def test_every_way_to_take_stack_is_counted(check, prologue, size):
    assert check(f"work: {prologue}; ret") == fits(size)


@pytest.mark.parametrize("entry", ENTRIES)
def test_stack_that_may_overflow_is_refused_from_every_entry(check, entry):
    code = "work: sub sp, sp, #80; ret"
    assert check(code, stack=80, entry=entry) == fits(80, 80)
    assert check(code, stack=64, entry=entry) == (1, "the stack may need 80 bytes, and has 64")


def test_worst_case_is_the_deepest_chain_of_calls(check):
    code = "work: sub sp, sp, #16; bl wide; bl deep; ret\nwide: sub sp, sp, #80; ret\n"
    assert check(f"{code}deep: sub sp, sp, #32; bl leaf; ret\n{LEAF}") == fits(16 + 32 + 64)


@pytest.mark.parametrize(
    "branch", ["b leaf", "b.eq leaf", "cbz x0, leaf", "tbnz w0, #3, leaf", "b leaf + 4"]
)
def test_branch_into_another_function_counts_as_a_call(check, branch):
    assert check(f"work: {branch}; ret\n{LEAF}") == fits(64)


def test_guests_exception_is_counted_on_top_of_the_call_that_entered_it(check):
    code = "work: sub sp, sp, #32; bl rcore_enter_guest; ret"
    assert check(code, vectors="stp x0, x1, [sp, #-16]!; ret") == fits(48)


def test_loop_is_not_recursion(check):
    assert check("work: sub x0, x0, #1; cbnz x0, work; ret") == fits(0)


@pytest.mark.parametrize("code", ["work: bl work; ret", "work: bl other; ret\nother: b work"])
def test_recursion_is_refused(check, code):
    assert check(code) == (1, "work is recursive")


@pytest.mark.parametrize("call", ["blr x8", "br x8", "add x9, x9, x10, lsl #2; br x8"])
def test_indirect_call_is_refused(check, call):
    status, message = check(f"work: {call}")
    assert status == 1 and message.startswith("work makes an indirect call")


def test_jump_table_is_allowed_only_in_its_own_function(check):
    table = "work: add x9, x9, x10, lsl #2; br x9"
    assert check(table) == fits(0)
    status, message = check(f"{table}\nother: br x9")
    assert status == 1 and message.startswith("other makes an indirect call")


@pytest.mark.parametrize("move", ["mov sp, x9", "sub sp, sp, x9", "and sp, x9, #-64"])
def test_stack_move_of_unknown_size_is_refused(check, move):
    status, message = check(f"work: {move}; ret")
    assert status == 1 and message.startswith("work moves the stack by an unknown amount")


def test_only_relative_relocations_are_allowed(check):
    assert check("work: ret\n.data; .quad work") == fits(0)
    assert check("work: ret\n.data; .quad outside") == (1, "start.S cannot apply R_AARCH64_ABS64")


def test_image_that_does_not_state_its_stack_is_refused(check):
    assert check("work: ret", stack=None) == (1, "there is no rcore_stack_size")


def test_only_guests_may_reach_the_lower_half_of_the_stack(check):
    def image(size):
        return f"""
            work: bl on_guest_stack; bl other; ret
            on_guest_stack: sub sp, sp, #3072; ret
            other: sub sp, sp, #{size}; ret
        """

    assert check(image(2048)) == fits(3072)
    assert check(image(2064)) == (1, "the host's calls may need 2064 bytes, over half of the stack")


@pytest.mark.parametrize(
    "instruction",
    ["casal x0, x1, [x2]", "ldapr x0, [x1]", "aese v0.16b, v1.16b", "rdvl x0, #1", "dc cvap, x0"],
)
def test_instruction_that_a_cortex_a72_lacks_is_refused(check, instruction):
    status, message = check(f".arch armv8.5-a+sve+crypto\nwork: {instruction}; ret")
    assert status == 1
    assert message.expandtabs(1) == f"a Cortex-A72 lacks this instruction: {instruction} // in work"


def test_code_that_is_chosen_at_run_time_may_use_sve(check):
    assert check(".arch armv8-a+sve\nwork: ret; hardware_fp_load_sve: rdvl x0, #1") == fits(0)


def test_adrp_is_refused(check):
    assert check("work: adrp x0, work; ret")[1].startswith("work has an ADRP")
