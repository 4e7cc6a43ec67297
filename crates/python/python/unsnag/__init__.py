"""Fast, reproducible tensor products that can take the place of NumPy's.

A function with NumPy's name gives NumPy's result, type, layout and aliasing, up to rounding. Results
of type float32, float64, complex64 and complex128 come from our kernels, with the same bits at any
thread count and on any CPU with FMA. Long calls release the GIL, and ^C interrupts them. NumPy
computes all else, and any name that is not defined here is NumPy's.

`InferenceSession` runs ONNX models, and can take the place of ONNX Runtime's.
"""

from typing import Any

import numpy

from . import _core
from ._expression import Expression, contract_expression
from ._numpy import transpose
from ._products import dot, einsum, einsum_path, matmul, tensordot, transpose_copy
from ._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from ._threads import get_num_threads, set_num_threads

__all__ = [
    "ExecutionMode",
    "Expression",
    "GraphOptimizationLevel",
    "InferenceSession",
    "SessionOptions",
    "contract_expression",
    "dot",
    "einsum",
    "einsum_path",
    "get_available_providers",
    "get_device",
    "get_num_threads",
    "matmul",
    "set_default_logger_severity",
    "set_num_threads",
    "tensordot",
    "transpose",
    "transpose_copy",
]
__version__: str = _core.VERSION


def __getattr__(name: str) -> Any:
    """autoray and opt_einsum look for all their functions in the one module of a backend."""
    if name.startswith("_") or not hasattr(numpy, name):
        raise AttributeError(f"neither unsnag nor NumPy has {name!r}")
    return getattr(numpy, name)
