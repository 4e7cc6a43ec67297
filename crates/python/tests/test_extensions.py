"""What NumPy lacks: scales, expressions and the permuting copy."""

import pickle

import numpy as np
import pytest
import unsnag
from numpy.testing import assert_array_equal
from test_numpy import draw

PRODUCTS = [
    unsnag.matmul,
    unsnag.dot,
    lambda *both, **options: unsnag.einsum("ij,jk", *both, **options),
]


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.int64])
def test_alpha_and_beta_accumulate(random, product, dtype):
    a, b, held = (draw(random, (5, 5), dtype) for _ in range(3))
    assert_array_equal(product(a, b, alpha=3), 3 * a @ b, strict=True)
    out = held.copy()
    assert product(a, b, out=out, alpha=2, beta=-1) is out
    assert_array_equal(out, 2 * a @ b - held)

    wanted = 2 * a @ b + a
    assert_array_equal(product(a, b, out=a, alpha=2, beta=1), wanted)
    with pytest.raises(ValueError, match="no out"):
        product(a, b, beta=1)


@pytest.mark.parametrize("product", PRODUCTS)
def test_out_is_not_read_without_beta_nor_given_a_complex_multiple(product):
    ones, out = np.ones((2, 2)), np.full((2, 2), np.nan)
    assert_array_equal(product(ones, ones, out=out, alpha=2), np.full((2, 2), 4))
    with pytest.raises(TypeError):
        product(ones, ones, out=out, alpha=1j)
    assert_array_equal(out, np.full((2, 2), 4))


@pytest.mark.parametrize(
    ("spec", "shapes"),
    [
        ("bi,io->bo", [(3, 80), (80, 70)]),
        ("oji,ibj->ob", [(70, 8, 10), (10, 3, 8)]),
        ("ab,bc,cd,de->ea", [(3, 80), (80, 70), (70, 75), (75, 2)]),
        ("...i,...i,ij", [(2, 1, 70), (3, 70), (70, 60)]),
        ("ii,ij,j", [(70, 70), (70, 70), (1,)]),
        ("ij->j", [(4, 5)]),
    ],
)
def test_expression_equals_einsum_whichever_operands_are_constant(random, spec, shapes):
    arrays = [draw(random, shape) for shape in shapes]
    wanted = np.einsum(spec, *arrays, optimize=True)
    for mask in range(1 << len(shapes)):
        constants = [it for it in range(len(shapes)) if mask >> it & 1]
        given = [
            arrays[at].astype(np.int8) if at in constants else it for at, it in enumerate(shapes)
        ]
        expression = unsnag.contract_expression(spec, *given, constants=constants)
        rest = [it for at, it in enumerate(arrays) if at not in constants]
        for dtype in (np.float64, np.complex128, np.int64) if rest else ():
            got = expression(*(it.astype(dtype) for it in rest))
            assert got.dtype == dtype and got.flags.c_contiguous
            assert_array_equal(got, wanted)
        out = np.ones(wanted.shape)
        assert expression(*rest, out=out, alpha=2, beta=1) is out
        assert_array_equal(out, 2 * wanted + 1)


def test_expression_packs_its_own_copy_of_a_constant_once(random, monkeypatch):
    packs, pack = [], unsnag._core.Packed
    monkeypatch.setattr(unsnag._core, "Packed", lambda it: (packs.append(it), pack(it))[1])
    rows, weights = draw(random, (2, 80)), draw(random, (80, 70))
    wanted = rows @ weights
    layer = unsnag.contract_expression("bi,io->bo", rows.shape, weights, constants=[1])
    weights[...] = 0
    for _ in range(3):
        assert_array_equal(layer(rows), wanted)
    assert len(packs) == 1
    assert_array_equal(pickle.loads(pickle.dumps(layer))(rows), wanted)
    with pytest.raises(ValueError, match="shapes"):
        layer(rows.T)


def test_expression_gives_no_view_and_keeps_a_constants_mask():
    turned = unsnag.contract_expression("ij->ji", np.ones((2, 3), int), constants=[0])
    turned()[...] = 0
    assert turned().all()
    masked = np.ma.array([1.0, 100.0], mask=[0, 1])
    scaled = unsnag.contract_expression("i,i->i", masked, (2,), constants=[0])(np.ones(2))
    assert_array_equal(
        np.ma.getmask(scaled), np.ma.getmask(np.einsum("i,i->i", masked, np.ones(2), optimize=True))
    )


def test_scales_change_neither_the_type_of_the_work_nor_the_checks_on_out():
    narrow, ones = np.full((2, 2), 10, np.int8), np.ones((2, 2), np.float32)
    assert (unsnag.einsum("ij,jk", narrow, narrow, out=np.ones((2, 2), int), beta=1) == 201).all()
    assert unsnag.matmul(ones, ones, alpha=np.float64(2)).dtype == np.float32
    with pytest.raises(ValueError):
        unsnag.dot(ones, ones[0], out=ones.copy(), alpha=2)
    with pytest.raises(TypeError):
        unsnag.einsum("ij,jk", ones, ones.astype(float), out=ones.copy(), beta=1)


def test_labels_that_numpy_lacks_work_with_any_type():
    a = np.arange(4).reshape(2, 2)
    for one in a, a.astype(float):
        assert_array_equal(unsnag.einsum(one, [80, 70], a, [70, 60]), (one @ a).T, strict=True)
        assert_array_equal(unsnag.einsum("Àé,éa->Àa", one, a), one @ a, strict=True)


def test_plan_in_use_outlives_a_stream_of_others():
    def searches_for(length):
        before = unsnag._core.searches()
        unsnag.einsum("z,z", *[np.broadcast_to(1.0, length)] * 2)
        return unsnag._core.searches() - before

    searches_for(1), searches_for(2)
    for length in range(3, 10_000):
        assert (searches_for(length), searches_for(1)) == (1, 0)
    assert searches_for(2) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_transpose_copy_is_new_and_in_c_order(random, dtype):
    a = draw(random, (3, 4, 5), dtype)
    for axes in None, (0, 1, 2), (1, -1, 0):
        copy = unsnag.transpose_copy(a, axes)
        assert copy.flags.c_contiguous and not np.shares_memory(copy, a)
        assert_array_equal(copy, np.transpose(a, axes), strict=True)
