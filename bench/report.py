# SPDX-License-Identifier: GPL-2.0-only
"""A run's results as Markdown tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bench import workloads
from bench.plan import (
    BARE,
    BARE_KRUSTVM,
    BOUNCING,
    KRUSTVM,
    NVHE,
    ORDINARY,
    PKVM,
    PROTECTED,
    STOCK,
    STOCK_BOUNCING,
    STOCK_NVHE,
    Group,
    Job,
    Setup,
)
from bench.results import Results, Spread

_HOST_TARGET = 1.005
_ANNEX_TARGET = 1
_FAULT = 1.10
_LONGEST_STAY = 300_000
_HIDDEN = {"barriers": "Barriers", "tlb": "TLB", "cache": "Cache", "waiting": "Lock waits"}
_PROFILE_ROWS = 25

_Row = dict[str, str]


def _number(spread: Spread | None) -> str:
    if not spread:
        return ""
    return f"{spread.median:,.0f}" if spread.median >= 100 else f"{max(spread.median, 0):.3g}"


def _ratio(spread: Spread | None) -> str:
    if not spread:
        return ""
    median, low, high = (f"{value:.3f}" for value in spread)
    return median if low == high else f"{median} ({low}-{high})"


def _verdict(spread: Spread | None, target: float | None) -> str:
    if not (spread and target):
        return ""
    if spread.low <= target < spread.high:
        return f"{target:g}: within the spread"
    if target == workloads.TARGET and spread.low > _FAULT:
        return f"{target:g}: missed, and over {_FAULT:.2f}"
    return f"{target:g}: {'met' if spread.high <= target else 'missed'}"


def _table(title: str, rows: Iterable[_Row]) -> Iterator[str]:
    """Leaves out rows with no figure, and columns with none."""
    # The first column has only the name.
    rows = [row for row in rows if any(list(row.values())[1:])]
    if not rows:
        return
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    yield from (f"## {title}", "")
    for line in lines:
        yield f"| {' | '.join(map(str.ljust, line, widths))} |"
    yield ""


def _name(job: Job[Any]) -> _Row:
    return {"For each": ", ".join(filter(None, [f"{job.name}: {job.unit}", job.note]))}


def _guests(results: Results, job: Job[Any]) -> _Row:
    base = (job.against, KRUSTVM) if job.against else (job.name, NVHE)

    def over_base(setup: Setup, count: str = "") -> Spread | None:
        return results.ratio((job.name, setup), base, count)

    return _name(job) | {
        "nVHE": _number(results.figure(job.name, NVHE)),
        "KrustVM": _number(results.figure(job.name, KRUSTVM)),
        "Ratio": _ratio(over_base(KRUSTVM)),
        "Target": _verdict(over_base(KRUSTVM), job.target),
        "`protected`": _ratio(over_base(PROTECTED)),
        "Ordinary": _ratio(over_base(ORDINARY)),
        "Wall time": "" if results.measure == "seconds" else _ratio(over_base(KRUSTVM, "seconds")),
    }


def _stock_guests(results: Results, job: Job[Any]) -> _Row:
    ratio = results.ratio((job.name, STOCK), (job.name, STOCK_NVHE))
    return _name(job) | {
        "nVHE": _number(results.figure(job.name, STOCK_NVHE)),
        "KrustVM": _number(results.figure(job.name, STOCK)),
        "Ratio": _ratio(ratio),
        "Target": _verdict(ratio, job.stock_target),
    }


def _beside_bouncing(results: Results, job: Job[Any]) -> _Row:
    driver = results.ratio((job.name, KRUSTVM), (job.name, BOUNCING))
    stock = results.ratio((job.name, STOCK), (job.name, STOCK_BOUNCING))
    return _name(job) | {
        "swiotlb": _number(results.figure(job.name, BOUNCING)),
        "Ratio": _ratio(driver),
        "swiotlb, Debian's kernel": _number(results.figure(job.name, STOCK_BOUNCING)),
        "Ratio, Debian's kernel": _ratio(stock),
    }


def _peers(results: Results, job: Job[Any]) -> _Row:
    ratio = results.ratio((job.name, KRUSTVM), (job.name, PKVM))
    return _name(job) | {
        "pKVM": _number(results.figure(job.name, PKVM)),
        "KrustVM": _number(results.figure(job.name, KRUSTVM)) if ratio else "",
        "Ratio": _ratio(ratio),
    }


def _hosts(results: Results, job: Job[Any]) -> _Row:
    def over_bare(setup: Setup) -> Spread | None:
        return results.ratio((job.name, setup), (job.name, BARE))

    return _name(job) | {
        "Bare host": _number(results.figure(job.name, BARE)),
        "Under Rcore": _ratio(over_bare(BARE_KRUSTVM)),
        "Target": _verdict(over_bare(BARE_KRUSTVM), _HOST_TARGET),
        "nVHE guest": _ratio(over_bare(NVHE)),
        "KrustVM guest": _ratio(over_bare(KRUSTVM)),
    }


def _hidden(results: Results, job: Job[Any]) -> _Row:
    row = _name(job)
    for count, title in _HIDDEN.items():
        old, new = (_number(results.figure(job.name, setup, count)) for setup in (NVHE, KRUSTVM))
        row[title] = f"{old} / {new}" if old else new
    longest = max((cost.longest_stay for cost in results.rounds(job.name, KRUSTVM)), default=0)
    over = f": over {_LONGEST_STAY:,}" if longest > _LONGEST_STAY else ""
    return row | {"Longest stay at EL2": f"{longest:,}{over}" if longest else ""}


def _annex(results: Results, job: Job[Any]) -> _Row:
    share = results.figure(job.name, KRUSTVM, "annex")
    return _name(job) | {"Share": _number(share), "Target": _verdict(share, _ANNEX_TARGET)}


def _profile(results: Results, job: Job[Any], *setups: Setup) -> Iterator[_Row]:
    means: dict[str, list[float]] = defaultdict(lambda: [0, 0])
    for side, setup in enumerate(setups):
        rounds = results.rounds(job.name, setup)
        for cost in rounds:
            for function, count in cost.profile.items():
                means[function][side] += count / len(rounds)
    by_change = sorted(means.items(), key=lambda item: -abs(item[1][1] - item[1][0]))
    if all(any(counts[side] for counts in means.values()) for side in (0, 1)):
        # Only a way round the kernel's own code could bring a figure below this.
        common = f"{sum(map(min, means.values())):,.0f}"
        yield {"Function": "All that both run", "nVHE": common, "KrustVM": common, "Change": ""}
    for function, (old, new) in by_change[:_PROFILE_ROWS]:
        if abs(new - old) < 1:
            return
        change = f"{new - old:+,.0f}"
        yield {
            "Function": function,
            "nVHE": f"{old:,.0f}",
            "KrustVM": f"{new:,.0f}",
            "Change": change,
        }


def markdown(results: Results, groups: Sequence[Group]) -> str:
    jobs = [job for group in groups for job in group.jobs]
    lines = ["# KrustVM against mainline KVM", ""]
    lines += [*(f"- {name}: {value}" for name, value in results.about.items()), ""]
    for title, row in (
        (f"Guests: {results.measure}, and ratios to mainline nVHE", _guests),
        (f"Guests of Debian's own kernel: {results.measure}", _stock_guests),
        (f"Beside mainline guests that bounce: {results.measure}", _beside_bouncing),
        (f"Protected VMs of pKVM and of KrustVM: {results.measure}", _peers),
        (f"The bare host: {results.measure}, and ratios to it", _hosts),
        ("RAM that a guest loses to its metadata, in percent", _annex),
        ("What a count hides, under nVHE / KrustVM", _hidden),
    ):
        lines += _table(title, (row(results, job) for job in jobs))
    for job in jobs:
        lines += _table(f"Profile of {job.name}", _profile(results, job, NVHE, KRUSTVM))
        stock = _profile(results, job, STOCK_NVHE, STOCK)
        lines += _table(f"Profile of {job.name}, with Debian's own kernel", stock)
    return "\n".join(lines)
