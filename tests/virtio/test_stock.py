# SPDX-License-Identifier: GPL-2.0-only
"""A guest of Debian's own kernel, which knows nothing of KrustVM, through its whole life.

`test_devices.py` has each device on each bus for it, and `paravisor/tests/` a hostile device.
"""

import re
from pathlib import Path

import pytest

from tests.harness.rigs.host import (
    MIB,
    PAGE,
    Log,
    boot,
    counters,
    eventually,
    physical_addresses,
    resources,
    sh,
    vm_of,
)
from tests.harness.rigs.hostile import do, hostile
from tests.harness.rigs.stock import IMAGE, StockGuest, stock_host
from tests.harness.rigs.virtio import (
    FETCH_AND_RETURN,
    HOST_RAM,
    Bus,
    came_back,
    checksum,
    connect,
    on_both_vcpus,
    serve_data,
)
from tools.demo import devices, requests
from tools.demo.requests import SLOW_DISK
from tools.demo.secrets import complement
from tools.lab import debian
from tools.lab.guest import Guest, GuestError
from tools.lab.programs import c_program

pytestmark = pytest.mark.slow("stock")

PROGRAMS = Path(__file__).with_name("programs")
QUEUE = "info virtio-queue-status /machine/peripheral/vda/virtio-backend 0"
MARK = slice(32, 40)


def programs():
    kexec = debian.programs("kexec-tools", "/sbin/kexec")
    kexec["/lib/ld-linux-aarch64.so.1"] = kexec["/lib/aarch64-linux-gnu/ld-linux-aarch64.so.1"]
    return {"/bin/debuggee": c_program(PROGRAMS / "debuggee.c"), **kexec, **requests.guest_files()}


@pytest.fixture(scope="module")
def host(kernel):
    unmarked = bytearray(kernel.image.read_bytes())
    assert unmarked[MARK] == b"KrustVM\0"
    unmarked[MARK] = bytes(8)
    files = {"/guest/unmarked": bytes(unmarked)}
    with stock_host(kernel, drivers=["nvme"], files=files, guest_files=programs()) as host:
        yield host


def does_io(guest):
    connect(guest)
    serve_data(guest.host)
    sh(guest, on_both_vcpus("blockcheck /dev/vda $n 10") + FETCH_AND_RETURN)
    return came_back(guest.host)


def ram_bytes(guest):
    lines = re.findall(r"(?m)^(\w+)-(\w+) : (?:System RAM|reserved)", sh(guest, "cat /proc/iomem"))
    return sum(int(last, 16) + 1 - int(first, 16) for first, last in lines)


def copies_found(host, word):
    status, matches, *_ = hostile(host, "scan", *HOST_RAM, complement(word))
    assert status == 0
    return matches


def wait_to_see(host, words):
    eventually(lambda: copies_found(host, words.sent) > 256 * 128, "the requests")


def test_qemus_default_card_works_and_the_paravisor_takes_at_most_4_percent(host):
    sh(host, "mkdir -p /tmp/www; cp /tmp/data /tmp/www; httpd -p 127.0.0.1:8080 -h /tmp/www")
    guest = StockGuest(host, memory="512M")
    guest.command = [word for word in guest.command if word not in ("-nic", "none", "-display")]
    guest.command += ["-display", "none"]
    with guest:
        sh(guest, "ip link set eth0 up; ip addr add 10.0.2.15/24 dev eth0")
        fetched = checksum(guest, "wget -q -O - http://10.0.2.2:8080/data")
        assert fetched == checksum(host, "cat /tmp/data")
        assert 0.96 * 512 * MIB <= ram_bytes(guest) < 512 * MIB


@pytest.mark.parametrize(
    ("bus", "option", "is_modern"),
    [
        (Bus("pci"), "virtio-pci.disable-modern=on", "0"),
        (Bus("mmio"), "virtio-mmio.force-legacy=false", "1"),
    ],
    ids=["legacy-pci", "modern-mmio"],
)
def test_io_works_on_the_transports_that_are_not_the_default(host, bus, option, is_modern):
    with StockGuest(host, args=["-global", option, *bus.disk(), *bus.net()]) as guest:
        version_1 = sh(guest, "cut -c 33 /sys/bus/virtio/devices/*/features").split()
        assert version_1 == [is_modern] * 2
        assert does_io(guest)


@pytest.mark.parametrize(("cpu", "vector_bytes"), [("cortex-a72", 16), ("max,pauth=off", 64)])
def test_copies_leave_the_guests_vector_registers_as_they_were(kernel, cpu, vector_bytes):
    files = {"/bin/vectors": c_program(PROGRAMS / "vectors.c")}
    with (
        stock_host(kernel, cpu=cpu, guest_files=files) as host,
        StockGuest(host, cpus=1, args=Bus().disk()) as guest,
    ):
        assert int(sh(guest, "vectors /dev/vda")) == vector_bytes


def test_a_mainline_host_finds_what_lies_beside_a_request(kernel):
    with (
        stock_host(kernel, "nvhe", guest_files=programs()) as host,
        StockGuest(host, args=Bus().disk(SLOW_DISK)) as guest,
        requests.in_flight(guest, "/dev/vda") as words,
    ):
        wait_to_see(host, words)
        assert copies_found(host, words.beside) > 0


def test_host_sees_a_request_while_it_is_in_flight_and_nothing_else(host):
    with StockGuest(host, args=Bus().disk(SLOW_DISK)) as guest:
        with requests.in_flight(guest, "/dev/vda") as words:
            wait_to_see(host, words)
            assert [copies_found(host, words.beside) for _ in range(3)] == [0, 0, 0]
        assert (copies_found(host, words.sent), copies_found(host, words.beside)) == (0, 0)


def test_a_debugger_in_the_guest_has_breakpoints_watchpoints_and_steps(host):
    with StockGuest(host) as guest:
        assert "found 6 breakpoint and 4 watchpoint registers" in sh(guest, "dmesg")
        assert sh(guest, "debuggee").split() == ["calls", "100", "stores", "100", "steps", "100"]


def test_a_wrong_used_id_stops_the_guest(host):
    log = Log(host)
    with StockGuest(host, args=Bus().disk(SLOW_DISK)) as guest:
        sh(guest, "taskset 1 dd if=/dev/vda of=/dev/null iflag=direct &")
        address = int(re.search(r"used: +(0x\w+)", guest.monitor(QUEUE))[1], 16)
        [used] = physical_addresses(guest, [address])

        def answer_wrongly():
            # QEMU may finish the request meanwhile, and then this has no effect.
            index = int(re.search(r"used_idx: +(\d+)", guest.monitor(QUEUE))[1])
            do(host, ("write", used + 4 + 8 * index, 999), ("write", used, (index + 1) << 16))
            return log.lines()

        eventually(answer_wrongly, "the paravisor to notice")
        log.wait("a virtio device of type 2 gave an impossible answer on queue 0")
        eventually(lambda: "paused (internal-error)" in guest.monitor("info status"), "the stop")


def test_a_device_whose_dma_cannot_be_served_is_hidden_and_named(host):
    log = Log(host)
    others = [
        *("-drive", "if=none,id=n,driver=null-co", "-device", "nvme,drive=n,serial=1,addr=8"),
        *("-device", "e1000e,romfile=,addr=9", "-device", "i6300esb,addr=a"),
    ]
    with StockGuest(host, args=[*others, *Bus().disk()]) as guest:
        shown = sh(guest, "cat /sys/bus/pci/devices/*/device").split()
        assert shown == ["0x0008", "0x1001", "0x25ab"]
        sh(guest, "blockcheck /dev/vda 0 5")
        for name in ("00:08.0 [1b36:0010]", "00:09.0 [8086:10d3]"):
            log.wait(f"PCI device {name} is hidden from the guest")
            assert name in guest.stderr()


@pytest.mark.parametrize("iommu", ["-M iommu=smmuv3", "-device virtio-iommu-pci"])
def test_a_virtual_iommu_is_refused_with_its_cause(host, iommu):
    with pytest.raises(GuestError, match=r"(?s)status 134.*cannot have a virtual IOMMU"):
        StockGuest(host, args=iommu.split()).start()


@pytest.mark.parametrize("bus", [Bus(), Bus("mmio", packed=True)], ids=str)
@pytest.mark.parametrize("reporting", [False, True], ids=["balloon", "reporting"])
def test_memory_that_the_guest_gives_up_returns_to_the_host(host, reporting, bus):
    fill = "mount -o remount,size=150M /tmp; head -c 104857600 /dev/zero >/tmp/fill"
    balloon = bus.device("virtio-balloon", f"free-page-reporting={'on' if reporting else 'off'}")
    before, log = resources(host), Log(host)
    with StockGuest(host, memory="384M", args=[*balloon, *Bus().disk()]) as guest:

        def resident():
            return counters(host, f"/proc/{guest.pid}/status")["RssAnon"] << 10

        sh(guest, fill)
        pages, size = vm_of(guest)["pages"], resident()
        sh(guest, "rm /tmp/fill")
        if not reporting:
            guest.monitor("balloon 160")
        eventually(lambda: resident() < size - 50 * MIB, "QEMU to shrink")
        assert vm_of(guest)["pages"] < pages - 50 * MIB // PAGE

        guest.monitor("balloon 384")
        eventually(lambda: "=384" in guest.monitor("info balloon"), "the balloon to empty")
        sh(guest, f"{fill}; blockcheck /dev/vda 0 10")
    assert (resources(host), log.lines()) == (before, [])


def test_devices_come_and_go_and_are_reset_without_a_leak(host):
    def plug(device):
        assert guest.monitor(f"device_add {device},id=new,bus=port1") == ""

    def unplug():
        guest.monitor("device_del new")
        eventually(lambda: '"new"' not in guest.monitor("info pci"), "the device to go")

    def rebind():
        for action in ("unbind", "bind"):
            sh(guest, f"echo 0000:01:00.0 >/sys/bus/pci/drivers/virtio-pci/{action}")
        sh(guest, "blockcheck /dev/vda 0 3")
        return vm_of(guest)["granted_pages"]

    log = Log(host)
    with StockGuest(host, args=["-device", "pcie-root-port,id=port1,chassis=1"]) as guest:
        plug("virtio-rng-pci")
        eventually(lambda: guest.run("head -c 8 /dev/hwrng >/dev/null").status == 0, "the device")
        unplug()
        guest.monitor("drive_add 0 if=none,id=disk,file=/dev/vda,format=raw")
        plug("virtio-blk-pci,drive=disk")
        eventually(lambda: guest.run("test -e /dev/vda").status == 0, "the disk")
        granted = [rebind() for _ in range(6)]
        assert granted[-1] == granted[-3]
        sh(guest, "echo 1 >/sys/bus/pci/devices/0000:01:00.0/reset")
        rebind()
    assert log.lines() == []


def test_guest_reboots_and_starts_another_kernel_by_kexec(host):
    share = ["-virtfs", "local,path=/guest,mount_tag=guest,security_model=none"]
    log = Log(host)
    with StockGuest(host, memory="512M", args=[*Bus().disk(), *Bus().net(), *share]) as guest:
        sh(guest, "while :; do blockcheck /dev/vda 0 100; done >/dev/null 2>&1 &")
        guest.type("reboot -f\n")
        guest.wait_prompt()
        sh(guest, "mkdir /guest; mount -t 9p -o trans=virtio,msize=262144 guest /guest")
        second = "--initrd=/guest/initrd --append='console=ttyAMA0 quiet second'"
        # Without UEFI, Linux goes on using the old LPI tables if its new image lies over them.
        sh(guest, f"/sbin/kexec --mem-min=0x50000000 --load {IMAGE} {second}")
        guest.type("/sbin/kexec --exec\n")
        guest.wait_prompt()
        assert "second" in sh(guest, "cat /proc/cmdline")
        assert does_io(guest)
        assert "ITS-" in sh(guest, "grep virtio /proc/interrupts")
    assert log.lines() == []


@pytest.mark.parametrize(
    ("image", "its", "has_all_ram"),
    [("Image", "on", True), ("unmarked", "on", False), ("unmarked", "off", False)],
)
def test_a_guest_that_grants_for_itself_keeps_its_own_path(host, image, its, has_all_ram):
    nvme = ["-drive", "if=none,id=n,file=/dev/vda,format=raw", "-device", "nvme,drive=n,serial=1"]
    with Guest(host, kernel=f"/guest/{image}", args=["-M", f"its={its}", *nvme]) as guest:
        eventually(lambda: guest.run("test -e /dev/nvme0n1").status == 0, "the disk")
        sh(guest, "blockcheck /dev/nvme0n1 0 5")
        assert (ram_bytes(guest) == 256 * MIB) == has_all_ram


@pytest.mark.parametrize(
    ("options", "args"),
    [
        pytest.param({"board": "gicv2"}, [], id="gicv2"),
        pytest.param({}, ["-M", "its=off"], id="no-its"),
        pytest.param({"version": "6.12", "inner_qemu": "10.0"}, [], id="6.12-qemu-10"),
        pytest.param({"version": "7.3", "inner_qemu": "11.1"}, [], id="7.3-qemu-11"),
        pytest.param({"cpu": "max,pauth-impdef=on"}, [], id="max"),
    ],
)
def test_io_works_on_other_machines(kernel, options, args):
    with stock_host(kernel, **options) as host:
        log = Log(host)
        with StockGuest(host, args=[*args, *Bus().disk(), *Bus().net()]) as guest:
            assert does_io(guest)
        assert log.lines() == []


def test_io_works_on_the_pi_4(kernel):
    files = {IMAGE: debian.stock_kernel()}
    drivers = debian.stock_modules("virtio_pci", "virtio_blk", "virtio_net")
    with boot(board="rpi4", memory="2G", files=files, guest_files=drivers) as host:
        word = devices.prepare(host)
        with StockGuest(host, args=devices.QEMU_ARGUMENTS) as guest:
            assert vm_of(guest)["kind"] == "protected"
            assert devices.use(guest) == devices.Transfers(word, word[::-1], "10.0.2.15", word)
