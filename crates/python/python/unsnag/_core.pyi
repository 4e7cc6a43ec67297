from collections.abc import Sequence
from typing import Any, TypeAlias, final

__all__ = [
    "VERSION",
    "Mismatch",
    "Packed",
    "Session",
    "Shortcut",
    "copy",
    "dot",
    "einsum",
    "einsum_path",
    "get_num_threads",
    "matmul",
    "searches",
    "set_num_threads",
    "tensordot",
]

_Term: TypeAlias = list[int | None]
_Spec: TypeAlias = str | tuple[list[_Term], _Term | None]
_Pairs: TypeAlias = list[tuple[int, int]]
_Port: TypeAlias = tuple[str, str, list[int | str | None]]
_Scales: TypeAlias = tuple[complex, complex] | None

VERSION: str

class Mismatch(ValueError): ...

@final
class Packed:
    def __new__(cls, matrix: object) -> Packed: ...
    def multiply(self, rows: object) -> Any: ...

@final
class Session:
    def __new__(cls, model: object, threads: int) -> Session: ...
    def inputs(self) -> list[_Port]: ...
    def outputs(self) -> list[_Port]: ...
    def metadata(self) -> dict[str, str]: ...
    def run(
        self, names: Sequence[str], feeds: list[tuple[str, Any]], threads: int
    ) -> list[Any]: ...

@final
class Shortcut:
    def __new__(cls, name: str, slow_path: object, numpys: object) -> Shortcut: ...
    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...

def einsum(
    spec: _Spec,
    operands: tuple[object, ...],
    out: object,
    scales: _Scales = None,
    layout: str = "K",
    order: _Pairs | None = None,
    limit: int | None = None,
) -> Any: ...
def einsum_path(
    spec: _Spec, operands: tuple[object, ...], order: _Pairs | None, limit: int | None
) -> Any: ...
def matmul(a: object, b: object, out: object, scales: _Scales = None, layout: str = "K") -> Any: ...
def dot(a: object, b: object, out: object, scales: _Scales = None) -> Any: ...
def tensordot(a: object, b: object, in_a: Sequence[int], in_b: Sequence[int]) -> Any: ...
def copy(a: object) -> Any: ...
def searches() -> int: ...
def set_num_threads(threads: int) -> None: ...
def get_num_threads() -> int: ...
