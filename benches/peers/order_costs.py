"""Races unsnag and NumPy's BLAS where a free order of summation helps most."""

import functools
import statistics

from timing import repeated, speedup, turn

# isort: split
import numpy as np
import unsnag

ROUNDS = 15
# Rows and terms of a row-major matrix, which multiplies a vector.
SHAPES = [
    (1, 1000),
    (1, 4000),
    (1, 100_000),
    (1, 10_000_000),
    (256, 256),
    (1024, 1024),
    (4096, 4096),
]


def race(rows: int, terms: int, dtype: str) -> tuple[float, float]:
    """Our seconds, and our ratio to NumPy."""
    matrix, vector = np.ones((rows, terms), dtype), np.ones(terms, dtype)
    calls = [functools.partial(library.dot, matrix, vector) for library in (unsnag, np)]
    if any((call() != terms).any() for call in calls):
        raise SystemExit(f"a sum of {terms} ones is wrong")
    ours, theirs = zip(*([turn(repeated(it)) for it in calls] for _ in range(ROUNDS)), strict=True)
    return statistics.median(ours), speedup(ours, theirs)


def main() -> None:
    print("| Rows | Terms | f32, µs | Ratio | f64, µs | Ratio |\n|---|---|---|---|---|---|")
    for rows, terms in SHAPES:
        races = (race(rows, terms, dtype) for dtype in ("float32", "float64"))
        cells = " | ".join(f"{ours * 1e6:.1f} | {ratio:.2f}" for ours, ratio in races)
        print(f"| {rows:,} | {terms:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
