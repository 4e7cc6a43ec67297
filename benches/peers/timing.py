"""Timing on a noisy machine. Import it before any library that starts threads."""

import json
import math
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence

# One for each CPU that the process may use, which `taskset` can lower.
THREADS = len(os.sched_getaffinity(0))
# A turn repeats its call for about this long.
TURN_SECONDS = 0.02

# Each library reads one of these when it is loaded.
for prefix in "UNSNAG", "OMP", "OPENBLAS", "MKL", "TBLIS", "BLIS":
    os.environ[f"{prefix}_NUM_THREADS"] = str(THREADS)

Call = Callable[[], object]
# Makes so many calls in a row.
Calls = Callable[[int], object]


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def settle() -> None:
    """Waits until the last contestant's threads have stopped spinning."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.0005:
            return


def repeated(call: Call) -> Calls:
    def run(calls: int) -> None:
        for _ in range(calls):
            call()

    return run


def turn(run: Calls) -> float:
    """The seconds of one call, once the caches are warm and the threads awake."""
    settle()
    calls, each = 1, seconds(lambda: run(1))
    while each * calls < TURN_SECONDS / 4:
        calls *= 2
        each = seconds(lambda: run(calls)) / calls  # noqa: B023
    calls = math.ceil(TURN_SECONDS / each)
    return seconds(lambda: run(calls)) / calls


def step_seconds(binary: str, workload: str, steps: int, threads: int = THREADS) -> float:
    """The median step of a run of unsnag-stress."""
    command = [binary, workload, "--json", f"--steps={steps}", f"--threads={threads}"]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    return float(json.loads(output)["step_ms_median"]) / 1e3


def speedup(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Only times of the same round are compared."""
    return statistics.median(their / our for our, their in zip(ours, theirs, strict=True))


def summary(ratios: Sequence[float]) -> str:
    mean = statistics.geometric_mean(ratios)
    return f"\nGeometric mean of the ratios: {mean:.2f}. Lowest: {min(ratios):.2f}."
