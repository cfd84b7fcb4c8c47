# SPDX-License-Identifier: GPL-2.0-only
"""Each benchmark runs in the lab. No figure is judged: that is for `make bench`."""

from xml.etree import ElementTree

import pytest

from bench import settings
from tests.benchmarks.rig import bench, check_all_ran

pytestmark = pytest.mark.slow("bench")


@pytest.mark.parametrize(
    "name", ["workloads", "life", "micro", "scale", "moves", "assigned", "services"]
)
def test_every_benchmark_gives_a_count_for_every_setup(kernel, tmp_path, name):
    groups = settings.read({"KRUSTVM_SELECT": name}).groups
    jobs = [(group, job) for group in groups for job in group.jobs]
    results = bench(tmp_path, f"T={name}")
    if skipped := results["about"].get("skipped, for want of memory"):
        pytest.skip(f"this machine has too little memory for {skipped}")
    check_all_ran(results, jobs, "instructions")
    table = (tmp_path / "results.md").read_text()
    for _, job in jobs:
        assert f"| {job.name}: " in table
        assert all(c["counts"]["instructions"] > 0 for (c,) in results["costs"][job.name].values())
    charts = {"workloads": ["over-bare.svg", "over-mainline.svg"], "scale": [], "moves": []}
    for chart in charts.get(name, ["over-mainline.svg"]):
        assert jobs[0][1].name in "".join(ElementTree.parse(tmp_path / chart).getroot().itertext())


def test_probe_counts_what_a_grant_must_do_and_the_profile_adds_up(kernel, tmp_path):
    (cost,) = bench(tmp_path, "T=grant-2m", "PROFILE=1")["costs"]["grant-2m-huge"]["krustvm"]
    lines = (2 << 20) // 64
    assert cost["counts"]["cache"] == pytest.approx(2 * lines, rel=0.01)
    assert cost["counts"]["tlb"] >= 1
    assert lines < cost["longest_stay"] < cost["counts"]["instructions"]
    at_el2 = sum(count for name, count in cost["profile"].items() if name.startswith("EL2: "))
    assert at_el2 == pytest.approx(cost["counts"]["instructions"], rel=0.1)
