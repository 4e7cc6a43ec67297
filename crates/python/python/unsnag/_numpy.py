"""NumPy's own functions, kept from before a program could put ours in their place."""

from collections.abc import Callable
from typing import Any

import numpy as np

# They are given whatever our callers gave, which their own types cannot say.
dot: Callable[..., Any] = np.dot
einsum: Callable[..., Any] = np.einsum
einsum_path: Callable[..., Any] = np.einsum_path
matmul: Callable[..., Any] = np.matmul
tensordot: Callable[..., Any] = np.tensordot
transpose = np.transpose
