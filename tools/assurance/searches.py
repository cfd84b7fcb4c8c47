# SPDX-License-Identifier: GPL-2.0-only
"""The long runs of the searches that `make test` has short ones of, and the fuzzers."""

import os
import random
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tools.common import CHECKOUT, Error, apt, cache, rust, say, sync
from tools.common.process import die_with_parent, environment, output, tail
from tools.crates import rcore, workspace

_MILLIONS = 100
_INPUT_BYTES = 1 << 15
_SERVICE_INPUTS = 200_000
_COVERAGE = ("level=3", "inline-8bit-counters", "pc-table")


def _figures(printed: str) -> Iterator[str]:
    if not (figures := re.findall(r"figure: (.*)", printed)):
        raise Error(f"the run gave no figure:\n{tail(printed)}")
    return iter(figures)


def _thorough(*tests: str) -> Iterator[str]:
    with cache.locked("rcore-thorough") as folder:
        sync.mirror(rcore.files(CHECKOUT), folder / "source")
        manifest = folder / "source/rcore/Cargo.toml"
        cargo = ["cargo", "test", "--locked", f"--manifest-path={manifest}"]
        options = [f"--target-dir={folder / 'target'}", "--config=profile.test.opt-level=3"]
        env = rust.cargo_environment(KRUSTVM_THOROUGH="1")
        return _figures(output(*cargo, *options, "--", "--show-output", *tests, env=env))


def steps() -> Iterator[str]:
    return _thorough("random_steps::")


def states() -> Iterator[str]:
    return _thorough("every_state::")


def secrets() -> Iterator[str]:
    return _thorough("noninterference::")


def schedules() -> Iterator[str]:
    # That one runs on broken hardware, to show that the search can fail.
    figures = _thorough("schedules::", "--skip=that_race_is_lost")
    counts = [int(figure.split()[0]) for figure in figures]
    yield f"{len(counts)} races, {sum(counts)} schedules"


def _in_the_lab(part: str) -> Iterator[str]:
    env = environment(KRUSTVM_PART=part, KRUSTVM_SELECT="", KRUSTVM_THOROUGH="1")
    return _figures(output(sys.executable, "-m", "tests.harness", "--all", env=env))


def calls() -> Iterator[str]:
    return _in_the_lab("calls")


def soak() -> Iterator[str]:
    return _in_the_lab("soak")


def _instrumented(crate: Path, target: Path, *options: str, more: Sequence[str] = ()) -> Path:
    """Builds for libFuzzer, with `more` kinds of coverage. Gives the folder for this machine."""
    apt.need("libFuzzer's compiler", ["g++"])
    kinds = (f"-Cllvm-args=-sanitizer-coverage-{kind}" for kind in (*_COVERAGE, *more))
    env = rust.cargo_environment(RUSTFLAGS=" ".join(["-Cpasses=sancov-module", *kinds]))
    # With a target named, the flags stay out of the build scripts.
    host: str = re.findall(r"host: (\S+)", output("rustc", "-vV", env=env))[0]
    places = [f"--manifest-path={crate}/Cargo.toml", f"--target-dir={target}", f"--target={host}"]
    output("cargo", "build", "--locked", *places, *options, env=env)
    return target / host


def _fuzzer(folder: Path) -> Path:
    sync.mirror(rcore.files(CHECKOUT), folder / "source")
    built = _instrumented(folder / "source/rcore/fuzz", folder / "target", "--profile=fuzz")
    return built / "fuzz/steps"


def services() -> Iterator[str]:
    """Fuzzes the programs that read a client's rings."""
    with cache.locked("service-fuzz") as folder, workspace.locked_copy() as copy:
        options = ["--example=fuzz", "--features=fuzz,libfuzzer-sys/link_libfuzzer"]
        options.append("--config=profile.dev.opt-level=3")
        crate = copy / "source/service"
        built = _instrumented(crate, folder / "target", *options, more=["trace-compares"])
    limits = (f"-runs={_SERVICE_INPUTS}", "-len_control=0", "-seed=1", "-timeout=120")
    done = subprocess.run(
        [built / "debug/examples/fuzz", *limits, f"-artifact_prefix={folder}{os.sep}"],
        capture_output=True,
        text=True,
        errors="replace",
        preexec_fn=die_with_parent(),
        check=False,
    )
    if done.returncode:
        raise Error(f"the fuzzer has stopped:\n{tail(done.stderr)}")
    edges = re.findall(r"cov: (\d+)", done.stderr)[-1]
    yield f"{_SERVICE_INPUTS} inputs, which took {edges} edges of the programs and their rig"


def fuzz() -> Iterator[str]:
    """The corpus stays in the cache, so each run goes on from the last."""
    with cache.locked("rcore-fuzz") as folder:
        corpus = folder / "corpus"
        log = folder / "log"
        corpus.mkdir(exist_ok=True)
        for seed in range(8):
            # The first byte chooses the kind of steps.
            steps = bytes([seed << 5]) + random.Random(seed).randbytes(_INPUT_BYTES - 1)
            (corpus / f"seed-{seed}").write_bytes(steps)
        options = [f"-max_len={_INPUT_BYTES}", "-len_control=0", "-reduce_inputs=0", "-seed=1"]
        command = [
            str(_fuzzer(folder)),
            *options,
            "-timeout=120",
            f"-artifact_prefix={folder}{os.sep}",
        ]
        millions = 0
        edges = "no"
        with (
            log.open("w") as copy,
            subprocess.Popen(
                [*command, corpus],
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
                preexec_fn=die_with_parent(),
            ) as fuzzer,
        ):
            for line in fuzzer.stderr or ():
                copy.write(line)
                if coverage := re.search(r"cov: (\d+)", line):
                    edges = coverage[1]
                if line == "a million steps\n":
                    millions += 1
                    say(f"{millions} of {_MILLIONS} million steps")
                if millions == _MILLIONS:
                    fuzzer.kill()
                    break
        if millions < _MILLIONS:
            raise Error(f"the fuzzer has stopped; {log} ends:\n{tail(log.read_text())}")
    yield f"{millions} million steps, which took {edges} edges of Rcore, the model and the oracle"
