"""Fast, reproducible tensor products for NumPy arrays, with NumPy's signatures.

Operands are float32, float64, complex64 or complex128, with any strides. Results have the same
bits at any thread count. Long calls release the GIL, and ^C interrupts them.

Other types raise `TypeError`, shapes that do not fit `ValueError`, and a result that cannot be
allocated `MemoryError`.
"""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _arrays, _core, _einsum

__all__ = [
    "einsum",
    "einsum_path",
    "get_num_threads",
    "matmul",
    "set_num_threads",
    "tensordot",
    "transpose",
]


def einsum(
    *operands: Any,
    out: _arrays.Array | None = None,
    optimize: _einsum.Optimize = True,
    dtype: DTypeLike | None = None,
    order: _arrays.Order = "K",
    casting: _arrays.Casting = "safe",
) -> Any:
    """As `numpy.einsum`, but it searches for an order by default, and never returns a view.

    `optimize=False` goes from left to right, and a path from `einsum_path` or `opt_einsum` is
    followed. `("optimal", n)` keeps the intermediates within `n` elements, or raises
    `MemoryError`. Integer labels are not limited to 52.

    >>> unsnag.einsum("ij,ij->i", np.ones((2, 3)), np.ones((2, 3)))
    array([3., 3.])
    """
    if out is None and optimize is True and dtype is None and order == "K" and casting == "safe":
        result = _core.plain_einsum(operands)
        if result is not None:
            return result
    spec, tensors = _einsum.split(operands)
    arrays = _arrays.promote(tensors, dtype, casting, out)
    _arrays.check_destination(arrays, out, order, casting)
    result = _core.einsum(spec, arrays, *_einsum.order_and_limit(optimize, len(arrays)), out)
    return _arrays.deliver(result, arrays, out, order)


def einsum_path(*operands: Any, optimize: _einsum.Optimize = "greedy") -> tuple[list[Any], str]:
    """As `numpy.einsum_path`: the order that `einsum` would take, and its steps and costs as text.

    Every strategy's name means the same search.

    >>> path, text = unsnag.einsum_path("ij,jk,k", np.ones((9, 9)), np.ones((9, 9)), np.ones(9))
    >>> path
    ['einsum_path', (1, 2), (0, 1)]
    """
    spec, tensors = _einsum.split(operands)
    arrays = _arrays.promote(tensors)
    pairs, text = _core.einsum_path(spec, arrays, *_einsum.order_and_limit(optimize, len(arrays)))
    return ["einsum_path", *pairs] if pairs else ["einsum_path", (0,)], text


def matmul(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    out: _arrays.Array | tuple[_arrays.Array] | None = None,
    *,
    casting: _arrays.Casting = "same_kind",
    order: _arrays.Order = "K",
    dtype: DTypeLike | None = None,
) -> Any:
    """As `numpy.matmul`, without the keywords that only a ufunc has.

    >>> unsnag.matmul([[1.0, 2.0]], [[3.0], [4.0]])
    array([[11.]])
    """
    if isinstance(out, tuple):
        (out,) = out
    arrays = _arrays.promote([x1, x2], dtype, casting)
    _arrays.check_destination(arrays, out, order, casting)
    return _arrays.deliver(_core.matmul(arrays[0], arrays[1], out), arrays, out, order)


def tensordot(
    a: ArrayLike, b: ArrayLike, axes: int | Sequence[int | Sequence[int]] = 2
) -> _arrays.Array:
    """As `numpy.tensordot`.

    >>> unsnag.tensordot(np.ones((2, 3, 4)), np.ones((4, 3, 5)), axes=([1, 2], [1, 0])).shape
    (2, 5)
    """
    a, b = _arrays.promote([a, b])
    if isinstance(axes, SupportsIndex) and np.ndim(axes) == 0:
        if operator.index(axes) < 0:
            raise ValueError(f"axes must not be negative, but it is {axes}")
        axes = range(-operator.index(axes), 0), range(axes)
    in_a, in_b = (np.atleast_1d(side).tolist() for side in axes)  # type: ignore[union-attr]
    if len(in_a) != len(in_b):
        raise ValueError(f"the axes {in_a} and {in_b} cannot be paired: their numbers differ")
    pairs = [(_axis(a, one), _axis(b, other)) for one, other in zip(in_a, in_b)]
    return _core.contract(a, b, pairs)


def _axis(array: _arrays.Array, axis: int) -> int:
    if not -array.ndim <= axis < array.ndim:
        raise np.exceptions.AxisError(axis, array.ndim)
    return axis % array.ndim


def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> _arrays.Array:
    """As `numpy.transpose`, but the result is a new array in C order, and not a view.

    >>> unsnag.transpose(np.ones((2, 3))).strides
    (16, 8)
    """
    (a,) = _arrays.promote([a])
    return _core.copy(np.transpose(a, axes))


def set_num_threads(n: int) -> None:
    """Sets how many threads later calls use, the caller among them. Running calls keep theirs.

    >>> unsnag.set_num_threads(3)
    >>> unsnag.get_num_threads()
    3
    """
    if operator.index(n) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {n}")
    _core.set_num_threads(n)


def get_num_threads() -> int:
    """How many threads calls use."""
    return _core.get_num_threads()
