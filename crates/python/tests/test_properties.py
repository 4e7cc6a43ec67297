"""Random calls give NumPy's values, class, type, layout and aliasing, or its kind of error."""

import warnings

import numpy as np
import unsnag
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

FLOATS = ["f4", "f8", "c8", "c16"]
TYPES = st.sampled_from(3 * FLOATS + ["?", "i1", "u2", "i8", "f2", ">f8", "g", "O"])
EXTENTS = st.sampled_from([2, 3, 2, 3, 4, 1, 0])
seeded = settings(max_examples=1000, derandomize=True, deadline=None, database=None)


class Tagged(np.ndarray):
    pass


def masked(array):
    return np.ma.masked_array(array, array == 1)


CLASSES = st.sampled_from(
    9 * [np.asarray] + [lambda it: it.view(Tagged), masked, np.ndarray.tolist]
)


@st.composite
def arrays(draw, shape, types=TYPES, may_repeat=True):
    """Of small integers, with its axes in any order, and some reversed, spaced or repeated."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 1, -1, 2, 1 - may_repeat])) for _ in shape]
    lens = [abs(step) * extent if step else 1 for step, extent in zip(steps, shape)]
    random = np.random.default_rng(draw(st.integers(0, 9)))
    stored = np.array(random.integers(0, 3, [lens[axis] for axis in order]), draw(types))
    array = stored.transpose(np.argsort(order))[
        (*(slice(None, None, it or 1) for it in steps), ...)
    ]
    return np.broadcast_to(array, shape) if 0 in steps else array


def operands(shapes):
    return st.tuples(*(st.builds(lambda to, it: to(it), CLASSES, arrays(it)) for it in shapes))


def outcome(function, arguments, options):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return function(*arguments, **options)
    except Exception as error:  # noqa: BLE001
        return error


def assert_same(name, arguments, options, data, has_out=True):
    wanted = outcome(getattr(np, name), arguments, options)
    outs = [{}, {}]
    if has_out and not isinstance(wanted, Exception) and data.draw(st.integers(0, 3)) == 0:
        own = st.just(np.asarray(wanted).dtype)
        out = data.draw(arrays(np.shape(wanted), own | own | TYPES, may_repeat=False))
        outs = [{"out": out}, {"out": out if out.size == 0 else out.copy("K")}]
        if out.flags.c_contiguous != outs[1]["out"].flags.c_contiguous:
            outs[0]["out"] = out.copy("K")
        wanted = outcome(getattr(np, name), arguments, options | outs[1])
    got = outcome(getattr(unsnag, name), arguments, options | outs[0])

    if isinstance(wanted, Exception):
        assert isinstance(got, Exception) and isinstance(wanted, type(got)), (got, wanted)
        return
    assert type(got) is type(wanted), (got, wanted)
    assert_array_equal(np.asarray(got), np.asarray(wanted), strict=True)
    assert_array_equal(np.ma.getmask(got), np.ma.getmask(wanted))
    if outs[0]:
        assert (got is outs[0]["out"]) == (wanted is outs[1]["out"])
        assert_array_equal(outs[0]["out"], outs[1]["out"])
    elif isinstance(wanted, np.ndarray) and wanted.size:
        moving = [[step for step, n in zip(it.strides, it.shape) if n > 1] for it in (got, wanted)]
        assert moving[0] == moving[1]
        assert got.flags.writeable == wanted.flags.writeable
        for operand in (it for it in arguments if isinstance(it, np.ndarray)):
            assert np.shares_memory(got, operand) == np.shares_memory(wanted, operand)


def options(castings):
    choices = {
        "order": st.sampled_from("KACF"),
        "dtype": TYPES,
        "casting": st.sampled_from(castings),
    }
    return st.just({}) | st.fixed_dictionaries({}, optional=choices)


def interleaved(spec, *tensors):
    terms = spec.replace("...", ".").replace("->", ",").split(",")
    labels = [[... if it == "." else "DEabc".index(it) for it in term] for term in terms]
    return *(it for pair in zip(tensors, labels) for it in pair), *labels[len(tensors) :]


@seeded
@given(st.data(), st.lists(st.text("abcDE", max_size=4), min_size=1, max_size=3))
def test_einsum(data, terms):
    extents = {label: data.draw(EXTENTS) for label in sorted(set("".join(terms)))}
    batch = data.draw(st.lists(EXTENTS, max_size=2) | st.just([]))
    shapes, spec = [], []
    for term in terms:
        own = {it: data.draw(st.sampled_from(5 * [extents[it]] + [1])) for it in sorted(set(term))}
        at, dots = data.draw(st.integers(0, len(term))), batch[data.draw(st.integers(0, 2)) :]
        shapes.append([own[it] for it in term[:at]] + dots + [own[it] for it in term[at:]])
        spec.append(term[:at] + "..." * bool(dots) + term[at:])
    spec = ",".join(spec)
    if data.draw(st.booleans()):
        kept = data.draw(st.permutations([*extents, "..."]))
        spec += "->" + "".join(it for it in kept if it == "..." or data.draw(st.booleans()))
    arguments = spec, *data.draw(operands(shapes))
    if data.draw(st.integers(0, 3)) == 0:
        arguments = interleaved(*arguments)
    chosen = data.draw(options(["safe", "same_kind", "no"]) | st.just({"optimize": False}))
    assert_same("einsum", arguments, chosen, data)


@seeded
@given(st.data(), st.lists(EXTENTS, max_size=3), st.tuples(EXTENTS, EXTENTS, EXTENTS))
def test_matmul(data, batch, sizes):
    def shape(matrix, vector):
        own = [data.draw(st.sampled_from([it, it, 1])) for it in batch]
        return data.draw(st.sampled_from([own + matrix, own[1:] + matrix, matrix, vector]))

    rows, terms, columns = sizes
    factors = data.draw(operands([shape([rows, terms], [terms]), shape([terms, columns], [terms])]))
    assert_same("matmul", factors, data.draw(options(["same_kind", "safe", "no"])), data)


@seeded
@given(st.data(), st.lists(EXTENTS, max_size=3), st.lists(EXTENTS, max_size=3))
def test_dot(data, one, other):
    if one and other and data.draw(st.integers(0, 9)):
        other[-min(2, len(other))] = one[-1]
    assert_same("dot", data.draw(operands([one, other])), {}, data)


@seeded
@given(st.data(), st.lists(EXTENTS, max_size=3), st.lists(EXTENTS, max_size=3))
def test_tensordot(data, one, other):
    count = data.draw(st.integers(0, min(len(one), len(other))))
    axes = [data.draw(st.permutations(range(-len(it), 0)))[:count] for it in (one, other)]
    for in_one, in_other in zip(*axes):
        other[in_other] = one[in_one]
    axes = data.draw(st.sampled_from([axes, axes, np.array(axes, int), count, -1, (0, -1), (5, 0)]))
    assert_same("tensordot", (*data.draw(operands([one, other])), axes), {}, data, has_out=False)
