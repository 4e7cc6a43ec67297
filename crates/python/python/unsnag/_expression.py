"""An einsum that is planned once, and whose constants are prepared once."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _core, _einsum
from ._arrays import Array
from ._products import einsum

# A smaller matrix is read as fast where it lies.
_MIN_PACKED = 4096

Labels = list[int]


class _Node(NamedTuple):
    labels: Labels
    shape: tuple[int, ...]
    constant: Array | None


class _Step(NamedTuple):
    """The product of two nodes, which is the next node."""

    factors: tuple[int, int]
    # For a constant that is packed, it takes the other factor alone.
    packed: Callable[[Array], Array] | None


def _pack(
    constant: _Node, other: _Node, kept: Labels
) -> tuple[Labels, Callable[[Array], Array]] | None:
    """The labels and the function of their product, if that is a plain one with a large matrix."""
    rows = [it for it in other.labels if it not in constant.labels]
    terms = [it for it in other.labels if it in constant.labels]
    columns = [it for it in constant.labels if it not in other.labels]
    mine, theirs = (dict(zip(it.labels, it.shape)) for it in (constant, other))
    if (
        constant.constant is None
        or constant.constant.size < _MIN_PACKED
        or (len(mine), len(theirs)) != (len(constant.labels), len(other.labels))
        or sorted(rows + columns) != sorted(kept)
        or any(mine[it] != theirs[it] for it in terms)
    ):
        return None
    depth = math.prod(mine[it] for it in terms)
    shape = [(mine | theirs)[it] for it in rows + columns]
    matrix = constant.constant.transpose([constant.labels.index(it) for it in terms + columns])
    packed = _core.Packed(matrix.reshape(depth, -1))
    axes = [other.labels.index(it) for it in rows + terms]

    def multiply(x: Array) -> Any:
        return packed.multiply(x.transpose(axes).reshape(-1, depth)).reshape(shape)

    return rows + columns, multiply


class _Program:
    """The steps of a call in one dtype. Products of constants alone are computed here, once."""

    def __init__(
        self, nodes: list[_Node], output: Labels, pairs: _einsum.Pairs, dtype: np.dtype[Any]
    ) -> None:
        self.dtype = dtype
        self.nodes, self.output, self.steps = nodes, output, dict[int, _Step]()
        self.variables = [index for index, it in enumerate(nodes) if it.constant is None]
        uses = Counter(output + [label for node in nodes for label in set(node.labels)])
        left = list(range(len(nodes)))
        for pair in pairs:
            one, other = (left[position] for position in pair)
            left = [index for index in left if index not in (one, other)] + [len(nodes)]
            uses.subtract([*set(nodes[one].labels), *set(nodes[other].labels)])
            nodes.append(self._product(one, other, uses))
            uses.update(nodes[-1].labels)

        # Only a packed constant stays narrow, since another may meet no operand that gives the type.
        packed = {step.factors[1] for step in self.steps.values() if step.packed}
        for index, node in enumerate(nodes):
            if node.constant is not None and index not in packed:
                nodes[index] = node._replace(constant=node.constant.astype(dtype, copy=False))

        # With nothing packed, the steps are one einsum, which needs no Python between them.
        made = {factor for step in self.steps.values() for factor in step.factors}
        self.leaves = sorted((made | {len(nodes) - 1}) - set(self.steps))
        left, self.pairs = list(self.leaves), _einsum.Pairs()
        for index, step in self.steps.items():
            self.pairs.append((left.index(step.factors[0]), left.index(step.factors[1])))
            left = [it for it in left if it not in step.factors] + [index]
        self.is_packed = any(step.packed for step in self.steps.values())

    def _product(self, one: int, other: int, uses: Counter[int]) -> _Node:
        a, b = self.nodes[one], self.nodes[other]
        extents: dict[int, int] = {}
        for label, extent in zip(a.labels + b.labels, a.shape + b.shape):
            extents[label] = extents.get(label, 1) if extent == 1 else extent
        labels, constant = [label for label in extents if uses[label] > 0], None
        if a.constant is not None and b.constant is not None:
            constant = np.asarray(
                einsum(a.constant, a.labels, b.constant, b.labels, labels, dtype=self.dtype)
            )
            for spent in (one, other):
                self.nodes[spent] = self.nodes[spent]._replace(constant=None)
        else:
            factors = (other, one) if a.constant is not None else (one, other)
            packed = _pack(self.nodes[factors[1]], self.nodes[factors[0]], labels)
            labels = packed[0] if packed else labels
            self.steps[len(self.nodes)] = _Step(factors, packed[1] if packed else None)
        return _Node(labels, tuple(extents[label] for label in labels), constant)

    def run(self, arrays: Sequence[Array], out: Array | None, scales: _arrays.Scales) -> Any:
        values: dict[int, Any] = {index: self.nodes[index].constant for index in self.leaves}
        values.update(zip(self.variables, arrays))
        if self.is_packed:
            for index, step in self.steps.items():
                a, b = (values.pop(factor) for factor in step.factors)
                spec: Any = [self.nodes[it].labels for it in step.factors], self.nodes[index].labels
                if step.packed:
                    values[index] = step.packed(a)
                else:
                    values[index] = np.asarray(_core.einsum(spec, (a, b), None, layout="C"))
            if out is None and scales is None and self.nodes[-1].labels == self.output:
                result = values.popitem()[1]
                return result if result.ndim else result[()]
        spec = [self.nodes[index].labels for index in values], self.output
        pairs = [] if self.is_packed else self.pairs
        return _core.einsum(spec, tuple(values.values()), out, scales, "C", pairs)


class Expression:
    """What `contract_expression` gives. Call it with the operands that are not constant.

    It takes `out`, `alpha` and `beta` as `einsum` does, and gives a new result in C order.
    """

    def __init__(
        self,
        subscripts: str,
        operands: Sequence[Any],
        constants: Iterable[int],
        optimize: _einsum.Optimize,
    ) -> None:
        self._subscripts, self._count = subscripts, len(operands)
        positions = [range(self._count)[it] for it in constants]
        self._constants = {it: np.array(operands[it], subok=True) for it in positions}
        self._shapes = [
            self._constants[index].shape if index in self._constants else tuple(operand)
            for index, operand in enumerate(operands)
        ]
        self._wanted = [it for index, it in enumerate(self._shapes) if index not in self._constants]
        stand_ins = tuple(np.broadcast_to(0.0, shape) for shape in self._shapes)
        order, limit = _einsum.order_and_limit(optimize, self._count)
        path = _core.einsum_path(subscripts, stand_ins, order, limit)
        self._pairs, self._text, self._inputs, self._output = path
        self._programs: dict[str, _Program] = {}
        # One of each type, to find a call's type from.
        self._samples = list({it.dtype: it for it in self._constants.values()}.values())

    def __call__(
        self, *operands: Any, out: Array | None = None, alpha: complex = 1, beta: complex = 0
    ) -> Any:
        shapes = [np.shape(it) for it in operands]
        if shapes != self._wanted:
            raise ValueError(f"the operands have shapes {shapes}, not {self._wanted}")
        arrays = None
        if _arrays.are_plain((*operands, *self._constants.values())):
            given = [np.asarray(it) for it in operands]
            outs = [out] if type(out) is np.ndarray else []
            dtype = _arrays.common_type(given + self._samples + outs)
            arrays = (
                None
                if dtype is None
                else _arrays.promote(given, dtype, out=out, keeps_narrow=False)
            )

        def kernel(arrays: Sequence[Array], out: Array | None, scales: _arrays.Scales) -> Any:
            return self._program(np.dtype(dtype)).run(arrays, out, scales)

        def unprepared(out: Array | None) -> Any:
            rest, known = iter(operands), self._constants
            everything = [known[it] if it in known else next(rest) for it in range(self._count)]
            if _arrays.are_plain(everything):
                # A product of two narrow ones could overflow where the whole does not.
                common = np.result_type(*{np.asarray(it).dtype for it in everything})
                everything = [np.asarray(it, common) for it in everything]
            path = ["einsum_path", *(self._pairs or [(0,)])]
            result = einsum(self._subscripts, *everything, out=out, optimize=path, order="C")
            may_be_a_view = self._count == 1 and out is None and isinstance(result, np.ndarray)
            return result.copy() if may_be_a_view else result

        return _arrays.compute(kernel, unprepared, arrays, out, _arrays.scales(alpha, beta, out))

    def _program(self, dtype: np.dtype[Any]) -> _Program:
        if dtype.char not in self._programs:
            typed = {
                index: it
                if dtype.char == "f" and _arrays.is_narrow(it.dtype)
                else it.astype(dtype, copy=False)
                for index, it in self._constants.items()
            }
            tensors = enumerate(zip(self._inputs, self._shapes))
            nodes = [_Node(labels, shape, typed.get(index)) for index, (labels, shape) in tensors]
            self._programs[dtype.char] = _Program(nodes, self._output, self._pairs, dtype)
        return self._programs[dtype.char]

    def __getstate__(self) -> dict[str, Any]:
        """Packed matrices are made anew, since their form depends on the CPU."""
        return self.__dict__ | {"_programs": {}}

    def __repr__(self) -> str:
        return f"<Expression {self._subscripts!r}: {self._text}>"


def contract_expression(
    subscripts: str,
    *operands: Any,
    constants: Iterable[int] = (),
    optimize: _einsum.Optimize = True,
) -> Expression:
    """Plans an einsum for many calls, as opt_einsum's function of this name does.

    Each operand is a shape, or an array if its position is among `constants`. Those are copied. At the
    first call in each type, products of constants alone are computed, and large matrices are packed.

    >>> layer = unsnag.contract_expression("bi,io->bo", (2, 3), np.ones((3, 4)), constants=[1])
    >>> layer(np.ones((2, 3))).shape
    (2, 4)
    """
    return Expression(subscripts, operands, constants, optimize)
