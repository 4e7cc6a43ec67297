"""Races einsum from Python: tiny calls against NumPy, and networks against opt_einsum."""

import argparse
import json
import statistics
import time
from functools import partial
from pathlib import Path

from timing import Call, repeated, speedup, turn

# isort: split
import numpy as np
import opt_einsum  # type: ignore[import-untyped]
import unsnag

TINY: dict[str, list[tuple[int, ...]]] = {
    "i,i": [(8,)] * 2,
    "ij,jk": [(4, 4)] * 2,
    "ii": [(4, 4)],
    "ij,jk,kl": [(3, 3)] * 3,
}


def race(ours: Call, theirs: Call) -> list[float]:
    """The median seconds of each, and the median ratio of their time to ours."""
    np.testing.assert_allclose(np.asarray(ours()), np.asarray(theirs()), rtol=1e-9)
    times = list(zip(*((turn(repeated(ours)), turn(repeated(theirs))) for _ in range(9))))
    return [*map(statistics.median, times), speedup(*times)]


def race_network(path: Path) -> None:
    network = json.loads(path.read_text())
    spec, shapes, random = network["format_string"], network["shapes"], np.random.default_rng(0)
    # Scaled so that no product of hundreds overflows or becomes subnormal.
    arrays = [random.random(shape) * 2 / np.prod(shape) ** 0.5 for shape in shapes]

    def cost(order: list[tuple[int, ...]]) -> float:
        return float(opt_einsum.contract_path(spec, *arrays, optimize=order)[1].opt_cost)

    start = time.perf_counter()
    found, _ = unsnag.einsum_path(spec, *arrays)
    search = time.perf_counter() - start
    published = [[tuple(pair) for pair in it["path"]] for it in network["paths"].values()]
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

    print("| Tiny einsum | unsnag, µs | NumPy, µs | Time over NumPy's |\n|---|---|---|---|")
    for spec, shapes in TINY.items():
        arguments = spec, *map(np.ones, shapes)
        calls = partial(unsnag.einsum, *arguments), partial(np.einsum, *arguments)
        ours, theirs, ratio = race(*calls)
        print(f"| `{spec}` | {ours * 1e6:.2f} | {theirs * 1e6:.2f} | {1 / ratio:.2f} |")

    print("\n| Network | Operands | Flops over the best published | Search, s ", end="")
    print("| unsnag, ms | opt_einsum, ms | Ratio |\n" + "|---" * 7 + "|")
    for path in options.networks:
        race_network(path)


if __name__ == "__main__":
    main()
