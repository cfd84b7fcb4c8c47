# SPDX-License-Identifier: GPL-2.0-only
"""The host touches a guest's page. Each probe runs under mainline KVM too, where it works."""

import re
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness.rigs.host import PAGE, Log, backend, boot, eventually, sh, slow, vm_of
from tests.harness.rigs.pages import Pages
from tools.common.process import output
from tools.lab.guest import Guest

RAM = "/dev/shm/ram"
FILLER = (0, f"{int.from_bytes(b'PRIVATE!', 'little'):016x}\n")
SIGBUS = 128 + signal.SIGBUS
PEEK32 = Path(__file__).parent / "programs/peek32.s"
ARM32 = "arm-linux-gnueabihf"
CORE_DUMPS = "ulimit -c unlimited; echo 0x3f >/proc/self/coredump_filter; cd /tmp;"


@pytest.fixture(scope="module", params=["krustvm", "nvhe"])
def host(kernel, request):
    with boot(mode=request.param) as host:
        yield host


@pytest.fixture(scope="module")
def protected(host):
    return host.options.mode == "krustvm"


@pytest.fixture(scope="module")
def pages(host):
    with Guest(host, args=backend(f"file,mem-path={RAM},share=on")) as guest:
        yield Pages(guest)


def may_warn(host):
    """The kernel prints only ten of a VM's warnings in five seconds."""
    now = float(sh(host, "cat /proc/uptime").split()[0])
    times = re.findall(r"([\d.]+)\] krustvm: VM \d+: host ", host.log())
    return sum(float(time) > now - 6 for time in times) < 10


@pytest.fixture
def touched(host, protected, pages):
    """Gives a new page, and checks the log and the guest's view of its memory afterwards."""

    @contextmanager
    def touch(access):
        eventually(lambda: may_warn(host), "the end of the log's rate limit")
        page, log, before = pages.take(), Log(host), pages.changed()
        yield page
        if protected:
            vm = vm_of(pages.guest)["id"]
            log.wait(f"VM {vm}: host {access} private guest address {page.address:#x} in ")
        written = {page.address} if access == "wrote" and not protected else set()
        assert set(pages.changed()) - set(before) == written

    return touch


def peek(host, way, page):
    return host.run(f"peek {way} {RAM} {page.offset}")


def found(page):
    return (0, f"{page.word:016x}\n")


def test_load_raises_sigbus(host, protected, touched):
    with touched("read") as page:
        result = peek(host, "load", page)
        assert result.status == SIGBUS if protected else result == found(page)


def test_store_raises_sigbus(host, protected, touched):
    with touched("wrote") as page:
        assert peek(host, "store", page).status == (SIGBUS if protected else 0)


@pytest.mark.slow("e2e", packages=[f"binutils-{ARM32}"])
def test_load_by_an_aarch32_process_raises_sigbus(host, protected, touched, tmp_path):
    with touched("read") as page:
        program, symbol = tmp_path / "peek32", f"PAGE={page.offset // PAGE}"
        output(f"{ARM32}-as", "--defsym", symbol, "-o", f"{program}.o", PEEK32)
        output(f"{ARM32}-ld", "-s", "-o", program, f"{program}.o")
        sh(host, f"echo {program.read_bytes().hex()} | xxd -r -p >peek32; chmod +x peek32")
        assert host.run(f"./peek32 <{RAM} >word").status == (SIGBUS if protected else 0)
        assert sh(host, "od -An -tx8 word").strip() == ("" if protected else f"{page.word:016x}")


def test_system_call_that_reads_gives_efault(host, protected, touched):
    with touched("read") as page:
        refused = (1, "peek: write: Bad address\n")
        assert peek(host, "write", page) == (refused if protected else found(page))


def test_system_call_that_writes_gives_efault(host, protected, touched):
    with touched("wrote") as page:
        refused = (1, "peek: read: Bad address\n")
        assert peek(host, "read", page) == (refused if protected else (0, f"{0:016x}\n"))


def test_futex_operation_gives_efault_and_does_not_retry_for_ever(host, protected, touched):
    with touched("read") as page:
        refused = (1, "peek: futex: Bad address\n")
        assert peek(host, "futex", page) == (refused if protected else (0, f"{0:016x}\n"))


@pytest.mark.parametrize("way", ["process_vm_readv", "mem"])
def test_read_by_the_kernel_gives_filler(host, protected, touched, way):
    with touched("read") as page:
        assert peek(host, way, page) == (FILLER if protected else found(page))


def test_kcore_hides_the_page(host, protected, touched):
    with touched("read") as page:
        hidden = [FILLER, (0, f"{0:016x}\n")]
        assert peek(host, "kcore", page) in (hidden if protected else [found(page)])


def test_page_that_the_kernel_has_read_still_cannot_be_sent(host, protected, touched):
    with touched("read") as page:
        refused = (1, "peek: write: Bad address\n")
        assert peek(host, "mem-then-write", page) == (refused if protected else found(page))


def test_direct_io_fails_before_a_device_gets_the_page(host, protected, pages):
    page = pages.take()
    refused = (1, "peek: direct: Bad address\n")
    assert peek(host, "direct", page) == (refused if protected else found(page))


@pytest.mark.parametrize("way", ["mem-write", "process_vm_writev"])
def test_write_by_the_kernel_reaches_neither_the_guest_nor_a_reader(
    host, protected, pages, touched, way
):
    with touched("wrote") as page:
        assert peek(host, way, page).status == 0
    assert peek(host, "mem", page) == (FILLER if protected else (0, f"{0:016x}\n"))
    other = pages.take()
    assert peek(host, "mem", other) == (FILLER if protected else found(other))


@slow
def test_core_dump_holds_junk(host, protected, touched):
    with touched("read") as page:
        dumped = host.run(f"{CORE_DUMPS} peek abort {RAM} {page.offset}")
        assert dumped.status == 128 + signal.SIGABRT
        copies = sh(host, f"xxd -p /tmp/core | tr -d '\\n' | grep -c {in_bytes(page)} || true")
        assert sh(host, "head -c 4 /tmp/core; rm /tmp/core") == "\x7fELF"
        assert (copies == "0\n") == protected


def in_bytes(page):
    return page.word.to_bytes(8, "little").hex()


def test_child_of_a_vmm_inherits_junk(host, protected):
    log = Log(host)
    seen = dict(map(str.split, sh(host, "unlike_qemu fork").splitlines()))
    assert seen["guest"] == "5eed"
    assert (seen["child"] == "5eed") != protected
    if protected:
        assert re.match(r"VM \d+: host read ", log.wait("private guest address 0x1000 in ")[0])


@slow
def test_core_dump_of_qemu_holds_junk(host, protected):
    with Guest(host, memory="160M", prefix=CORE_DUMPS) as guest:
        secret = "$(head -c 16 /dev/urandom | md5sum | cut -c -32)"
        sh(guest, f'echo "secret-{secret}" >/tmp/secret')
        sh(host, f"kill -ABRT {guest.pid}")
        assert guest.wait_exit() == 128 + signal.SIGABRT
    assert int(sh(host, "stat -c %s /tmp/core")) > 160 << 20
    search = host.run("tr -d '\\0' </tmp/core | grep -qE 'secret-[0-9a-f]{32}'")
    sh(host, "rm /tmp/core")
    assert search.status == (1 if protected else 0)
