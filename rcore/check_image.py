# SPDX-License-Identifier: GPL-2.0-only
"""Checks what the linker cannot: that rcore.elf can relocate itself, that its stack fits, and that
it runs on every Armv8.0 core.

Usage: check_image.py OBJDUMP READELF RCORE_ELF
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass, field

# Each starts on an empty stack. The last three can run while there are guests.
LATER_ENTRIES = ("rcore_wake_entry", "rcore_host_entry", "rcore_fault_entry")
ENTRIES = ("rcore_boot_entry", "rcore_join_entry", *LATER_ENTRIES)
# Steps down to the half of the stack that another CPU may wipe.
GUEST_STACK = "on_guest_stack"
LABEL = re.compile(r"([0-9a-f]+) <(.+)>:")
TARGET = re.compile(r"([0-9a-f]+) <")
BRANCH = re.compile(r"(bl?|b\.\w+|[ct]bn?z)\s")
PUSH = re.compile(r"\[sp, #-(\d+)\]!")
SUBTRACT = re.compile(r"sub\s+sp, \w+, #(0x[0-9a-f]+)(, lsl #12)?")
SETS_SP = re.compile(r"(?!add\s)\w+\s+sp,")
PLACE = re.compile(r"[0-9a-f]+ <.*>")
CHOSEN_AT_RUN_TIME = re.compile(r"hardware.*fp.*(load|save)_sve")
# Data; hints, which older cores ignore; and system registers, each of which has a feature test.
UNCHECKED = re.compile(r"\.word|udf|clearbhb|clrbhb|hint|msr|mrs")
JUMP_TABLE = re.compile(r"add\s+(x\d+), x\d+, x\d+(, lsl #2)?")


class ImageError(Exception):
    """The image breaks a rule."""


@dataclass
class Function:
    """The most stack that a function takes itself, and where it can go."""

    frame: int = 0
    callees: set[str] = field(default_factory=set)


def parse(disassembly: str) -> dict[str, Function]:
    """Reads the call graph. Anything that would make it incomplete is an error."""
    functions: dict[str, Function] = {}
    labels = [(int(start, 16), name) for start, name in LABEL.findall(disassembly)]
    name = ""
    jump_registers: set[str] = set()
    for line in disassembly.splitlines():
        if label := LABEL.fullmatch(line):
            name = label[2]
            functions[name] = Function()
            jump_registers.clear()
        if ":\t" not in line or not name:
            continue
        text = line.split(":\t", 1)[1].strip()
        function = functions[name]
        if push := PUSH.search(text):
            function.frame += int(push[1])
        elif subtract := SUBTRACT.match(text):
            function.frame += int(subtract[1], 16) << (12 if subtract[2] else 0)
        elif SETS_SP.match(text) and name not in ENTRIES:
            raise ImageError(f"{name} moves the stack by an unknown amount: {text}")
        elif table := JUMP_TABLE.fullmatch(text):
            jump_registers.add(table[1])
        elif text.startswith("blr") or (text[:3] == "br\t" and text[3:] not in jump_registers):
            raise ImageError(f"{name} makes an indirect call, which cannot be followed: {text}")
        elif BRANCH.match(text) and (target := TARGET.search(text)):
            _, callee = max(place for place in labels if place[0] <= int(target[1], 16))
            if callee != name or text.startswith("bl\t"):
                function.callees.add(callee)
    return functions


def depth(functions: dict[str, Function], path: tuple[str, ...]) -> int:
    """The most stack that the last function of `path` and its callees take."""
    function = functions[path[-1]]
    deepest = 0
    for callee in function.callees.difference(ENTRIES):
        if callee in path:
            raise ImageError(f"{callee} is recursive")
        deepest = max(deepest, depth(functions, (*path, callee)))
    return function.frame + deepest


def check_instructions(disassembly: str, assembler: str) -> None:
    """Has the assembler say whether a Cortex-A72 without the crypto extension knows each one."""
    source, name = [".arch armv8-a"], ""
    for line in disassembly.splitlines():
        if label := LABEL.fullmatch(line):
            name = label[2]
        elif ":\t" in line and not CHOSEN_AT_RUN_TIME.search(name):
            text = line.split(":\t", 1)[1].split("//")[0].strip()
            if text.startswith("adrp"):
                raise ImageError(f"{name} has an ADRP, which a Cortex-A53 can get wrong")
            if not UNCHECKED.match(text):
                source.append(f"{PLACE.sub('.', text)} // in {name}")
    done = subprocess.run(
        [assembler, "-o", os.devnull],
        input="\n".join([*source, ""]),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        found = re.search(r":(\d+): Error", done.stderr)
        reason = source[int(found[1]) - 1] if found else done.stderr
        raise ImageError(f"a Cortex-A72 lacks this instruction: {reason}")


def check(disassembly: str, relocations: str, stack_size: int) -> int:
    """Returns the worst-case use of the stack, in bytes."""
    if other := set(re.findall(r"R_AARCH64_\w+", relocations)) - {"R_AARCH64_RELATIVE"}:
        raise ImageError(f"start.S cannot apply {', '.join(sorted(other))}")
    functions = parse(disassembly)
    # A guest's exception comes back on the stack of the call that entered it.
    functions["rcore_enter_guest"].callees.add("rcore_guest_vectors")
    worst = max(depth(functions, (entry,)) for entry in ENTRIES)
    if worst > stack_size:
        raise ImageError(f"the stack may need {worst} bytes, and has {stack_size}")
    if gates := [name for name in functions if GUEST_STACK in name]:
        upper = functions | {name: Function() for name in gates}
        if (need := max(depth(upper, (entry,)) for entry in LATER_ENTRIES)) > stack_size // 2:
            raise ImageError(f"the host's calls may need {need} bytes, over half of the stack")
    return worst


def main(objdump: str, readelf: str, image: str) -> None:
    def dump(*command: str) -> str:
        return subprocess.check_output([*command, image], text=True)

    size = re.search(r"^([0-9a-f]+) .*\brcore_stack_size$", dump(objdump, "-t"), re.MULTILINE)
    try:
        if not size:
            raise ImageError("there is no rcore_stack_size")
        disassembly = dump(objdump, "-d", "--no-show-raw-insn")
        worst = check(disassembly, dump(readelf, "-rW"), int(size[1], 16))
        check_instructions(disassembly, objdump.removesuffix("objdump") + "as")
    except ImageError as error:
        sys.exit(f"{image}: {error}")
    print(f"  CHECK   {image}: at most {worst} of {int(size[1], 16)} bytes of stack")


if __name__ == "__main__":
    main(*sys.argv[1:])
