# SPDX-License-Identifier: GPL-2.0-only
"""One owner, and one host for each file, with the images that the file's `images` builds."""

import pytest

from tests.harness.rigs.host import eventually, resources
from tests.harness.rigs.services import serving_host
from tests.harness.rigs.signed import Owner


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    return Owner(tmp_path_factory.mktemp("owner"))


@pytest.fixture(scope="module")
def shared_host(kernel, images):
    with serving_host(kernel, images) as host:
        yield host


@pytest.fixture
def host(shared_host):
    """Its disk is blank."""
    with shared_host.disk.open("r+b") as disk:
        disk.write(bytes(shared_host.disk.stat().st_size))
    before = resources(shared_host)
    yield shared_host
    eventually(lambda: resources(shared_host) == before, "all to be given back")
    assert "WARNING:" not in shared_host.log()
