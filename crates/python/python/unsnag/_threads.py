"""The thread count, for programs and for threadpoolctl."""

import operator
from pathlib import Path

import threadpoolctl  # type: ignore[import-untyped, unused-ignore]

from . import _core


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


class _Controller(threadpoolctl.LibController):  # type: ignore[misc, unused-ignore]
    # We do a BLAS's work, so a limit on the BLAS is meant for us too.
    user_api = "blas"
    internal_api = "unsnag"
    filename_prefixes = (Path(_core.__file__).name.lower(),)
    check_symbols = ("unsnag_python_module",)

    def get_num_threads(self) -> int:
        return get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        # A BLAS takes any number, so this must not fail.
        set_num_threads(min(max(num_threads, 1), 4096))

    def get_version(self) -> str:
        return _core.VERSION


threadpoolctl.register(_Controller)
