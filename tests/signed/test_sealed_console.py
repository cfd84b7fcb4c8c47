# SPDX-License-Identifier: GPL-2.0-only
"""A guest with a sealed console leaves a log that its signer can read, and its host cannot."""

import re
import struct

import pytest

from tests.harness.rigs.host import boot, eventually, sh
from tests.harness.rigs.signed import refusal, signed_guest, slow
from tests.signed.samples import PAYLOAD, tiny_kernel, tiny_linux
from tools.common import CROSS_COMPILE
from tools.common.process import output
from tools.crates import shim
from tools.lab import debian
from tools.lab.guest import Guest
from tools.linux.tree import KRUSTVM_DIR

SEALED = "krustvm.sealed_console"
NO_SYSRQ = "sysctl.kernel.sysrq=0"
# With no initrd and no disk, Linux panics, and QEMU then ends.
CRASH = "console=ttyAMA0 quiet panic=-1"
PANIC = "Kernel panic - not syncing: VFS: Unable to mount root fs"


def crashing(owner, name, words, *options, version="6.1"):
    line = ("--append", f"{CRASH} {words}")
    return owner.build(debian.stock_kernel(version), *line, *options, name=name)


def host_with(*images, files=()):
    return boot(files={f"/lab/{image.name}": image for image in images} | dict(files))


def capture(host, image, *args):
    options = {"cpus": 1, "args": ["-no-reboot", *args], "wait": False, "timeout": 300}
    with signed_guest(host, image.name, **options) as guest:
        guest.wait_exit()
        return guest.console()


def opened(owner, console):
    return owner.ok("image", "log", owner.write("capture", console), "--key", "key")


def check_is_all_records(console):
    notice, *records = console.splitlines()
    assert "console is sealed" in notice and "krustvm image log" in notice
    assert records and all(re.fullmatch(r"krustvm-log-1 [\w+/]{236}", line) for line in records)


def test_panic_is_found_with_the_key_and_only_a_debug_console_shows_it_to_the_host(kernel, owner):
    sealed = crashing(owner, "sealed.img", SEALED)
    debug = crashing(owner, "debug.img", "krustvm.debug_console")
    with host_with(sealed, debug) as host:
        assert PANIC in capture(host, debug)
        console = capture(host, sealed)
    check_is_all_records(console)
    log = opened(owner, console)
    assert PANIC not in console and PANIC in log and "Call trace:" in log
    assert re.findall(r"\[krustvm: .*", log) == ["[krustvm: boot 1]"]


@pytest.mark.parametrize(
    ("given", "signed"),
    [
        (f"console=ttyAMA0 {SEALED}", f"console=ttyAMA0 {SEALED} {NO_SYSRQ}"),
        (f"{SEALED} -- console=a", f"{SEALED} console=ttyAMA0 {NO_SYSRQ} -- console=a"),
        (
            "earlycon ignore_loglevel console=ttyAMA0,9600 krustvm.sealed-console",
            f"earlycon ignore_loglevel console=ttyAMA0,9600 krustvm.sealed-console {NO_SYSRQ}",
        ),
    ],
)
def test_sealed_kernel_is_not_silenced_and_has_no_debug_console(laptop, given, signed):
    shown = laptop.inspect(laptop.build(laptop.write("tiny", tiny_linux()), "--append", given))
    assert shown["command_line"] == signed
    assert (shown["sealed_console"], shown["debug_console"]) == (True, False)


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        (SEALED, ["--debug-console"], "choose one of them"),
        (f"{SEALED} krustvm.debug_console", [], "choose one of them"),
        (SEALED, ["--policy", "pool"], "needs a paravisor"),
        (f"{SEALED}=0", [], "it needs no value"),
        (f"-- {SEALED}", [], "where it does nothing"),
        (f"console=ttyAMA0 console=hvc0 {SEALED}", [], "has console=hvc0, with which"),
        (f'"console=ttyAMA01" {SEALED}', [], "has console=ttyAMA01, with which"),
        (f"earlycon=pl011,0x9000000 {SEALED}", [], "has earlycon=pl011,0x9000000, with which"),
        (f"netconsole=@/,@/ {SEALED}", [], "has netconsole=@/,@/, with which"),
        (f"sysrq-always-enabled {SEALED}", [], "has sysrq_always_enabled, with which"),
    ],
)
def test_line_that_would_break_the_seal_is_refused(laptop, line, options, message):
    laptop.write("pool", 'dma_pool = "16M"')
    inputs = ("--kernel", laptop.write("tiny", tiny_linux()), "--key", "key", "--name", "test")
    assert message in laptop.error("image", "build", *inputs, "-o", "o", "--append", line, *options)


def test_inspect_does_not_take_a_broken_seal_for_one(laptop):
    image = laptop.build(laptop.write("tiny", tiny_linux()))
    shown = laptop.inspect(laptop.with_line(image, f"console=ttyAMA0 console=hvc0 {SEALED}"))
    assert (shown["sealed_console"], shown["debug_console"]) == (False, True)


def test_paravisor_leaves_the_fp_registers_to_the_guest(kernel):
    built = kernel.build / KRUSTVM_DIR / "paravisor.elf"
    code = output(f"{CROSS_COMPILE}objdump", "-d", "--no-addresses", "--no-show-raw-insn", built)
    before, borrower, after = re.split(r"(?s)<paravisor_copy_by_vectors>:\n(.*?)\n\n", code)
    registers = set(re.findall(r"[\t {\[]([a-z])\d+\b", re.sub(r"<.*|//.*", "", before + after)))
    assert registers == {"w", "x"}
    # That routine saves the registers that it borrows before it uses them, and ends with them back.
    saved, *used, restored = re.findall(r"(\w+)\t(.*\b[bhsdqvz]\d+\b.*)", borrower)
    borrowed = "{v0.16b-v3.16b}"
    assert (saved, restored) == (("st1", f"{borrowed}, [sp]"), ("ld1", f"{borrowed}, [sp], #64"))
    assert all(operands.startswith(f"{borrowed}, [x") for _, operands in used)


@slow
def test_shim_starts_no_image_whose_console_it_cannot_seal(kernel, owner):
    bare = owner.build(owner.write("bare", tiny_kernel()), name="bare.img")
    both = owner.build(owner.write("tiny", tiny_linux()), name="both.img")
    owner.with_line(bare, SEALED)
    owner.with_line(both, f"{SEALED} krustvm.debug_console")
    with host_with(bare, both) as host:
        for image in (bare, both):
            assert "its console cannot be sealed" in refusal(host, image.name)


@slow
def test_each_boot_has_its_own_key_and_an_early_console_is_sealed_too(kernel, owner):
    image = crashing(owner, "early.img", f"{SEALED} earlycon ignore_loglevel", version="6.12")
    with host_with(image) as host:
        first, second = capture(host, image), capture(host, image)
    check_is_all_records(first)
    log = opened(owner, first + second)
    assert re.findall(r"\[krustvm: .*", log) == ["[krustvm: boot 1]", "[krustvm: boot 2]"]
    assert log.count("Booting Linux") == log.count(PANIC) == 2


@slow
def test_programs_are_sealed_too_and_the_host_can_type_nothing(kernel, owner):
    # It says what it could read within a time in which the host has surely typed.
    script = "-- echo listening; read -t 20 line; echo heard [$line]"

    def run(words, has_spoken):
        image = owner.linux(debian.stock_kernel(), append=f"{words} {script}", name="typed.img")
        with host_with(image) as host, signed_guest(host, image.name, wait=False) as guest:
            eventually(lambda: has_spoken(guest.console()), "the program", 300)
            guest.type("typed\n")
            guest.wait_exit()
            return guest.console()

    assert "heard [typed]" in run("", lambda console: "listening" in console)
    console = run(SEALED, lambda console: console.count("\n") > 1)
    check_is_all_records(console)
    assert "heard []" in opened(owner, console)


@slow
def test_host_cannot_pass_its_uart_off_as_a_clock(kernel, owner):
    """Without the ids that the shim gives it, Linux believes the device over the tree."""
    gullible = shim.binary().read_bytes().replace(b"primecell-periphid", b"primecell-unheeded")
    control = crashing(owner, "control.img", SEALED, "--shim", owner.write("shim", gullible))
    sealed = crashing(owner, "sealed.img", SEALED)
    fdtput = debian.programs("device-tree-compiler", "/usr/bin/fdtput")
    with host_with(control, sealed, files=fdtput) as host:
        with Guest(host, cpus=1, args=["-M", "dumpdtb=/lab/dtb"], wait=False) as dump:
            dump.wait_exit()
        # The clock's node, which comes first, gets the UART's address. The UART's node gets that of
        # an empty PCI bus, which always seems ready to send.
        sh(
            host,
            """
            fdtput -t x dtb /pl031@9010000 reg 0 9000000 0 1000
            fdtput -t x dtb /pl011@9000000 reg 40 10800000 0 1000
            fdtput -t x dtb /pcie@10000000 reg 40 10000000 0 100000
            """,
        )
        assert PANIC in capture(host, control, "-dtb", "/lab/dtb")
        assert PANIC not in capture(host, sealed, "-dtb", "/lab/dtb")


@slow
def test_shim_wipes_its_stack(kernel, owner):
    # Prints 1 if any bit is set in the 64 KiB that start 0x1ee000 above its own page, and else 0.
    search = (0x10000001, 0x9274CC21, 0x9147B821, 0x91404022, 0xD2800000)
    search += (0xF8408423, 0xAA030000, 0xEB02003F, 0x54FFFFA3)
    search += (0xF100001F, 0x1A9F07E0, 0x1100C000, 0xD2A12001, 0x39000020, *PAYLOAD[-3:])
    program = owner.write("search", tiny_kernel(search))
    store_zeroes, nothing = struct.pack("<I", 0xA9007C3F), struct.pack("<I", 0xD503201F)
    careless = owner.write("shim", shim.alone().read_bytes().replace(store_zeroes, nothing))
    images = [
        owner.build(program, "--shim", careless, name="careless.img"),
        owner.build(program, name="careful.img"),
    ]
    with host_with(*images) as host:
        assert [capture(host, image) for image in images] == ["1", "0"]
