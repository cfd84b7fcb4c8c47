# SPDX-License-Identifier: GPL-2.0-only
"""A signed image under stock QEMU runs what its owner chose, or nothing."""

import base64
import contextlib
import re

import pytest

from tests.harness.rigs.host import MIB, RAM_BASE, boot, host_address, sh, status, vm_of
from tests.harness.rigs.signed import (
    COMMAND_LINE,
    MANIFEST,
    SHIM,
    SIGNATURE,
    refusal,
    signed_guest,
    signing_host,
    slow,
    told,
)
from tests.signed.samples import PAYLOAD, STORED, tiny_kernel
from tools.crates import shim
from tools.images import busybox
from tools.lab import debian
from tools.lab.guest import Guest, GuestError

PLANTED_AT = RAM_BASE + 200 * MIB


@pytest.fixture(scope="module")
def images(owner, kernel):
    small = ("--initrd", owner.write("small", b"initrd"))
    tiny = owner.write("tiny", tiny_kernel())
    policy = owner.write("policy", "max_vcpus = 1\n")
    soft = owner.write("shim", shim.without_sha2())
    return [
        owner.linux(kernel.image, append="mine"),
        owner.build(tiny, *small, name="tiny.img"),
        owner.build(tiny, "--policy", policy, name="one-cpu.img"),
        tiny,
        owner.build(tiny, *small, "--shim", soft, name="soft.img"),
        STORED / "image-1.img",
    ]


@pytest.fixture(scope="module")
def host(owner, images):
    with signing_host(owner, images) as host:
        yield host


def prints(host, image, **options):
    with signed_guest(host, image, wait=False, **options) as guest:
        guest.wait_exit()
        return guest.console()


def test_host_cannot_change_the_command_line_the_initrd_or_the_seeds(owner, images, host):
    sh(host, "mkdir -p x; echo planted >x/planted; (cd x; ls | cpio -o -H newc) >planted.cpio")
    disk = ["-drive", "file=/bin/busybox,format=raw,if=virtio,readonly=on"]
    sh(host, "(cat /guest/initrd; gzip <planted.cpio) >theirs")
    theirs = {"append": "theirs", "initrd": "/lab/theirs"}
    with Guest(host, **theirs) as plain:
        assert sh(plain, "cat /proc/cmdline /planted") == "console=ttyAMA0 quiet theirs\nplanted\n"
    # This has QEMU pass no seed, so the guest's is Rcore's.
    with signed_guest(host, args=[*disk, "-M", "dtb-kaslr-seed=off"], **theirs) as guest:
        shown, built = vm_of(guest), owner.inspect(images[0])
        assert shown["verified"]
        assert (shown["name"], shown["measurement"]) == (built["name"], built["measurement"])
        assert sh(guest, "cat /proc/cmdline; nproc") == "console=ttyAMA0 quiet mine\n2\n"
        assert guest.run("test -e /planted").status == 1
        assert "crng init done" in sh(guest, "dmesg | head -n 40")
        sh(guest, "cmp -n 1000000 /dev/vda /bin/busybox")
        guest.type("reboot -f\n")
        guest.wait_prompt()
        assert vm_of(guest)["verified"]


def changed(host, script):
    sh(host, f"cp tiny.img bad.img; {script}")
    return refusal(host, "bad.img")


def flip(original, at):
    byte = base64.b64encode(bytes([original[at] ^ 1 << at % 8])).decode()
    return f"echo {byte} | base64 -d | dd of=bad.img bs=1 seek={at} conv=notrunc 2>/dev/null"


def test_whole_image_runs_its_payload_signed_or_not(host):
    assert [prints(host, "tiny.img"), prints(host, "tiny")] == ["ran", "ran"]


def test_stored_image_of_format_1_still_runs(host):
    assert prints(host, "image-1.img") == "ran"


@pytest.mark.parametrize(
    ("at", "reason"),
    [
        (0, "its header or manifest is damaged"),
        pytest.param(4, "its header or manifest is damaged", marks=slow),
        pytest.param(56, "its header or manifest is damaged", marks=slow),
        pytest.param(MANIFEST, "its header or manifest is damaged", marks=slow),
        pytest.param(MANIFEST + 8, "its format is unknown", marks=slow),
        pytest.param(MANIFEST + 12, "its signature does not match", marks=slow),
        (COMMAND_LINE, "its signature does not match"),
        pytest.param(SIGNATURE + 5, "its signature does not match", marks=slow),
        (SHIM + 9, "its signature does not match"),
        (-8192, "the initrd has been changed"),
        pytest.param(-5000, "its padding changed", marks=slow),
        (-200, "the kernel has been changed"),
        pytest.param(-1, "the file has been cut", marks=slow),
    ],
)
def test_flipped_bit_ends_qemu_before_it_starts_and_says_why(host, images, at, reason):
    original = images[1].read_bytes()
    assert reason in changed(host, flip(original, at % len(original)))


@pytest.mark.parametrize(
    ("size", "reason"),
    [
        pytest.param("8", "is damaged", marks=slow),
        pytest.param("5000", "it has been changed or cut", marks=slow),
        ("$(($(wc -c <tiny.img) - 1))", "the file has been cut"),
    ],
)
def test_cut_file_is_refused(host, size, reason):
    assert reason in changed(host, f"truncate -s {size} bad.img")


@slow
@pytest.mark.parametrize("at", range(8, 24))
def test_flipped_bit_in_the_fields_that_place_the_image_ends_qemu(host, images, at):
    sh(host, f"cp tiny.img bad.img; {flip(images[1].read_bytes(), at)}")
    with signed_guest(host, "bad.img", wait=False) as guest:
        assert guest.wait_exit() != 0 and guest.console() == ""
        assert re.search("too large|Not enough space|could not load|damaged", guest.stderr())


def changed_in_ram(host, image, at):
    """Flips a bit once the host's own early check has passed, as a hostile host would."""
    original = image.read_bytes()
    at %= len(original)
    with signed_guest(host, image.name, args=["-S"], wait=False) as guest:
        # QEMU's boot code keeps the image's address there.
        start = int(guest.monitor(f"xp /1gx {RAM_BASE + 32:#x}").split()[-1], 16)
        place = f"of=/proc/{guest.pid}/mem seek={host_address(guest, start + at)}"
        sh(host, f"printf '\\{original[at] ^ 1:o}' | dd {place} bs=1 conv=notrunc")
        # QEMU does not live to answer.
        with contextlib.suppress(GuestError):
            guest.monitor("cont")
        return told(guest)


@pytest.mark.parametrize(
    ("at", "reason"),
    [
        (COMMAND_LINE, "Rcore refused a signed image: its signature does not match"),
        (-8192, "the shim refused a signed image: the initrd has been changed"),
        pytest.param(-5000, "the shim refused a signed image: the file has been cut", marks=slow),
        (-200, "the shim refused a signed image: the kernel has been changed"),
        pytest.param(-1, "the shim refused a signed image: the file has been cut", marks=slow),
    ],
)
def test_rcore_and_the_shim_do_not_rely_on_the_hosts_check(host, images, at, reason):
    assert changed_in_ram(host, images[1], at).startswith(reason)


def test_signed_image_is_refused_as_an_ordinary_vm(host):
    assert refusal(host, "tiny.img", kind="ordinary") == (
        "a signed image runs only in a protected VM; start it with krustvm run --protected"
    )


def test_arm64_builds_the_same_bytes(owner, host, images):
    key = (owner.folder / "key").read_text()
    sh(host, f"echo '{key}' >key; printf initrd >small")
    sh(host, "krustvm image build --kernel tiny --initrd small --name test --key key -o again.img")
    assert sh(host, "cmp again.img tiny.img") == ""


def test_cpu_without_sha2_instructions_checks_the_same(host, images):
    assert prints(host, "soft.img") == "ran"
    assert changed_in_ram(host, images[4], -200) == (
        "the shim refused a signed image: the kernel has been changed"
    )


def test_policy_refuses_more_vcpus(host):
    assert prints(host, "one-cpu.img", cpus=1) == "ran"
    assert "its policy allows fewer vCPUs" in refusal(host, "one-cpu.img")


@slow
def test_image_that_is_too_big_for_the_ram_is_refused_by_qemu_itself(host):
    with signed_guest(host, memory="8M", wait=False) as guest:
        assert guest.wait_exit() == 1 and "too large to fit in RAM" in guest.stderr()


@slow
def test_hosts_device_tree_gives_no_node_and_no_device_in_ram(owner, images):
    files = debian.programs("device-tree-compiler", "/usr/bin/fdtput")
    with boot(files=files | {"/lab/guest.img": images[0]}) as host:
        with Guest(host, args=["-M", "dumpdtb=/lab/dtb"], wait=False) as dump:
            dump.wait_exit()
        sh(host, "fdtput -p dtb /planted a 1; fdtput dtb /chosen linux,usable-memory-range 0 0 0 0")
        look = "find /proc/device-tree/ -name planted -o -name 'linux,usable*' | wc -l"
        with Guest(host, args=["-dtb", "/lab/dtb"]) as plain:
            assert sh(plain, look) == "2\n"
        with signed_guest(host, args=["-dtb", "/lab/dtb"]) as guest:
            assert sh(guest, look) == "0\n"
        sh(host, f"fdtput -t x dtb /virtio_mmio@a000000 reg 0 {PLANTED_AT:x} 0 200")
        assert "has a bad device" in refusal(host, args=["-dtb", "/lab/dtb"])


def test_machines_owner_fixes_the_signers_and_refuses_unsigned_guests(owner, images):
    owner.ok("key", "new", "other")
    stranger = owner.build(images[3], key="other", name="stranger.img")
    options = f"krustvm.signed_only krustvm.trust={'ab' * 32},{owner.signer}"
    with signing_host(owner, [*images[1:], stranger], append=options) as host:
        assert status(host)["signed_only"] and prints(host, "tiny.img") == "ran"
        assert "its signer is not in krustvm.trust=" in refusal(host, "stranger.img")
        assert "starts only signed images" in refusal(host, "tiny")


@slow
@pytest.mark.parametrize("keys", ["", "ab", "zz" * 32, "ab" * 32 + ",", ",".join(["ab" * 32] * 17)])
def test_mistyped_trust_keeps_kvm_off(kernel, keys):
    with boot(append=f"krustvm.trust={keys}") as host:
        assert status(host)["reason"].startswith("krustvm.trust= ")


@slow
def test_without_a_source_of_random_numbers_no_signed_guest_starts(owner, images):
    with signing_host(owner, images[1:], append="krustvm.fail=entropy") as host:
        assert "no source of random numbers" in refusal(host, "tiny.img")
        assert prints(host, "tiny") == "ran"


@slow
@pytest.mark.parametrize(
    "machine",
    [{"board": "gicv2"}, {"cpu": "max,pauth-impdef=on", "inner_qemu": "10.0"}],
    ids=["gicv2", "qemu-10"],
)
def test_signed_guest_does_io_on_other_machines(owner, images, machine):
    disk = ["-drive", "file=/bin/busybox,format=raw,if=virtio,readonly=on"]
    with (
        signing_host(owner, images[:1], machine=machine) as host,
        signed_guest(host, args=disk) as guest,
    ):
        sh(guest, "cmp -n 1000000 /dev/vda /bin/busybox")
        assert "MSI" in sh(guest, "grep virtio /proc/interrupts")


@slow
def test_under_mainline_kvm_the_shim_starts_nothing(owner, images):
    with signing_host(owner, images[1:], mode="nvhe") as host:
        assert [prints(host, "tiny.img"), prints(host, "tiny")] == ["", "ran"]


@slow
def test_hosts_other_pages_are_zeroed(owner, images):
    # Prints the low byte of the word at PLANTED_AT, plus 0x20.
    load = (0xD2A00001 | PLANTED_AT >> 16 << 5, 0x39400020, 0x11008000, 0xD2A12001, 0x39000020)
    plain = owner.write("reader", tiny_kernel((*load, *PAYLOAD[-3:])))
    plant = ["-device", f"loader,addr={PLANTED_AT:#x},data=0x41,data-len=1"]
    with signing_host(owner, [plain, owner.build(plain, name="reader.img")]) as host:
        assert [prints(host, name, args=plant) for name in ("reader", "reader.img")] == ["a", " "]


@slow
def test_kernel_lies_at_the_offset_that_its_header_asks_for(owner, kernel):
    # Prints bits 20:16 of its own address, plus 0x40.
    code = (0x10000000, 0xD3505000, 0x11010000, 0xD2A12001, 0x39000020, *PAYLOAD[-3:])
    plain = {
        offset: owner.write(f"{offset}", tiny_kernel(code, offset)) for offset in (0, 0x1080000)
    }
    images = [owner.build(file, name=f"{file.name}.img") for file in plain.values()]
    with signing_host(owner, images) as host:
        assert [prints(host, image.name) for image in images] == ["@", "H"]


@slow
def test_initrd_of_1_gib_is_checked_to_its_last_byte(owner, kernel, tmp_path):
    # The kernel skips the zeros between two archives.
    with (initrd := tmp_path / "initrd").open("wb") as file:
        file.seek(1024 * MIB)
        file.write(busybox.guest_initrd({}))
    image = owner.build(kernel.image, "--initrd", initrd, name=tmp_path / "big.img")
    last = SHIM + shim.alone().stat().st_size + initrd.stat().st_size - 1
    drive = ["-drive", f"file={image},format=raw,if=virtio"]
    with boot(memory="6G", qemu=drive) as host:
        sh(host, "cp /dev/vda /tmp/big.img; ln -s /tmp/big.img guest.img")
        with signed_guest(host, memory="1400M", timeout=900) as guest:
            assert vm_of(guest)["verified"]
        sh(host, f"printf x | dd of=guest.img bs=1 seek={last} conv=notrunc")
        assert "the initrd has been changed" in refusal(host, memory="1400M", timeout=900)
