"""Other people's programs give their own results with our functions in NumPy's place."""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import unsnag
from numpy.testing import assert_allclose, assert_array_equal

NAMES = "dot", "einsum", "einsum_path", "matmul", "tensordot", "transpose"


@contextlib.contextmanager
def patched():
    calls = []

    def counted(function):
        return lambda *arguments, **options: (calls.append(1), function(*arguments, **options))[1]

    with pytest.MonkeyPatch.context() as patch:
        for name in NAMES:
            patch.setattr(np, name, counted(getattr(unsnag, name)))
        yield
    assert calls, "the program called none of ours"


def assert_same_when_patched(program, **tolerances):
    wanted = program()
    with patched():
        assert_allclose(program(), wanted, **tolerances)


def test_scipy_expm_writes_through_a_view():
    expm = pytest.importorskip("scipy.linalg").expm
    assert_same_when_patched(lambda: [expm(np.eye(3)), expm(np.triu(np.full((3, 3), 9.0)))])


def test_xarray_dot_with_a_mask(random):
    xarray = pytest.importorskip("xarray")
    values = xarray.DataArray(random.random((4, 5)), dims=("x", "y"))
    with xarray.set_options(use_opt_einsum=False):
        assert_same_when_patched(lambda: xarray.dot(values, values > 0.5, dim="y").values)


def test_pandas_aligns_labels():
    pandas = pytest.importorskip("pandas")
    one, other = pandas.Series([1.0, 2, 3], list("abc")), pandas.Series([6.0, 3, 0], list("cba"))
    assert unsnag.matmul(one, other) == np.matmul(one, other) == 24


def test_dask_stays_lazy():
    dask = pytest.importorskip("dask.array")
    lazy = dask.ones((4, 4), chunks=2)
    for result in (
        unsnag.einsum("ij,jk", lazy, lazy),
        unsnag.matmul(lazy, lazy),
        unsnag.dot(lazy, lazy),
        unsnag.tensordot(lazy, lazy, 1),
        4 * unsnag.transpose(lazy),
    ):
        assert isinstance(result, dask.Array)
        assert_array_equal(result.compute(), np.full((4, 4), 4.0))


def test_pyscf_on_water():
    pyscf = pytest.importorskip("pyscf")
    from pyscf import cc, lib, scf

    def energies():
        atoms = "O 0 0 0; H 0 0.757 0.587; H 0 -0.757 0.587"
        field = scf.RHF(pyscf.M(atom=atoms, basis="cc-pvdz", verbose=0)).run()
        return field.e_tot, cc.CCSD(field).run().e_corr

    wanted = energies()
    with patched(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(lib, "einsum", unsnag.einsum)
        assert_allclose(energies(), wanted, rtol=0, atol=1e-8)


def test_quimb_contracts_with_us_as_its_backend():
    tensor = pytest.importorskip("quimb.tensor")
    network = tensor.TN2D_rand(4, 4, D=3, seed=1)
    wanted = network.contract(all, optimize="greedy")
    assert_allclose(network.contract(all, optimize="greedy", backend="unsnag"), wanted)
    mantissa, exponent = network.contract(
        all, optimize="greedy", backend="unsnag", strip_exponent=True
    )
    assert_allclose(mantissa * 10**exponent, wanted)


def test_quimb_contracts_with_us_in_numpys_place():
    tensor = pytest.importorskip("quimb.tensor")
    # In a child, since autoray keeps the first function that it finds under each name.
    script = f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
import quimb.tensor, test_programs
with test_programs.patched():
    print(quimb.tensor.TN2D_rand(4, 4, D=3, seed=1).contract(all, optimize="greedy"))
"""
    wanted = tensor.TN2D_rand(4, 4, D=3, seed=1).contract(all, optimize="greedy")
    assert_allclose(float(subprocess.check_output([sys.executable, "-c", script])), wanted)


def test_autoray_finds_numpys_other_functions():
    do = pytest.importorskip("autoray").do
    assert do("max", do("array", [1, 2], like="unsnag"), like="unsnag") == 2
    assert do("linalg.norm", [3.0, 4.0], like="unsnag") == 5
    assert not hasattr(unsnag, "no_such_function")
