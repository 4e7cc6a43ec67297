"""Races the Python module: tiny calls against NumPy, and networks against and under opt_einsum."""

import argparse
import json
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

from timing import Call, repeated, speedup, turn

# isort: split
import numpy as np
import opt_einsum  # type: ignore[import-untyped]
import unsnag
from opt_einsum.testing import rand_equation  # type: ignore[import-untyped]

SQUARE, VECTOR, CUBE = np.ones((4, 4)), np.ones(8), np.ones((3, 3, 3))
# What is shown, the function, and its arguments.
TINY: list[tuple[str, str, tuple[object, ...]]] = [
    ("`i,i`", "einsum", ("i,i", VECTOR, VECTOR)),
    ("`ij,jk`", "einsum", ("ij,jk", SQUARE, SQUARE)),
    ("`ii`", "einsum", ("ii", SQUARE)),
    ("`ii->i`", "einsum", ("ii->i", SQUARE)),
    ("`ij,jk,kl`", "einsum", ("ij,jk,kl", SQUARE, SQUARE, SQUARE)),
    ("4×4", "matmul", (SQUARE, SQUARE)),
    ("4×4, into `out`", "matmul", (SQUARE, SQUARE, SQUARE.copy())),
    ("4×4, by integers", "matmul", (SQUARE, SQUARE.astype(int))),
    ("4×4, all integers", "matmul", (SQUARE.astype(int), SQUARE.astype(int))),
    ("4×4", "dot", (SQUARE, SQUARE)),
    ("vectors of 8", "dot", (VECTOR, VECTOR)),
    ("3×3×3", "tensordot", (CUBE, CUBE, ((0, 2), (1, 0)))),
    ("3×3×3", "transpose", (CUBE, (1, 2, 0))),
]


def race(ours: Call, theirs: Call) -> list[float]:
    """The median seconds of each, and the median ratio of their time to ours."""
    np.testing.assert_allclose(np.asarray(ours()), np.asarray(theirs()), rtol=1e-9)
    times = list(zip(*((turn(repeated(ours)), turn(repeated(theirs))) for _ in range(9))))
    return [*map(statistics.median, times), speedup(*times)]


def race_backends(name: str, spec: str, arrays: list[Any], order: object = "greedy") -> None:
    shapes = [array.shape for array in arrays]
    expression = opt_einsum.contract_expression(spec, *shapes, optimize=order)
    calls = (partial(expression, *arrays, backend=it) for it in ("unsnag", "numpy"))
    ours, theirs, ratio = race(*calls)
    print(f"| {name} | {ours * 1e3:.2f} | {theirs * 1e3:.2f} | {1 / ratio:.2f} |")


def race_small_networks() -> None:
    random = np.random.default_rng(0)
    for count, extent in (10, 2), (40, 2), (20, 4), (12, 8):
        spec, shapes = rand_equation(count, 3, d_min=extent, d_max=extent, seed=1)
        race_backends(
            f"{count} tensors with extents of {extent}", spec, [*map(random.random, shapes)]
        )


def load(path: Path) -> tuple[str, list[Any], list[list[tuple[int, ...]]]]:
    """A network's spec, operands for it, and its published orders."""
    network, random = json.loads(path.read_text()), np.random.default_rng(0)
    # Scaled so that no product of hundreds overflows or becomes subnormal.
    arrays = [random.random(shape) * 2 / np.prod(shape) ** 0.5 for shape in network["shapes"]]
    orders = [[tuple(pair) for pair in it["path"]] for it in network["paths"].values()]
    return network["format_string"], arrays, orders


def race_network(path: Path) -> None:
    spec, arrays, published = load(path)
    shapes = [array.shape for array in arrays]

    def cost(order: list[tuple[int, ...]]) -> float:
        return float(opt_einsum.contract_path(spec, *arrays, optimize=order)[1].opt_cost)

    start = time.perf_counter()
    found, _ = unsnag.einsum_path(spec, *arrays)
    search = time.perf_counter() - start
    best = min(published, key=cost)
    expression = opt_einsum.contract_expression(spec, *shapes, optimize=best)
    call = partial(unsnag.einsum, spec, *arrays, optimize=best)
    ours, theirs, ratio = race(call, partial(expression, *arrays))
    print(
        f"| {path.stem} | {len(shapes)} | {cost(found[1:]) / cost(best):.2f} | {search:.2f} "
        f"| {ours * 1e3:.1f} | {theirs * 1e3:.1f} | {ratio:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", type=Path, nargs="*", help="files of the einsum benchmark")
    options = parser.parse_args()

    print("| Tiny call | unsnag, µs | NumPy, µs | Time over NumPy's |\n|---|---|---|---|")
    for shown, name, arguments in TINY:
        ours, theirs, ratio = race(*(partial(getattr(it, name), *arguments) for it in (unsnag, np)))
        print(f"| `{name}`, {shown} | {ours * 1e6:.2f} | {theirs * 1e6:.2f} | {1 / ratio:.2f} |")

    print("\n| opt_einsum on | With our backend, ms | With NumPy's, ms | Time over NumPy's |")
    print("|---" * 4 + "|")
    race_small_networks()
    for path in options.networks:
        spec, arrays, published = load(path)
        race_backends(path.stem, spec, arrays, published[0])

    print("\n| Network | Operands | Flops over the best published | Search, s ", end="")
    print("| unsnag, ms | opt_einsum, ms | Ratio |\n" + "|---" * 7 + "|")
    for path in options.networks:
        race_network(path)


if __name__ == "__main__":
    main()
