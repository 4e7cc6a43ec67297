"""Other projects' cases: NumPy's and opt_einsum's specs, ONNX's tests, published networks."""

import json

import numpy as np
import opt_einsum
import pytest
import unsnag
from numpy.testing import assert_allclose, assert_array_equal


def lines(path):
    return path.read_text().splitlines()


def operands(spec, random, largest):
    """Small integers, so that any order of summation gives the same result."""
    extents = {label: random.integers(1, largest + 1) for label in sorted(set(spec))}
    shapes = [
        [extents[label] for label in term.replace("...", ".")]
        for term in spec.replace(" ", "").split("->")[0].split(",")
    ]
    return [np.asarray(random.integers(-2, 3, shape), float) for shape in shapes]


def test_valid_specs_agree_with_numpy(outside_data, random):
    specs = lines(outside_data / "einsum_specs.txt")
    assert len(specs) > 200
    for spec in specs:
        for largest in 1, 2, 3, 4:
            arrays = operands(spec, random, largest)
            try:
                wanted = np.einsum(spec, *arrays, optimize="greedy")
            except ValueError:
                # The output has no ellipsis, so those of the operands must stand for nothing.
                arrays = operands(spec.replace("...", ""), random, largest)
                wanted = np.einsum(spec, *arrays)
            assert_array_equal(unsnag.einsum(spec, *arrays), wanted, spec, strict=True)


def test_invalid_specs_are_refused(outside_data):
    for spec in lines(outside_data / "einsum_specs_invalid.txt"):
        terms = spec.split("->")[0].split(",")
        with pytest.raises(ValueError):
            unsnag.einsum(spec, *(np.ones([1] * sum(map(str.isalpha, term))) for term in terms))


def gemm(a, b, c=0, alpha=1, beta=1, transA=0, transB=0, broadcast=1):
    return alpha * unsnag.matmul(a.T if transA else a, b.T if transB else b) + beta * c


def test_onnx_cases(outside_data):
    def array(tensor):
        return np.array(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])

    functions = {
        "Gemm": gemm,
        "MatMul": unsnag.matmul,
        "Einsum": lambda *inputs, equation: unsnag.einsum(equation, *inputs),
    }
    cases = map(json.loads, lines(outside_data / "onnx_cases.jsonl"))
    cases = [case for case in cases if case["op"] in functions]
    assert len(cases) >= 20
    for case in cases:
        got = functions[case["op"]](*map(array, case["inputs"]), **case["attrs"])
        assert_allclose(got, array(case["output"]), 1e-5, 1e-6, err_msg=case["name"], strict=True)


def cost(arguments, path):
    return opt_einsum.contract_path(*arguments, optimize=list(map(tuple, path)))[1].opt_cost


def test_orders_cost_at_most_twice_the_best_published(outside_data):
    networks = [json.loads(path.read_text()) for path in (outside_data / "networks").iterdir()]
    assert len(networks) == 4
    for network in networks:
        shapes = network["shapes"]
        arguments = network["format_string"], *(np.broadcast_to(1.0, shape) for shape in shapes)
        found, _ = unsnag.einsum_path(*arguments)
        published = min(cost(arguments, it["path"]) for it in network["paths"].values())
        assert cost(arguments, found[1:]) <= 2 * published, network["name"]
