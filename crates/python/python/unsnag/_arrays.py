"""NumPy's rules for the types of operands, and for where a result goes."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
Order: TypeAlias = Literal["K", "A", "C", "F", "k", "a", "c", "f"] | None


def _check(dtype: np.dtype[Any]) -> None:
    if dtype.char not in "fdFD":
        raise TypeError(
            f"unsnag computes in float32, float64, complex64 and complex128, not {dtype}"
        )


def _convert(array: Array, dtype: np.dtype[Any], casting: Casting) -> Array:
    is_whole = all(stride % array.itemsize == 0 for stride in array.strides)
    if array.dtype == dtype and array.flags.aligned and is_whole:
        return array
    # A broadcast array may be far larger than its memory.
    distinct = tuple(slice(None if stride else 1) for stride in array.strides)
    return np.broadcast_to(array[(*distinct, ...)].astype(dtype, casting=casting), array.shape)


def _is_plain_integer(operand: ArrayLike, array: Array) -> bool:
    """Python's own numbers have no dtype to refuse."""
    return not hasattr(operand, "dtype") and array.dtype.kind in "iub"


def promote(
    operands: Sequence[ArrayLike],
    dtype: DTypeLike | None = None,
    casting: Casting = "safe",
    out: object = None,
) -> list[Array]:
    """Arrays of one type that the kernels can read. Only those that are not so are copied."""
    if casting not in get_args(Casting):
        raise ValueError(f"casting must be one of {get_args(Casting)}, not {casting!r}")
    arrays = [np.asarray(operand) for operand in operands]
    types = {array.dtype for array in arrays} if dtype is None else {np.dtype(dtype)}
    own = {it.dtype for operand, it in zip(operands, arrays) if not _is_plain_integer(operand, it)}
    for each in own if own and dtype is None else types:
        _check(each)
    if dtype is None and isinstance(out, np.ndarray) and out.dtype.char in "fdFD":
        types.add(out.dtype)
    common = np.result_type(np.float32, *(each.char for each in types))
    return [_convert(array, common, casting) for array in arrays]


def check_destination(
    arrays: Sequence[Array], out: Array | None, order: Order, casting: Casting
) -> None:
    if str(order or "K").upper() not in ("K", "A", "C", "F"):
        raise ValueError(f"order must be 'K', 'A', 'C' or 'F', not {order!r}")
    if out is None or not arrays:
        return
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    if not np.can_cast(arrays[0].dtype, out.dtype, casting):
        raise TypeError(
            f"cannot cast the result from {arrays[0].dtype} to {out.dtype} by the rule {casting!r}"
        )


def deliver(result: Array, arrays: Sequence[Array], out: Array | None, order: Order) -> Any:
    """The kernels return a new array if they could not write to `out` in place."""
    if out is not None:
        if result is not out:
            np.copyto(out, result, casting="unsafe")
        return out
    if result.ndim == 0:
        return result[()]
    if order in ("F", "f") or order in ("A", "a") and all(it.flags.f_contiguous for it in arrays):
        return np.asfortranarray(result)
    return result
