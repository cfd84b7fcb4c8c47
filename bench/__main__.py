# SPDX-License-Identifier: GPL-2.0-only
"""What `make bench` runs. See docs/how-to/run-benchmarks.md."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

from bench import board, charts, report, settings, turn
from bench.lab import Lab
from bench.plan import SIZES, Group, Setup, Site, UnavailableError
from bench.results import Results
from tools.common import say, show_products


def _site(chosen: settings.Settings) -> AbstractContextManager[Site]:
    if chosen.board:
        return board.connected(chosen.board, chosen.guest_address)
    return nullcontext(Lab(profile=chosen.profile))


def _turns(groups: list[Group], round_number: int) -> Iterator[tuple[Group, Setup]]:
    for group in groups:
        if group.once and round_number > 0:
            continue
        # No setup is always the first, or always after the same one.
        setups = reversed(group.setups) if round_number % 2 else group.setups
        for setup in setups:
            yield group, setup


def _measure(chosen: settings.Settings, site: Site) -> Results:
    about = {**site.about, "size": SIZES[chosen.size], "rounds": str(chosen.rounds)}
    # Each round falls on either side of the true median with even odds.
    about["confidence that a range holds the median"] = f"{1 - 2 ** (1 - chosen.rounds):.0%}"
    groups = [group for group in chosen.groups if group.gib <= site.gib]
    if skipped := [job.name for g in chosen.groups if g not in groups for job in g.jobs]:
        about["skipped, for want of memory"] = ", ".join(skipped)
    results = Results(about, site.measure)
    for number in range(chosen.rounds):
        say(f"Round {number + 1} of {chosen.rounds}")
        for group, setup in _turns(groups, number):
            skip = f"skipped {setup.name}"
            if skip in about:
                continue
            try:
                for job, cost in turn.take(site, group, setup, chosen.size):
                    results.add(job, setup, cost)
                    # A failure later on loses nothing.
                    (chosen.out / "results.json").write_text(results.json())
            except UnavailableError as reason:
                about[skip] = str(reason)
    return results


def _run() -> dict[str, object]:
    chosen = settings.read(os.environ)
    chosen.out.mkdir(parents=True, exist_ok=True)
    with _site(chosen) as site:
        results = _measure(chosen, site)
    text = report.markdown(results, chosen.groups)
    (chosen.out / "results.json").write_text(results.json())
    (chosen.out / "results.md").write_text(text)
    print(text)
    charts.draw(results, chosen.groups, chosen.out)
    return {"Results": chosen.out}


show_products(_run)
