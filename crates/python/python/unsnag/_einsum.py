"""NumPy's ways to write an einsum's labels and its order."""

import operator
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

Term: TypeAlias = list[int | None]
Spec: TypeAlias = str | tuple[list[Term], Term | None]
Pairs: TypeAlias = list[tuple[int, int]]
Optimize: TypeAlias = bool | str | Sequence[Any] | None

_STRATEGIES = ("greedy", "optimal", "auto")
# What NumPy calls its integer labels.
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Unset:
    """The default of `optimize`: true for our kernels, and NumPy's own default for NumPy."""

    def __repr__(self) -> str:
        return "True"


UNSET: Any = _Unset()


def _term(labels: Iterable[Any]) -> Term:
    term = [None if label is Ellipsis else operator.index(label) for label in labels]
    if any(label is not None and not 0 <= label < 2**63 for label in term):
        raise ValueError(f"the labels {term} must be from 0 to 2**63 - 1")
    return term


def split(arguments: Sequence[Any]) -> tuple[Spec, Sequence[Any]]:
    """The spec and the operands, from a string and operands, or each operand and its labels."""
    if arguments and isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    if arguments and isinstance(arguments[0], bytes):
        return arguments[0].decode(), arguments[1:]
    output = _term(arguments[-1]) if len(arguments) % 2 and len(arguments) > 1 else None
    return ([_term(labels) for labels in arguments[1::2]], output), arguments[:-1:2]


def has_large_labels(spec: Spec) -> bool:
    terms = [] if isinstance(spec, str) else spec[0]
    return any((label or 0) >= len(_LETTERS) for term in terms for label in term)


def is_numpys(spec: Spec) -> bool:
    """Whether NumPy can read its labels."""
    return spec.isascii() if isinstance(spec, str) else not has_large_labels(spec)


def _terms(spec: Spec) -> tuple[list[list[Any]], list[Any]]:
    """The labels of each operand and of the output, with `None` for the ellipsis."""
    inputs: list[list[Any]]
    output: list[Any] | None
    if isinstance(spec, str):
        left, arrow, right = spec.replace(" ", "").replace("...", "\0").partition("->")
        terms = [[None if it == "\0" else it for it in term] for term in (*left.split(","), right)]
        inputs, output = terms[:-1], terms[-1] if arrow else None
    else:
        inputs, output = spec
    if output is None:
        counts = Counter(label for term in inputs for label in term)
        once = sorted(label for label, count in counts.items() if count == 1 and label is not None)
        output = [None] * (None in counts) + once
    return inputs, output


def as_text(spec: Spec) -> str:
    """With its output spelled out, and NumPy's letters for integer labels."""

    def name(label: str | int | None) -> str:
        if isinstance(label, int):
            return _LETTERS[label] if label < len(_LETTERS) else f"[{label}]"
        return label or "..."

    inputs, output = _terms(spec)
    return ",".join("".join(map(name, term)) for term in inputs) + "->" + "".join(map(name, output))


def for_numpy(spec: Spec, tensors: Sequence[object]) -> tuple[Any, ...]:
    """The arguments of the same einsum, with its labels numbered afresh."""
    inputs, output = _terms(spec)
    names = dict.fromkeys(label for term in (*inputs, output) for label in term)
    numbers = {label: ... if label is None else number for number, label in enumerate(names)}
    terms = [[numbers[label] for label in term] for term in (*inputs, output)]
    return *(it for pair in zip(tensors, terms[:-1], strict=True) for it in pair), terms[-1]


def sums_nothing(spec: Spec) -> bool:
    """Whether it only permutes one operand or takes its diagonals, for which NumPy gives a view."""
    inputs, output = _terms(spec)
    return len(inputs) == 1 and set(inputs[0]) <= {None, *output}


def _pairs(path: Iterable[Iterable[int]], count: int) -> Pairs:
    """A step of a path may name any number of tensors. They are taken from left to right."""
    steps = [list(step) for step in path]
    if all(len(step) == 2 and min(step) >= 0 for step in steps):
        return [(one, other) for one, other in steps]
    theirs, ours = list(range(count)), list(range(count))
    pairs = []
    for step in steps:
        if not step or len(set(step)) < len(step) or min(step) < 0 or max(step) >= len(theirs):
            raise ValueError(
                f"the path's step {tuple(step)} must name some of the {len(theirs)} tensors "
                "that are left, once each"
            )
        product, *others = [theirs[position] for position in step]
        for position in sorted(step, reverse=True):
            del theirs[position]
        for other in others:
            pairs.append((ours.index(product), ours.index(other)))
            ours.remove(product)
            ours.remove(other)
            ours.append(product)
        theirs.append(product)
    if len(theirs) > 1:
        raise ValueError(f"the path leaves {len(theirs)} tensors, not one")
    return pairs


def asks_for_a_search(optimize: Optimize) -> bool:
    match optimize:
        case True | str() | [str(), int() | float()]:
            return True
    return False


def order_and_limit(optimize: Optimize, count: int) -> tuple[Pairs | None, int | None]:
    """The order, unless it is to be searched for, and the memory limit in elements."""
    match optimize:
        case True | _Unset():
            return None, None
        case False | None:
            return [(0, 1), *((0, last) for last in range(count - 2, 0, -1))][: count - 1], None
        case str() if optimize in _STRATEGIES:
            return None, None
        case [str(name), int() | float() as limit] if name in _STRATEGIES and limit >= 0:
            return None, int(min(limit, 2**58))
        case [str("einsum_path"), *path] | [*path] if not any(isinstance(it, str) for it in path):
            return _pairs(path, count), None
    raise ValueError(
        f"optimize must be a bool, one of {_STRATEGIES}, such a name and a memory limit, "
        f"or a path, not {optimize!r}"
    )
