"""Races unsnag on the 24 ranked contractions of TCCG. docs/performance.md gives the method."""

import argparse
import csv
import ctypes
import math
import statistics
from pathlib import Path
from typing import Any

from timing import Call, seconds, settle, speedup, summary

# isort: split
import numpy as np
from contraction_peers import Operands, contestants
from libraries import pointer, rust_library
from numpy.typing import NDArray

# A peer whose first run takes this many times as long as another's is not run again.
OUTCLASSED = 2


def draw(shape: list[int], dtype: str) -> NDArray[Any]:
    """Small integers, so that every sum is exact. It starts at a cache line."""
    size = math.prod(shape)
    memory = np.empty(size + 64, dtype)
    flat = memory[-memory.ctypes.data % 64 // memory.itemsize :][:size]
    flat[:] = np.random.default_rng(size).integers(-2, 3, size, np.int8)
    return flat.reshape(shape, order="F")


def fastest_right_way(
    name: str, ways: list[Call], c: NDArray[Any], wanted: NDArray[Any]
) -> tuple[float, Call]:
    def checked_seconds(way: Call) -> float:
        c.fill(1e6)
        settle()
        elapsed = seconds(way)
        if not np.array_equal(c, wanted):
            raise SystemExit(f"{name} is wrong")
        return elapsed

    return min(((checked_seconds(way), way) for way in ways), key=lambda tried: tried[0])


def roofline_seconds(operands: Operands, flops: float) -> float:
    """The longer of the arithmetic at the probe's peak, and of touching each operand once."""
    library, arrays = rust_library(), (operands.a, operands.b, operands.c)
    arguments = [x for array in arrays for x in (pointer(array), ctypes.c_size_t(array.nbytes))]
    memory = seconds(lambda: library.read_read_write(*arguments))
    return max(flops / float(library.peak_flops()) * operands.c.itemsize / 4, memory)


def race(
    case: dict[str, str], options: argparse.Namespace
) -> tuple[dict[str, float], float, float]:
    """Each contestant's GFLOP/s, our share of the roofline, and our ratio to the fastest peer."""
    extents = {it[0]: int(it[2:]) for it in case[f"extents_{options.type}"].split(",")}
    labels = case["spec"].replace("->", ",").split(",")
    dtype, flops = f"float{options.type[1:]}", 2.0 * math.prod(extents.values())
    operands = Operands(labels, *(draw([extents[it] for it in term], dtype) for term in labels))
    wanted = np.asfortranarray(np.einsum(operands.spec, operands.a, operands.b, optimize=True))
    tried = {
        name: fastest_right_way(name, ways, operands.c, wanted)
        for name, ways in contestants(operands, options.eigen).items()
    }
    _, *peers = (first for first, _ in tried.values())
    calls = {
        name: call
        for name, (first, call) in tried.items()
        if name == "unsnag" or first <= OUTCLASSED * min(peers)
    }

    times: dict[str, list[float]] = {name: [] for name in calls}
    floors = []
    for _ in range(options.rounds if flops < 1e11 else (options.rounds + 1) // 2):
        for name, call in calls.items():
            settle()
            times[name].append(seconds(call))
        settle()
        floors.append(roofline_seconds(operands, flops))
    ours, *theirs = times.values()
    share, *ratios = [speedup(ours, it) for it in [floors, *theirs]]
    speeds = {
        name: flops / statistics.median(times.get(name, [first])) / 1e9
        for name, (first, _) in tried.items()
    }
    return speeds, share, min(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="TCCG's table of cases")
    parser.add_argument("--eigen", type=Path, default="/usr/include/eigen3", help="its headers")
    parser.add_argument("--type", choices=["f32", "f64"], default="f32")
    parser.add_argument("--ranks", type=int, nargs="+", default=range(1, 25))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    lines = [line for line in options.cases.read_text().splitlines() if not line.startswith("#")]
    cases = {case["rank24"]: case for case in csv.DictReader(lines, delimiter="\t")}
    ratios: list[float] = []
    for case in (cases[str(rank)] for rank in options.ranks):
        speeds, share, ratio = race(case, options)
        if not ratios:
            print(f"| GFLOP/s, {options.type} | {' | '.join(speeds)} | Of roofline | Ratio |")
            print("|" + "---|" * (len(speeds) + 3))
        cells = " | ".join(f"{speed:.0f}" for speed in speeds.values())
        print(f"| {case['tccg_name']} | {cells} | {share:.0%} | {ratio:.2f} |", flush=True)
        ratios.append(ratio)
    print(summary(ratios))


if __name__ == "__main__":
    main()
