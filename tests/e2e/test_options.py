# SPDX-License-Identifier: GPL-2.0-only
"""A kernel whose Rcore has none of its options."""

import pytest

from tests.harness.rebuild import without
from tests.harness.rigs.host import Log, sh, status
from tests.harness.rigs.signed import Owner, refusal, signing_host
from tools.demo.secrets import Secrets, guest_files
from tools.lab.guest import Guest
from tools.linux.tree import KRUSTVM_DIR

OPTIONS = (
    "KRUSTVM_ASSIGN",
    "KRUSTVM_ATTESTATION",
    "KRUSTVM_LINKS",
    "KRUSTVM_MOVABLE",
    "KRUSTVM_ORDINARY",
    "KRUSTVM_SMMU",
)


@pytest.mark.slow("options", packages=["device-tree-compiler"])
def test_it_protects_guests_and_says_what_it_lacks(kernel, tmp_path):
    owner, rcore = Owner(tmp_path), kernel.build / KRUSTVM_DIR / "rcore.bin"
    signed, whole = owner.linux(kernel.image), rcore.stat().st_size
    options = {"machine": {"smmu": True}, "guest_files": guest_files()}
    append = "krustvm.default=ordinary krustvm.close_masters"
    with (
        without(kernel, *OPTIONS) as image,
        signing_host(owner, [signed], image=image, append=append, **options) as host,
    ):
        assert rcore.stat().st_size < whole * 0.6
        with Guest(host) as guest:
            secrets = Secrets.make(guest)
            assert secrets.in_registers() == (False, False)
            assert secrets.intact()

        found = status(host)
        assert (found["smmus"], found["dma_protected"]) == (0, False)
        assert (found["default_kind"], found["unsigned_only"]) == ("protected", True)
        assert "unsigned only" in sh(host, "krustvm status")
        assert "a kernel without CONFIG_KRUSTVM_SMMU" in host.log()
        assert "without CONFIG_KRUSTVM_ATTESTATION" in host.run("krustvm platform key").output
        assert refusal(host).endswith("without CONFIG_KRUSTVM_ATTESTATION")
        assert "CONFIG_KRUSTVM_ASSIGN" in host.run("krustvm run --device 8086:10c9 -- true").output
        log = Log(host)
        assert host.run("krustvm run --ordinary -- true").status == 2
        log.wait("needs a kernel with CONFIG_KRUSTVM_ORDINARY")
