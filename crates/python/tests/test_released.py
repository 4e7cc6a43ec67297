"""What a release offered stays. Later versions may add functions, and keywords with defaults."""

import inspect

import pytest
import unsnag

RELEASED = {
    "einsum": lambda *operands, out=None, optimize=True, dtype=None, order="K", casting="safe": 0,
    "einsum_path": lambda *operands, optimize="greedy": 0,
    "get_num_threads": lambda: 0,
    "matmul": lambda x1, x2, /, out=None, *, casting="same_kind", order="K", dtype=None: 0,
    "set_num_threads": lambda n: 0,
    "tensordot": lambda a, b, axes=2: 0,
    "transpose": lambda a, axes=None: 0,
}


@pytest.mark.parametrize("name", RELEASED)
def test_released_signature_remains(name):
    def describe(function):
        parameters = inspect.signature(function).parameters.values()
        # As `help` shows them, since a default may be a marker that stands for its value.
        return [(it.name, it.kind, repr(it.default)) for it in parameters]

    assert name in unsnag.__all__
    released, current = describe(RELEASED[name]), describe(getattr(unsnag, name))
    assert current[: len(released)] == released
    for _, kind, default in current[len(released) :]:
        assert default != repr(inspect.Parameter.empty) or kind is inspect.Parameter.VAR_KEYWORD
