"""Reports the kernels' floating-point exceptions as `numpy.errstate` asks."""

import numpy as np

from . import _numpy
from ._arrays import Array

_OVERFLOW, _UNDERFLOW, _INVALID = 2, 4, 8


def report(name: str, raised: int, result: Array) -> None:
    """Has NumPy's function of that name raise the same ones, in a product of a few numbers."""
    state = np.geterr()
    terms = []
    # A vector's unused lanes can raise these too, so the result must show them.
    if raised & _OVERFLOW and state["over"] != "ignore" and not np.isfinite(result).all():
        terms.append((1e300, 1e300))
    if raised & _UNDERFLOW and state["under"] != "ignore":
        terms.append((1e-300, 1e-300))
    if raised & _INVALID and state["invalid"] != "ignore" and np.isnan(result).any():
        terms.append((np.inf, 0.0))
    for one, other in terms:
        getattr(_numpy, name)(np.full((2, 2), one), np.full((2, 2), other))
