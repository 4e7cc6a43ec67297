"""ONNX's own node cases, from its package: most pass, and the rest are refused."""

from pathlib import Path

import numpy as np
import onnx
import unsnag
from onnx import TensorProto, numpy_helper

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
PLAIN = {getattr(TensorProto, it) for it in ["FLOAT", "INT64", "INT32", "INT8", "UINT8", "BOOL"]}


def tensors(folder, kind):
    count = len(list(folder.glob(f"{kind}_*.pb")))
    return [
        numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{i}.pb")) for i in range(count)
    ]


def outcome(case):
    """Whether it was right, wrong or refused, and why."""
    try:
        session = unsnag.InferenceSession(case / "model.onnx")
    except NotImplementedError as error:
        return "refused", str(error)
    for data in case.glob("test_data_set_*"):
        names = [port.name for port in session.get_inputs()]
        try:
            outputs = session.run(None, dict(zip(names, tensors(data, "input"), strict=True)))
        except ValueError as error:
            return "refused" if "not supported" in str(error) else "wrong", str(error)
        for got, wanted in zip(outputs, tensors(data, "output"), strict=True):
            if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
                return "wrong", f"{got.dtype} {got.shape} for {wanted.dtype} {wanted.shape}"
            # ONNX's own tolerances, but for narrow floats, whose expected results round at each step.
            relative = {"float32": 1e-3, "float16": 2e-3, "bfloat16": 2e-2}.get(got.dtype.name)
            if relative is None:
                agrees = np.array_equal(got, wanted)
            else:
                agrees = np.allclose(got.astype("f"), wanted.astype("f"), relative, 1e-7, True)
            if not agrees:
                return "wrong", f"{got.ravel()[:6]} for {wanted.ravel()[:6]}"
    return "right", ""


def is_plain(case):
    graph = onnx.load(case / "model.onnx").graph
    return all(port.type.tensor_type.elem_type in PLAIN for port in [*graph.input, *graph.output])


def test_most_pass_and_none_is_wrong():
    outcomes = {case: outcome(case) for case in sorted(CASES.iterdir())}
    assert {case.name: why for case, (kind, why) in outcomes.items() if kind == "wrong"} == {}
    plain = [kind for case, (kind, _) in outcomes.items() if is_plain(case)]
    print(f"{plain.count('right')} of {len(plain)} cases of plain types pass")
    assert len(plain) == 1370
    assert plain.count("right") >= 0.75 * len(plain)
