"""The functions do what NumPy's do."""

import importlib.metadata
import inspect
import itertools
import pickle
import tracemalloc

import numpy as np
import opt_einsum
import pytest
import threadpoolctl
import unsnag
from numpy.testing import assert_array_equal

TYPES = [np.float32, np.float64, np.complex64, np.complex128]


def draw(random, shape, dtype=np.float64):
    """Small integers, so that any order of summation gives the same result."""
    parts = random.integers(-3, 4, (2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0], dtype)


def assert_same(name, *arguments, **options):
    got, wanted = (getattr(module, name)(*arguments, **options) for module in (unsnag, np))
    assert type(got) is type(wanted)
    assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("types", list(itertools.product(TYPES, TYPES)))
def test_mixed_types_promote(random, types):
    a, b = draw(random, (3, 4), types[0]), draw(random, (4, 5), types[1])
    assert_same("einsum", "ij,jk", a, b)
    assert_same("matmul", a, b)
    assert_same("tensordot", a, b, 1)


@pytest.mark.parametrize("dtype", ["int64", "bool", "float16", "longdouble", "object"])
def test_other_types_work_alone_and_beside_floats(dtype):
    a = np.ones((2, 2), dtype)
    for other in a, np.ones((2, 2), np.float32):
        assert_same("einsum", "ij,jk", other, a)
        for name in "matmul", "dot", "tensordot":
            assert_same(name, other, a)


def test_integers_beside_floats_go_through_our_kernels(random):
    a, counts = random.random((300, 300)), random.integers(0, 9, (300, 300))
    for call in unsnag.matmul, unsnag.dot, lambda *both: unsnag.einsum("ij,jk", *both):
        assert_array_equal(call(a, counts), call(a, counts.astype(float)))


def test_views_are_writable():
    a = np.zeros((3, 3))
    unsnag.einsum("ii->i", a)[0] = 1
    unsnag.einsum(a, [70, 70], [70])[1] = 2
    unsnag.einsum("àà->à", a)[2] = 3
    unsnag.transpose(a)[0, 1] = 4
    assert_array_equal(a, [[1, 0, 0], [4, 2, 0], [0, 0, 3]])


@pytest.mark.parametrize("size", [2, 300])
@pytest.mark.parametrize("name", ["matmul", "dot", "tensordot"])
def test_errstate_is_obeyed(name, size):
    def raised(module, one, other, **state):
        a, b = np.ones((2, size, size), np.float32)
        a[-1, -1], b[-1, -1] = one, other
        try:
            with np.errstate(all="ignore"), np.errstate(**state):
                getattr(module, name)(a, b, *[1] * (name == "tensordot"))
        except FloatingPointError as error:
            return str(error)

    # NumPy misses what its BLAS's other threads raise.
    with threadpoolctl.threadpool_limits(1):
        cases = [(1e30, 1e30), (np.inf, 0), (np.nan, 1), (1, 1)]
        wanted = [raised(np, *case, over="raise", invalid="raise") for case in cases]
    assert [raised(unsnag, *case, over="raise", invalid="raise") for case in cases] == wanted
    assert raised(unsnag, 1e30, 1e30) is None
    assert wanted[0] or name != "matmul"


def test_functions_can_be_pickled_and_inspected():
    for function in unsnag.einsum, unsnag.matmul, unsnag.dot:
        assert pickle.loads(pickle.dumps(function)) is function
        assert "out" in inspect.signature(function).parameters
        assert f"numpy.{function.__name__}" in function.__doc__


def test_version_is_the_packages():
    assert unsnag.__version__ == importlib.metadata.version("unsnag")


def test_any_strides_and_byte_orders(random):
    a = draw(random, (12, 12))
    record = np.zeros((6, 6), [("pad", "u1"), ("value", "f8")])
    record["value"] = a[:6, :6]
    views = [a[::2, ::-2], a.T[3:9, :6], np.broadcast_to(a[0, :6], (6, 6)), record["value"]]
    for one, other in itertools.product([*views, a[:6, :6].astype(">f8")], repeat=2):
        assert_array_equal(unsnag.einsum("ij,kj->ik", one, other), one @ other.T)
        assert_array_equal(unsnag.matmul(one, other), one @ other)


def test_strided_and_broadcast_arrays_are_read_in_place():
    strided = np.ones((2000, 1000))[::-2, ::2]
    broadcast = np.broadcast_to(np.float32(1), strided.shape)
    tracemalloc.start()
    total = unsnag.einsum("ij,ij", strided, broadcast)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == strided.size and peak < 100_000


def test_einsum_forms(random):
    a, b, c = draw(random, (2, 3, 4)), draw(random, (4, 5)), draw(random, (5, 3))
    assert_same("einsum", a, [0, 1, 2], b, [2, 3])
    assert_same("einsum", a, [..., 2], b, [2, 3], [3, ...])
    assert_same("einsum", "ijk->", a)
    assert_same("einsum", ",i", 2.0, [1.0, 2.0])
    assert_same("einsum", "ij,jk", b, c, dtype=np.complex128)
    assert_same("einsum", "ij,jk", np.ones((2, 0)), np.ones((0, 3)))
    for optimize in False, "optimal", ["einsum_path", (1, 2), (0, 1)], ["einsum_path", (0, 1, 2)]:
        assert_same("einsum", "ijk,kl,lj", a, b, c, optimize=optimize)
    assert_same("einsum", ",ij", 2, b)
    assert unsnag.einsum("ij,jk", b, c, order="f").flags.f_contiguous
    assert_array_equal(unsnag.einsum(b, [900, 70], c, [70, 1000]), b @ c)


def test_einsum_path_can_be_followed_by_numpy(random):
    arrays = draw(random, (30, 2)), draw(random, (2, 30)), draw(random, (30, 2))
    path, text = unsnag.einsum_path("ij,jk,kl", *arrays)
    assert path == ["einsum_path", (1, 2), (0, 1)] and text.startswith("480 flops")
    assert_same("einsum", "ij,jk,kl", *arrays, optimize=path)


def test_einsum_path_gives_a_path_back_as_it_came():
    arguments = "ij,jk,kl", *np.ones((3, 2, 2))
    assert unsnag.einsum_path(*arguments, optimize=False)[0] == ["einsum_path", (0, 1, 2)]
    path = ["einsum_path", (0, 2), (0, 1)]
    assert unsnag.einsum_path(*arguments, optimize=path)[0] == path


def test_errors_name_their_cause():
    a = np.ones((2, 3))
    with pytest.raises(ValueError, match="label 'j' is 3 in operand 0 .* but 2 in operand 1"):
        unsnag.einsum("ij,jk", a, a)
    with pytest.raises(ValueError, match="at least one operand"):
        unsnag.einsum()
    with pytest.raises(KeyError, match="fast"):
        unsnag.einsum("ij,ij,i", a, a, a[:, 0], optimize="fast")
    with pytest.raises(ValueError, match=r"out has \[2, 3\]"):
        unsnag.matmul(a, a.T, out=a)
    with pytest.raises(TypeError, match="cast"):
        unsnag.einsum("ij", a, out=np.ones((2, 3), np.float32))
    huge = np.broadcast_to(1.0, 1 << 24)
    with pytest.raises(MemoryError):
        unsnag.einsum("i,j", huge, huge)
    square = np.ones((100, 100))
    assert_same("einsum", "ij,jk,kl", square, square, square, optimize=("optimal", 1000))
    assert_same("einsum", "ij,jk", square, square, optimize=("optimal", 1000))


def test_matmul_tensordot_and_transpose(random):
    for shapes in [(4,), (4,)], [(4,), (3, 4, 2)], [(2, 1, 3, 4), (5, 4, 2)], [(3, 4), (4,)]:
        assert_same("matmul", *(draw(random, shape) for shape in shapes))
    a, b = draw(random, (3, 4, 5)), draw(random, (4, 5, 3))
    for axes in 0, 2, (0, -1), ([2, 0], [1, 2]), ([], []), ((0, 1, 2), (2, 0, 1)):
        assert_same("tensordot", a, b, axes)
    for axes in None, (1, -1, 0):
        assert_same("transpose", a, axes)


@pytest.mark.parametrize("size", [5, 200])
def test_out_may_overlap_an_input(random, size):
    for call in unsnag.matmul, lambda *both, out: unsnag.einsum("ij,jk", *both, out=out):
        for view in np.asarray, np.transpose, np.flip:
            a, b = draw(random, (size, size)), draw(random, (size, size))
            wanted, out = a @ b, view(a)
            assert call(a, b, out=out) is out
            assert_array_equal(out, wanted)


def test_out_of_other_strides_and_types(random):
    a = draw(random, (4, 4), np.float32)
    for out in np.zeros((4, 8), np.float32)[::-1, ::2], np.zeros((4, 4), complex):
        assert unsnag.einsum("ij,jk", a, a, out=out) is out
        assert_array_equal(out, a @ a)


def test_einsum_computes_in_the_type_of_a_wider_out():
    terms = np.float32([1e8, 1, -1e8])
    assert unsnag.einsum("i,i", terms, np.ones_like(terms), out=np.zeros(())) == 1


def test_first_and_later_calls_give_the_same_bits(random):
    shapes = [(16, 24, 24), (24, 24, 16), (16, 24, 24), (24, 24), (16, 16), (24, 24, 16)]
    arguments = "gea,dbc,gbe,df,gc,fac->dg", *map(random.standard_normal, shapes)
    assert_array_equal(unsnag.einsum(*arguments), unsnag.einsum(*arguments))


def test_as_a_backend_of_opt_einsum(random):
    spec = "abc,bd,dcc,ae,af->fea"
    arrays = [draw(random, shape) for shape in [(3, 4, 5), (4, 6), (6, 5, 5), (3, 2), (3, 7)]]
    got = opt_einsum.contract(spec, *arrays, backend="unsnag")
    assert_array_equal(got, np.einsum(spec, *arrays))


@pytest.mark.parametrize("shape", [(1, 700, 900), (900, 700, 1), (3, 2, 5000), (200, 300, 100)])
def test_plain_numbers_raise_no_flag_that_costs_a_look_at_the_result(shape, monkeypatch):
    reports = []
    monkeypatch.setattr(unsnag._errstate, "report", lambda *arguments: reports.append(arguments))
    unsnag.matmul(np.ones(shape[:2], np.float32), np.ones(shape[1:], np.float32))
    assert not reports
    unsnag.matmul(np.full(shape[:2], np.inf, np.float32), np.zeros(shape[1:], np.float32))
    assert reports
