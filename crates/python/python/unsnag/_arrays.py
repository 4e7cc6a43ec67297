"""NumPy's rules for the classes and types of operands, and for where a result goes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core

Array: TypeAlias = NDArray[Any]
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
Order: TypeAlias = Literal["K", "A", "C", "F", "k", "a", "c", "f"] | None
Scales: TypeAlias = tuple[complex, complex] | None
# From arrays of one type, `out` and the scales. It gives `None` if it cannot write there.
Kernel: TypeAlias = Callable[[Sequence[Array], Array | None, Scales], Any]

_PLAIN = frozenset({np.ndarray, list, tuple, bool, int, float, complex})
_CASTINGS = get_args(Casting)
_OWN_FUNCTION = np.ndarray.__array_function__


def are_plain(operands: Iterable[object]) -> bool:
    """Whether NumPy would give a result of its own class. A ufunc keeps a subclass."""
    return all(type(it) in _PLAIN or isinstance(it, np.generic) for it in operands)


def have_no_overrides(operands: Iterable[object]) -> bool:
    """Whether none has a version of NumPy's functions of its own."""
    functions = (getattr(type(it), "__array_function__", _OWN_FUNCTION) for it in operands)
    return all(function is _OWN_FUNCTION for function in functions)


def is_narrow(dtype: np.dtype[Any]) -> bool:
    """Whether kernels of float32 read it as it lies."""
    is_bfloat16 = (dtype.char, dtype.itemsize, dtype.type.__name__) == ("E", 2, "bfloat16")
    return dtype.isnative and (dtype.char == "e" or is_bfloat16)


def _is_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or is_narrow(dtype)


def _convert(array: Array, dtype: np.dtype[Any]) -> Array:
    is_whole = all(stride % dtype.itemsize == 0 for stride in array.strides)
    if array.dtype == dtype and array.flags.aligned and is_whole:
        return array
    # A broadcast array may be far larger than its memory.
    distinct = tuple(slice(None if stride else 1) for stride in array.strides)
    return np.broadcast_to(array[(*distinct, ...)].astype(dtype), array.shape)


def common_type(arrays: Iterable[Array]) -> np.dtype[Any] | None:
    """That of their product, if it is one that the kernels have."""
    # NumPy 1 looks at the value of an array with no axes.
    distinct = {it.dtype if it.ndim else id(it): it for it in arrays}.values()
    if not distinct or not all(_is_number(it.dtype) for it in distinct):
        return None
    try:
        common = np.result_type(*distinct)
    except TypeError:
        # bfloat16 has no common type with some of NumPy's own.
        return None
    return np.dtype(common.char) if common.char in "fdFD" else None


def promote(
    operands: Iterable[object],
    dtype: DTypeLike | None = None,
    casting: Casting = "safe",
    out: object = None,
    *,
    out_is_operand: bool = False,
    keeps_narrow: bool = True,
) -> list[Array] | None:
    """Arrays that the kernels read as one type, or none if the call is NumPy's to make or refuse."""
    if out is not None and not (type(out) is np.ndarray and out.flags.writeable):
        return None
    arrays, outs = [np.asarray(it) for it in operands], [] if out is None else [out]
    read = arrays + outs if out_is_operand else arrays
    common = common_type(read) if dtype is None else np.dtype(dtype)
    if common is None or common.char not in "fdFD" or not common.isnative:
        return None
    if casting not in _CASTINGS:
        return None
    casts = [(it.dtype, common) for it in read] + [(common, it.dtype) for it in outs]
    for source, target in casts:
        is_number = _is_number(source) and target.kind in "biufc"
        if source != target and not (is_number and np.can_cast(source, target, casting)):
            return None
    has_single = common.char == "f" and any(it.ndim and not is_narrow(it.dtype) for it in arrays)
    may_stay = has_single and keeps_narrow
    return [_convert(it, it.dtype if may_stay and is_narrow(it.dtype) else common) for it in arrays]


def layout(order: Order, arrays: Sequence[Array]) -> str | None:
    """'C', 'F' or 'K', or none if it is no order."""
    letter = "K" if order is None else order.upper() if isinstance(order, str) else None
    if letter == "A":
        return "F" if all(it.flags.f_contiguous for it in arrays) else "C"
    return letter if letter in ("C", "F", "K") else None


def scales(alpha: complex, beta: complex, out: object) -> Scales:
    if alpha == 1 and beta == 0:
        return None
    if beta != 0 and out is None:
        raise ValueError("beta scales what out holds, but there is no out")
    # NumPy's own scalars would widen the result's type.
    return np.asarray(alpha).item(), np.asarray(beta).item()


def compute(
    kernel: Kernel,
    by_numpy: Callable[[Any], Any],
    arrays: Sequence[Array] | None,
    out: Any,
    scales: Scales,
) -> Any:
    """Runs the kernel if there are arrays for it and it accepts them, and NumPy's function if not."""
    refusal = None
    if arrays is not None:
        try:
            result = kernel(arrays, out, scales)
            if result is None:
                result = _deliver(kernel(arrays, None, None), out, scales)
            return result
        except _core.Mismatch as mismatch:
            refusal = str(mismatch)
    try:
        if scales is None:
            return by_numpy(out)
        # NumPy checks `out`, and may compute in its type.
        stand_in = np.empty_like(out) if isinstance(out, np.ndarray) else out
        return _deliver(by_numpy(stand_in), out, scales)
    except ValueError:
        if refusal is None:
            raise
    # Ours names the labels and the shapes.
    raise ValueError(refusal)


def _deliver(result: Any, out: Any, scales: Scales) -> Any:
    """Without scales, the cast to `out` has been checked."""
    if scales is not None:
        alpha, beta = scales
        result = alpha * result if beta == 0 else alpha * result + beta * out
    if out is None:
        return result
    np.copyto(out, result, casting="unsafe" if scales is None else "same_kind")
    return out
