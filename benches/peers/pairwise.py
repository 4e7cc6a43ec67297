"""Races unsnag and NumPy on random pairwise contractions. docs/performance.md gives the method."""

import argparse
import csv
import functools
import math
import statistics
from pathlib import Path
from typing import Any

from timing import THREADS, repeated, seconds, settle, speedup, summary, turn

# isort: split
import numpy as np
import unsnag
from numpy.typing import NDArray

TYPES = {"f32": np.float32, "f64": np.float64, "c64": np.complex64}
# A call that takes longer needs no warming up.
LONG_SECONDS = 0.02


def draw(shape: list[int], dtype: type) -> NDArray[Any]:
    """A prime number of random elements, repeated, which is quick for gigabytes."""
    real, imaginary = np.random.default_rng(len(shape)).uniform(-1, 1, (2, 100_003))
    elements = real + 1j * imaginary if dtype == np.complex64 else real
    return np.resize(elements.astype(dtype), shape)


def race(spec: str, shapes: list[list[int]], dtype: type, rounds: int) -> tuple[float, float]:
    """Our seconds, and our ratio to NumPy. Both write to a row-major output that exists."""
    a, b = (draw(shape, dtype) for shape in shapes[:2])
    ours: NDArray[Any] = np.full(shapes[2], np.nan, dtype)
    theirs = ours.copy()
    calls = [
        functools.partial(unsnag.einsum, spec, a, b, out=ours),
        functools.partial(np.einsum, spec, a, b, out=theirs, optimize=True),
    ]
    is_long = [seconds(call) > LONG_SECONDS for call in calls]
    got, wanted = (out.reshape(-1)[:: out.size // 100_000 + 1] for out in (ours, theirs))
    if not np.linalg.norm(got - wanted) <= 0.01 * np.linalg.norm(wanted):
        raise SystemExit(f"the results of {spec} differ")
    times: list[list[float]] = [[], []]
    for _ in range(rounds):
        for call, own, once in zip(calls, times, is_long, strict=True):
            settle()
            own.append(seconds(call) if once else turn(repeated(call)))
    return statistics.median(times[0]), speedup(*times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="a table with the columns spec and extents")
    parser.add_argument("--type", choices=TYPES, default="f32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--least", type=float, default=1e6, help="multiplications in a case")
    parser.add_argument("--most", type=float, default=math.inf, help="elements in an operand")
    options = parser.parse_args()

    print(f"| {options.type}, {THREADS} threads | Extents | ms | Ratio |\n|---|---|---|---|")
    ratios = []
    for case in csv.DictReader(options.cases.read_text().splitlines(), delimiter="\t"):
        spec, extents = case["spec"], {it[0]: int(it[2:]) for it in case["extents"].split()}
        shapes = [[extents[it] for it in term] for term in spec.replace("->", ",").split(",")]
        is_small = math.prod(extents.values()) < options.least
        if is_small or max(map(math.prod, shapes)) > options.most:
            continue
        ours, ratio = race(spec, shapes, TYPES[options.type], options.rounds)
        print(f"| {spec} | {case['extents']} | {ours * 1e3:.2f} | {ratio:.2f} |", flush=True)
        ratios.append(ratio)
    print(summary(ratios))


if __name__ == "__main__":
    main()
