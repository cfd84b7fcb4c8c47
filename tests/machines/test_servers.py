# SPDX-License-Identifier: GPL-2.0-only
"""The host's own kernel on a server: UEFI, ACPI, KASLR, NUMA, and all of a recent CPU."""

import re
from pathlib import Path

import pytest

from tests.harness.rigs import assign
from tests.harness.rigs.host import boot, dump_dtb, put_in_dtb, sh, status, vm_of
from tests.harness.rigs.hostile import compromised_host, hostile
from tests.harness.rigs.stock import stock_host
from tools.common.process import output
from tools.demo.secrets import Secrets
from tools.lab.guest import Guest
from tools.lab.programs import c_program
from tools.linux.kernel import Spec, build

pytestmark = pytest.mark.slow("servers")

GIB = 1 << 30
NODES = 4
CPUS = "/sys/devices/system/cpu"
# QEMU has no debug frames. Its fw_cfg stands in, since the kernel has no driver for that.
DEBUG_FRAME = 0x0902_0000
OPEN_AND_CLOSED = [b"QEMU CFG", b"PRIVATE!"]
DEBUG_FRAME_TABLE = f"""DefinitionBlock ("", "SSDT", 2, "KRUST", "DEBUG", 1) {{
    Device (\\_SB.DBG0) {{
        Name (_HID, "ARMHC503")
        Name (_CRS, ResourceTemplate () {{ Memory32Fixed (ReadWrite, {DEBUG_FRAME:#x}, 0x1000) }})
    }}
}}"""


def node(number):
    # The emulator takes only the memory that is used.
    ram = f"memory-backend-ram,id=ram{number},size=16G,reserve=off"
    return ["-object", ram, "-numa", f"node,memdev=ram{number},cpus={4 * number}-{4 * number + 3}"]


@pytest.fixture(scope="module")
def server():
    numa = [word for number in range(NODES) for word in node(number)]
    machine = {"cpu": "neoverse-n1", "cpus": 16, "memory": "64G", "qemu": numa}
    with boot(linux=Spec.host(), uefi=True, **machine) as host:
        yield host


def test_rcore_takes_a_machine_with_acpi_kaslr_and_numa(server):
    assert "SRAT" in sh(server, "ls /sys/firmware/acpi/tables")
    assert server.run("test -e /sys/firmware/devicetree/base/cpus").status == 1
    assert "KASLR enabled" in server.log()
    assert sh(server, "cat /sys/devices/system/node/has_memory") == f"0-{NODES - 1}\n"
    assert (status(server)["state"], status(server)["cpus"]) == ("active", 16)
    assert int(sh(server, "grep MemTotal /proc/meminfo").split()[1]) << 10 > 62 * GIB


def test_guest_runs_on_16_vcpus_while_the_hosts_cpus_come_and_go(server):
    with Guest(server, cpus=16, memory="512M", timeout=900) as guest:
        secrets = Secrets.make(guest)
        for cpu in (15, 0, 6):
            sh(server, f"echo 0 >{CPUS}/cpu{cpu}/online")
            each = "for n in $(seq 0 15); do taskset -c $n cut -d' ' -f39 /proc/self/stat; done"
            assert sh(guest, each).split() == [str(n) for n in range(16)]
            sh(server, f"echo 1 >{CPUS}/cpu{cpu}/online")
        assert (vm_of(guest)["kind"], vm_of(guest)["vcpus"]) == ("protected", 16)
        assert secrets.intact()


def test_guest_of_16_gib_takes_memory_from_every_node(server):
    with Guest(server, memory="16G", timeout=900) as guest:
        assert vm_of(guest)["ram_bytes"] == 16 * GIB
        assert int(sh(guest, "grep MemTotal /proc/meminfo").split()[1]) << 10 > 15 * GIB
        sh(guest, "head -c 1048576 /dev/urandom >/tmp/seed")
        for number in range(NODES):
            sh(server, f"taskset -apc {4 * number}-{4 * number + 3} {guest.pid}")
            sh(guest, f"cat $(yes /tmp/seed | head -n 256) >/tmp/{number}")
        assert len(set(sh(guest, "md5sum /tmp/[0-9] | cut -c -32").split())) == 1
        ram = max(
            sh(server, f"cat /proc/{guest.pid}/numa_maps").splitlines(),
            key=lambda line: int(re.findall(r"anon=(\d+)|$", line)[0] or 0),
        )
        used = [int(pages) for pages in re.findall(r" N\d=(\d+)", ram)]
        assert len(used) == NODES and min(used) > 50_000, ram


def test_selftest_passes_with_the_hosts_own_kernel_as_its_guest():
    with boot(linux=Spec.host(), uefi=True, memory="2G", timeout=900) as host:
        assert "\n0 failed" in sh(host, "cd /tmp; krustvm selftest --kernel /guest/Image")


def test_guest_owns_a_disk_that_acpi_describes_through_vfios_modules(tmp_path):
    built = build(Spec.host())
    files = {
        f"/vfio/{module.name}": module for module in built.build.glob("drivers/vfio/**/vfio*.ko")
    }
    machine = {"uefi": True, "smmu": True, "qemu": assign.disk_behind_a_port(tmp_path)}
    with stock_host(
        built, linux=Spec.host(), drivers=["nvme"], memory="2G", files=files, **machine
    ) as host:
        assert "IORT" in sh(host, "ls /sys/firmware/acpi/tables")
        # Each round loads those whose symbols the last has brought.
        host.run("for _ in 1 2 3 4; do for module in /vfio/*; do insmod $module; done; done")
        assign.bind(host, assign.DISK, "vfio-pci")
        with assign.guest_with(host, assign.DISK, **assign.KERNELS["stock"]) as guest:
            assert vm_of(guest)["devices"] == [assign.DISK.address]
            assign.check(guest, assign.DISK)
            assert assign.tag_in(guest, assign.folder_in(guest, assign.DISK))


def debug_frame_reads(linux, **machine):
    """What a driver finds there, under mainline and under KrustVM."""
    for mode in ("nvhe", "krustvm"):
        with compromised_host(build(linux), mode, linux=linux, **machine) as host:
            yield hostile(host, "device", DEBUG_FRAME + 16)[1].to_bytes(8, "little")


@pytest.mark.slow("servers", packages=["acpica-tools"])
def test_debug_frame_in_acpi_is_closed_and_its_driver_survives(tmp_path):
    (tmp_path / "frame.asl").write_text(DEBUG_FRAME_TABLE)
    output("iasl", tmp_path / "frame.asl")
    files = {"/kernel/firmware/acpi/a.aml": tmp_path / "frame.aml"}
    assert list(debug_frame_reads(Spec.host(), uefi=True, files=files)) == OPEN_AND_CLOSED


@pytest.mark.slow("servers", packages=["device-tree-compiler"])
def test_debug_frame_in_the_device_tree_is_closed_and_its_driver_survives(tmp_path):
    dtb = dump_dtb(tmp_path / "dtb")
    put_in_dtb(dtb, "/debug", "compatible", "s", "arm,coresight-cpu-debug")
    put_in_dtb(dtb, "/debug", "reg", "u", 0, DEBUG_FRAME, 0, 4096)
    assert list(debug_frame_reads(Spec(), dtb=dtb)) == OPEN_AND_CLOSED


def test_host_keeps_its_cpus_features_beside_a_busy_guest():
    files = {"/bin/features": c_program(Path(__file__).parent / "programs/features.c")}
    machine = {"cpu": "max,pauth-impdef=on", "cpus": 1, "qemu": ["-M", "mte=on"]}
    with boot(linux=Spec.host(), files=files, **machine) as host, Guest(host, cpus=1) as guest:
        sh(guest, "while :; do :; done >/dev/null 2>&1 &")
        assert sh(host, "features") == "sve keys bti mte perf\n"
        assert vm_of(guest)["kind"] == "protected"
        # This CPU has VHE.
        assert "Hyp mode initialized" in host.log() or "Hyp nVHE mode" in host.log()
