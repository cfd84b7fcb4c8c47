# SPDX-License-Identifier: GPL-2.0-only
"""What `make bench` accepts, and what it makes of given costs."""

import pytest

from bench import report, settings
from bench.plan import (
    BARE,
    BARE_KRUSTVM,
    BOUNCING,
    KRUSTVM,
    NVHE,
    SIZES,
    STOCK,
    STOCK_BOUNCING,
    STOCK_NVHE,
    Cost,
)
from bench.results import Results
from tools.common import Error


def read(**variables):
    return settings.read({f"KRUSTVM_{name}": value for name, value in variables.items()})


def jobs(words):
    return [job.name for group in read(SELECT=words).groups for job in group.jobs]


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("call", ["call"]),
        (" timer,call\r\n", ["call", "timer"]),
        ("life", ["boot", "teardown", "teardown-whole", "signed-boot"]),
        ("netperf", ["netperf-stream", "netperf-maerts", "netperf-rr"]),
        ("vms-100", ["vms-1", "vms-100"]),
    ],
)
def test_words_choose_jobs_groups_and_what_those_are_compared_with(words, names):
    assert jobs(words) == names


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (
            {"SELECT": "net"},
            "no benchmark 'net'; choose from workloads, life, micro, scale, moves, assigned, serv",
        ),
        ({"SELECT": "call", "SETUPS": "stock"}, "no setup 'stock'; choose from nvhe, protected"),
        ({"SIZE": "huge"}, "SIZE=huge is not known"),
        ({"ROUNDS": "0"}, "ROUNDS=0 is not a number from 1 to 100"),
        ({"ROUNDS": "101"}, "ROUNDS=101"),
        ({"PROFILE": "yes"}, "PROFILE=yes"),
        ({"BOARD": "pi", "PROFILE": "1"}, "cannot go with BOARD"),
        ({"BOARD": "pi"}, "GUEST_IP= must be a free IPv4 address"),
        ({"BOARD": "pi", "SELECT": "call", "GUEST_IP": "1.2.3.4; ls"}, "must be a free IPv4"),
        ({"GUEST_IP": "192.0.2.1"}, "only with BOARD"),
    ],
)
def test_bad_variable_is_named(variables, message):
    with pytest.raises(Error, match=message):
        read(**variables)


def test_a_word_chooses_both_sides_of_the_stock_guest_and_drops_groups_without_it():
    groups = read(SETUPS="stock").groups
    assert {group.name: group.setups for group in groups} == {
        "workloads": (STOCK_NVHE, STOCK, STOCK_BOUNCING),
        "life": (STOCK_NVHE, STOCK),
        "assigned": (STOCK_NVHE, STOCK),
        "services": (STOCK_NVHE, STOCK),
        "encrypted": (STOCK_NVHE, STOCK),
    }


def test_a_stock_guest_is_compared_with_the_same_guest_and_has_its_own_target():
    results = Results({}, "instructions")
    for setup, count in {NVHE: 500, STOCK_NVHE: 1000, STOCK: 1040}.items():
        results.add("apache", setup, Cost({"instructions": count}))
    table = report.markdown(results, read(SELECT="apache").groups).split("Debian's own kernel")[1]
    assert "| 1,000 | 1,040   | 1.040 | 1.05: met |" in table


def test_each_kind_of_guest_is_compared_with_its_own_kind_that_bounces():
    results = Results({}, "instructions")
    for setup, count in {BOUNCING: 500, KRUSTVM: 400, STOCK_BOUNCING: 1000, STOCK: 900}.items():
        results.add("fio-read-128k", setup, Cost({"instructions": count}))
    table = report.markdown(results, read(SELECT="fio").groups).split("that bounce")[1]
    row = next(line for line in table.splitlines() if "fio-read-128k" in line)
    assert [cell.strip() for cell in row.split("|")[2:-1]] == ["500", "0.800", "1,000", "0.900"]


def test_board_runs_the_full_size_unless_told():
    sizes = [read(), read(BOARD="pi", SELECT="call"), read(BOARD="pi", SELECT="call", SIZE="smoke")]
    assert [SIZES[chosen.size] for chosen in sizes] == ["lab", "full", "smoke"]


@pytest.mark.parametrize(
    ("counts", "cells"),
    [
        ([1010, 2020, 4040], ["2,020", "1.010", "1.02: met"]),
        ([1010, 2060, 4400], ["2,060", "1.030 (1.010-1.100)", "1.02: within the spread"]),
        ([1030, 2080, 4200], ["2,080", "1.040 (1.030-1.050)", "1.02: missed"]),
        ([1200, 2400, 4800], ["2,400", "1.200", "1.02: missed, and over 1.10"]),
    ],
)
def test_each_round_is_compared_with_itself(counts, cells):
    results = Results({}, "instructions")
    for base, count in zip([1000, 2000, 4000], counts, strict=True):
        for setup, value in {NVHE: base, KRUSTVM: count, BARE: 500, BARE_KRUSTVM: 503}.items():
            results.add("apache", setup, Cost({"instructions": value}))
    lines = report.markdown(results, read(SELECT="apache").groups).splitlines()
    guests, hosts = ([c.strip() for c in x.split("|")[2:-1]] for x in lines if "apache" in x)
    assert guests == ["2,000", *cells]
    assert hosts[:4] == ["500", "1.006", "1.005: missed", "4.000 (2.000-8.000)"]


def test_a_boards_times_keep_their_digits():
    results = Results({}, "seconds")
    results.add("call", NVHE, Cost({"seconds": 1.234e-6}))
    assert "| 1.23e-06 " in report.markdown(results, read(SELECT="call").groups)
