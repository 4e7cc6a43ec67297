"""The functions that have NumPy's names."""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _arrays, _core, _einsum, _numpy
from ._arrays import Array, Casting, Order, Scales
from ._einsum import UNSET

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _with_shortcut(function: _Function) -> _Function:
    """Puts the Rust fast path in front, since a tiny product takes less time than a Python call."""
    shortcut = _core.Shortcut(function.__name__, function, getattr(_numpy, function.__name__))
    return cast(_Function, functools.update_wrapper(shortcut, function))


@_with_shortcut
def einsum(
    *operands: Any,
    out: Array | None = None,
    optimize: _einsum.Optimize = UNSET,
    dtype: DTypeLike | None = None,
    order: Order = "K",
    casting: Casting = "safe",
    alpha: complex = 1,
    beta: complex = 0,
) -> Any:
    """As `numpy.einsum`, but it searches for an order by default.

    `optimize=False` goes from left to right, and a path from `einsum_path` or `opt_einsum` is
    followed. Integer labels are not limited to 52, unless `optimize` is false. The result is `alpha`
    times the einsum, plus `beta` times what `out` held.

    >>> unsnag.einsum("ij,ij->i", np.ones((2, 3)), np.ones((2, 3)))
    array([3., 3.])
    """
    scales = _arrays.scales(alpha, beta, out)

    def by_numpy(out: Array | None) -> Any:
        # An array of another library may not take a keyword that it was not given.
        given = {
            "out": out,
            "optimize": optimize,
            "dtype": dtype,
            "order": order,
            "casting": casting,
        }
        defaults = {"out": None, "optimize": UNSET, "dtype": None, "order": "K", "casting": "safe"}
        options = {name: it for name, it in given.items() if it is not defaults[name]}
        return _numpy.einsum(*operands, **options)

    def kernel(arrays: Sequence[Array], out: Array | None, scales: Scales) -> Any:
        return _core.einsum(spec, tuple(arrays), out, scales, layout, *order_and_limit)

    try:
        spec, tensors = _einsum.split(operands)
        order_and_limit = _einsum.order_and_limit(optimize, len(tensors))
    except (TypeError, ValueError):
        return _arrays.compute(kernel, by_numpy, None, out, scales)

    # With a path, NumPy goes through ufuncs.
    is_direct = optimize is UNSET or optimize is False
    is_ours = _arrays.have_no_overrides(tensors) if is_direct else _arrays.are_plain(tensors)
    may_be_a_view = out is None and scales is None
    if len(tensors) == 1 and may_be_a_view and _einsum.sums_nothing(spec):
        is_ours = False
    if optimize is False and _einsum.has_large_labels(spec):
        is_ours = False
    elif not _einsum.is_numpys(spec):
        with contextlib.suppress(ValueError):
            operands = _einsum.for_numpy(spec, tensors)
    arrays = _arrays.promote(tensors, dtype, casting, out, out_is_operand=True) if is_ours else None
    layout = _arrays.layout(order, [np.asarray(it) for it in tensors] if arrays else []) or ""
    return _arrays.compute(kernel, by_numpy, arrays if layout else None, out, scales)


def einsum_path(*operands: Any, optimize: _einsum.Optimize = "greedy") -> tuple[list[Any], str]:
    """As `numpy.einsum_path`: the order that `einsum` would take, and its steps and costs as text.

    Every strategy's name means the same search.

    >>> path, text = unsnag.einsum_path("ij,jk,k", np.ones((9, 9)), np.ones((9, 9)), np.ones(9))
    >>> path
    ['einsum_path', (1, 2), (0, 1)]
    """

    def by_numpy(_: None) -> Any:
        return _numpy.einsum_path(*operands, optimize=optimize)

    def kernel(arrays: Sequence[Array], _out: object, _scales: object) -> tuple[list[Any], str]:
        pairs, text, *_ = _core.einsum_path(spec, tuple(arrays), *order_and_limit)
        return ["einsum_path", *(pairs or [(0,)])], f"{text}\nin all: {_einsum.as_text(spec)}"

    try:
        spec, tensors = _einsum.split(operands)
        order_and_limit = _einsum.order_and_limit(optimize, len(tensors))
    except (TypeError, ValueError):
        tensors = []
    arrays = None
    # NumPy gives a path back as it came, where it can read the labels.
    is_ours = tensors and (_einsum.asks_for_a_search(optimize) or not _einsum.is_numpys(spec))
    if is_ours and _arrays.have_no_overrides(tensors):
        given = [np.asarray(it) for it in tensors]
        arrays = _arrays.promote(given) or [np.broadcast_to(0.0, it.shape) for it in given]
    path: tuple[list[Any], str] = _arrays.compute(kernel, by_numpy, arrays, None, None)
    return path


@_with_shortcut
def matmul(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    out: Array | tuple[Array] | None = None,
    *,
    casting: Casting = "same_kind",
    order: Order = "K",
    dtype: DTypeLike | None = None,
    alpha: complex = 1,
    beta: complex = 0,
    **ufunc_options: Any,
) -> Any:
    """As `numpy.matmul`. The result is `alpha` times the product, plus `beta` times what `out` held.

    >>> unsnag.matmul([[1.0, 2.0]], [[3.0], [4.0]], out=np.ones((1, 1)), alpha=2, beta=-1)
    array([[21.]])
    """
    factors = x1, x2

    def by_numpy(out: Array | None) -> Any:
        given = {"out": out, "casting": casting, "order": order, "dtype": dtype}
        defaults = {"out": None, "casting": "same_kind", "order": "K", "dtype": None}
        options = {name: it for name, it in given.items() if it is not defaults[name]}
        return _numpy.matmul(*factors, **options, **ufunc_options)

    def kernel(arrays: Sequence[Array], out: Array | None, scales: Scales) -> Any:
        return _core.matmul(arrays[0], arrays[1], out, scales, layout)

    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    is_ours = not ufunc_options and _arrays.are_plain(factors)
    arrays = _arrays.promote(factors, dtype, casting, out) if is_ours else None
    layout = _arrays.layout(order, [np.asarray(it) for it in factors] if arrays else []) or ""
    scales = _arrays.scales(alpha, beta, out)
    return _arrays.compute(kernel, by_numpy, arrays if layout else None, out, scales)


@_with_shortcut
def dot(
    a: ArrayLike, b: ArrayLike, out: Array | None = None, *, alpha: complex = 1, beta: complex = 0
) -> Any:
    """As `numpy.dot`. The result is `alpha` times the product, plus `beta` times what `out` held.

    >>> unsnag.dot(np.ones((2, 3)), np.ones((4, 3, 5))).shape
    (2, 4, 5)
    """

    def by_numpy(out: Array | None) -> Any:
        return _numpy.dot(a, b) if out is None else _numpy.dot(a, b, out)

    def kernel(arrays: Sequence[Array], out: Array | None, scales: Scales) -> Any:
        return _core.dot(arrays[0], arrays[1], out, scales)

    arrays = _arrays.promote((a, b), out=out) if _arrays.are_plain((a, b)) else None
    if arrays is not None:
        # Any other is refused, or not returned.
        dtype = next(it.dtype for it in arrays if not _arrays.is_narrow(it.dtype))
        is_out_exact = out is None or out.ndim and out.flags.carray and out.dtype == dtype
        if not is_out_exact or 0 in (arrays[0].ndim, arrays[1].ndim):
            arrays = None
    return _arrays.compute(kernel, by_numpy, arrays, out, _arrays.scales(alpha, beta, out))


def tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[int | Sequence[int]] = 2) -> Any:
    """As `numpy.tensordot`.

    >>> unsnag.tensordot(np.ones((2, 3, 4)), np.ones((4, 3, 5)), axes=([1, 2], [1, 0])).shape
    (2, 5)
    """
    try:
        in_a, in_b = _pairs(axes)
        result = _core.tensordot(a, b, in_a, in_b)
    except (TypeError, OverflowError):
        result = NotImplemented
    except _core.Mismatch:
        result = None
    if result is NotImplemented:
        return _numpy.tensordot(a, b, axes)
    return _slow_tensordot(a, b, axes) if result is None else np.asarray(result)


def _pairs(axes: Any) -> Sequence[Sequence[int]]:
    if not isinstance(axes, (tuple, list)) and np.ndim(axes) == 0:
        return tuple(range(-operator.index(axes), 0)), tuple(range(axes))
    return [side if hasattr(side, "__len__") else (side,) for side in axes]


def _slow_tensordot(a: ArrayLike, b: ArrayLike, axes: Any) -> Any:
    def kernel(arrays: Sequence[Array], _out: object, _scales: object) -> Any:
        return np.asarray(_core.tensordot(arrays[0], arrays[1], *_pairs(axes)))

    arrays = _arrays.promote((a, b)) if _arrays.have_no_overrides((a, b)) else None
    return _arrays.compute(kernel, lambda _: _numpy.tensordot(a, b, axes), arrays, None, None)


def transpose_copy(a: ArrayLike, axes: Sequence[int] | None = None) -> Any:
    """As `numpy.transpose(a, axes).copy()`: a new array in C order, made in parallel.

    >>> unsnag.transpose_copy(np.ones((2, 3))).strides
    (16, 8)
    """
    view = _numpy.transpose(a, axes)
    result = _core.copy(view) if view.ndim else None
    return view.copy() if result is None or result is NotImplemented else result
