"""Each library, called in its best way on the same column-major arrays."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytblis  # type: ignore[import-untyped]
import unsnag
from libraries import cpp_library, pointer, rust_library
from numpy.typing import NDArray
from timing import Call


@dataclass
class Operands:
    labels: list[str]
    a: NDArray[Any]
    b: NDArray[Any]
    c: NDArray[Any]

    @property
    def spec(self) -> str:
        return "{},{}->{}".format(*self.labels)


def eigen(operands: Operands, headers: Path, product: NDArray[Any]) -> Call:
    (one, other, out), (a, b, c) = operands.labels, (operands.a, operands.b, operands.c)
    kept = [label for label in one + other if label in out]
    pairs = [(one.index(label), other.index(label)) for label in one if label in other]
    shapes = [*a.shape, *b.shape, *(c.shape[out.index(label)] for label in kept), *c.shape]
    numbers = np.array([*shapes, *map(kept.index, out), *np.ravel(pairs)], np.int64)
    scalar = "float" if c.dtype == np.float32 else "double"
    library = cpp_library(
        "eigen", f"-I{headers}", SCALAR=scalar, RANK_A=a.ndim, RANK_B=b.ndim, PAIRS=len(pairs)
    )
    arrays = a, b, product, c, numbers
    return lambda: library.contract(unsnag.get_num_threads(), *map(pointer, arrays))


def tcontract(operands: Operands) -> Call:
    arrays = operands.a, operands.b, operands.c
    labels, shapes = ",".join(operands.labels).encode(), np.concatenate([x.shape for x in arrays])
    function = getattr(rust_library(), f"tcontract_{operands.c.dtype}")
    return lambda: function(labels, *map(pointer, (shapes, *arrays)))


def contestants(operands: Operands, eigen_headers: Path) -> dict[str, list[Call]]:
    """Ours comes first. A peer's speed may depend on which factor is first, so it can try both."""
    (one, other, out), (a, b, c) = operands.labels, (operands.a, operands.b, operands.c)
    ways = operands, Operands([other, one, out], b, a, c)
    # NumPy prefers row-major arrays.
    reversed_ways = [Operands([x[::-1] for x in it.labels], it.a.T, it.b.T, c.T) for it in ways]
    product, call = np.ones_like(c), functools.partial
    return {
        "unsnag": [call(unsnag.einsum, operands.spec, a, b, out=c)],
        "NumPy": [
            call(np.einsum, it.spec, it.a, it.b, out=it.c, optimize=True) for it in reversed_ways
        ],
        "TBLIS": [call(pytblis.contract, operands.spec, a, b, out=c)],
        "Eigen": [eigen(it, eigen_headers, product) for it in ways],
        "tcontract": [tcontract(operands)],
    }
