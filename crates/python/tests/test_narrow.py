"""float16 and bfloat16 beside float32 are read as they lie, with the bits of widening them first."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import unsnag

pytestmark = pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])

CALLS = [
    lambda x, w: unsnag.matmul(x, w),
    lambda x, w: unsnag.matmul(w.T, x.T),
    lambda x, w: unsnag.matmul(x, w, order="F"),
    lambda x, w: unsnag.matmul(x, w, out=np.ones((3, 500), np.float32), alpha=2, beta=3),
    lambda x, w: unsnag.dot(x[0], w[::-1]),
    lambda x, w: unsnag.dot(w.T, x.T, out=np.ones((500, 3), np.float32), alpha=2),
    lambda x, w: unsnag.tensordot(w, x, (0, 1)),
    lambda x, w: unsnag.einsum("ij,jk,lk->il", x, w, w[:2]),
    lambda x, w: unsnag.einsum("j,jk->", x[0], w, casting="same_kind"),
]


def operands(narrow):
    random = np.random.default_rng(0)
    return random.standard_normal((3, 600), np.float32), random.standard_normal((600, 500)).astype(
        narrow
    )


@pytest.mark.parametrize("call", CALLS)
def test_result_has_the_bits_of_widening_first_and_makes_no_copy(narrow, call):
    x, w = operands(narrow)
    wanted = call(x, w.astype(np.float32))
    tracemalloc.start()
    got = call(x, w)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert got.dtype == np.float32 and got.tobytes() == wanted.tobytes()
    assert peak < w.nbytes / 4


def test_other_mixtures_have_numpys_type(narrow):
    x, w = operands(narrow)
    x, w = np.rint(x[:, :8]), np.rint(w[:8, :4].astype(np.float32)).astype(narrow)
    for other in narrow, np.float16, np.float64, np.complex64, np.int8, np.int32:
        for name in "matmul", "dot":
            got, wanted = (getattr(it, name)(x.astype(other), w) for it in (unsnag, np))
            assert got.dtype == wanted.dtype and (got == wanted).all()
    assert (unsnag.matmul(w.T, w, dtype=np.float32) == np.matmul(w.T, w, dtype=np.float32)).all()


def test_odd_memory_gives_the_same_result(narrow):
    x, w = operands(narrow)
    wanted = unsnag.matmul(x, w)
    unaligned = np.ndarray(w.shape, narrow, bytearray(b" " + w.tobytes()), 1)
    assert (unsnag.matmul(x, unaligned) == wanted).all()
    if narrow is np.float16:
        assert (unsnag.matmul(x, w.astype(">f2")) == wanted).all()
    out = w.view(np.float32).reshape(-1)[:1500].reshape(3, 500)
    assert (unsnag.matmul(x, w, out=out) == wanted).all()


def test_expression_packs_a_constant_without_widening_it(narrow):
    x, w = operands(narrow)
    layers = [
        unsnag.contract_expression(
            "bi,io,o,o->bo",
            x.shape,
            it,
            it[0],
            it[1],
            constants=[1, 2, 3],
            optimize=["einsum_path", (2, 3), (0, 1), (0, 1)],
        )
        for it in (w, w.astype(np.float32))
    ]
    tracemalloc.start()
    got = layers[0](x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert got.dtype == np.float32 and (got == layers[1](x)).all()
    assert peak < w.nbytes / 4
