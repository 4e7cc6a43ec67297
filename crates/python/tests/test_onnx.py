"""InferenceSession in ONNX Runtime's place, on models that the node cases do not cover."""

import sys
import threading

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import unsnag
from onnx import helper, numpy_helper, parser

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def integers(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def build(text, opset=18, **weights):
    imports = f'"": {opset}, "com.microsoft": 1, "own": 1'
    model = parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(it), name) for name, it in weights.items()
    )
    return model


def assert_agrees(model, tolerance=1e-5, **feeds):
    """With ONNX Runtime's plain ops, which rewrite nothing."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = [
        it.InferenceSession(model.SerializeToString(), options) for it in [unsnag, onnxruntime]
    ]
    for got, wanted in zip(*(it.run(None, feeds) for it in sessions), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert np.linalg.norm(got.astype("d") - wanted) <= tolerance * np.linalg.norm(
            wanted.astype("d")
        )


DENSE = "dense (float[batch, 96] x) => (float[batch, ?] y, float[batch, 80] sums) {\n sums = MatMul(x, w)\n y = Relu(sums) }"


def test_a_misspelt_setting_is_refused():
    options = unsnag.SessionOptions()
    options.enable_cpu_mem_arena, options.log_severity_level = False, 3
    with pytest.raises(AttributeError, match="intra_op_threads"):
        options.intra_op_threads = 1


def test_changing_the_import_is_enough(tmp_path):
    model, path, x = build(DENSE, w=floats(96, 80)), tmp_path / "model.onnx", floats(3, 96)
    helper.set_model_props(model, {"names": "cat, dog"})
    onnx.save(model, path, save_as_external_data=True)

    def program(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        assert "CPUExecutionProvider" in ort.get_available_providers()
        session = ort.InferenceSession(
            path, sess_options=options, providers=["CPUExecutionProvider"]
        )
        ports = [
            (it.name, it.type, it.shape) for it in [*session.get_inputs(), session.get_outputs()[1]]
        ]
        results = session.run(["sums", "y"], {"x": x}) + session.run([], {"x": x.tolist()})
        return (
            ports,
            session.get_modelmeta().custom_metadata_map,
            session.get_providers(),
        ), results

    (ours, got), (theirs, wanted) = program(unsnag), program(onnxruntime)
    assert ours == theirs
    np.testing.assert_allclose(got, wanted, atol=1e-4)
    got[0][:] = 0


def test_arrays_may_lie_in_any_way():
    session, x = (
        unsnag.InferenceSession(build(DENSE, w=floats(96, 80)).SerializeToString()),
        floats(5, 96),
    )
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for given in [np.asfortranarray(x), x[::-1].copy()[::-1], x.astype(">f4"), unaligned]:
        assert (
            session.run(["y"], {"x": given})[0].tobytes()
            == session.run(["y"], {"x": x})[0].tobytes()
        )
    assert session.run(None, {"x": x[:0]})[0].shape == (0, 80)


def test_errors_have_pythons_own_types(tmp_path):
    session = unsnag.InferenceSession(build(DENSE, w=floats(96, 80)).SerializeToString())
    with pytest.raises(
        ValueError, match=r'"x" must be f32 \[batch, 96\], but was given float64 \[1, 96\]'
    ):
        session.run(None, {"x": np.zeros((1, 96))})
    with pytest.raises(ValueError, match='no output "z"'):
        session.run(["z"], {"x": floats(1, 96)})
    with pytest.raises(FileNotFoundError, match="none.onnx"):
        unsnag.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(NotImplementedError, match="Det"):
        unsnag.InferenceSession(
            build("m (float[2, 2] x) => (float y) { y = Det(x) }").SerializeToString()
        )


def test_run_releases_the_gil():
    session = unsnag.InferenceSession(
        build("m (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }").SerializeToString()
    )
    feeds, has_gone_on, seen = {"x": floats(1000, 1000)}, [], []

    def run_until_the_other_goes_on():
        seen.append(any(session.run(None, feeds) and has_gone_on for _ in range(500)))

    # A thread then keeps the GIL from when it has started, unless it gives it up.
    thread, interval = threading.Thread(target=run_until_the_other_goes_on), sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        has_gone_on.append(True)
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == [True]


def test_functions_and_branches_on_shapes():
    text = """
    m (float[n, 4] x) => (float[?, ?] y) {
        rows = Shape<end = 1>(x)
        one = Constant<value_ints = [1]>()
        is_single = Equal(rows, one)
        y = If(is_single) <
            then_branch = a () => (float[?, ?] p) { p = own.Leaky<slope = 0.5>(x) },
            else_branch = b () => (float[?, ?] q) { t = MatMul(x, w)  q = own.Leaky(t) }>
    }
    <domain: "own", opset_import: ["": 18]>
    Leaky <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
    """
    for rows in [1, 3]:
        assert_agrees(build(text, w=floats(4, 6)), x=floats(rows, 4))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_weights_stand_for_their_values(dtype):
    text = """m (int64[n] ids) => (float[n, 70] y) {
        narrow = Gather(table, ids)  words = Cast<to = 1>(narrow)
        turned = Transpose(w)  wide = Cast<to = 1>(turned)  y = MatMul(words, wide) }"""
    table, w, ids = floats(50, 96).astype(dtype), floats(70, 96).astype(dtype), np.arange(9)
    narrow, wide = (
        unsnag.InferenceSession(
            build(text, table=table.astype(it), w=w.astype(it)).SerializeToString()
        )
        for it in [dtype, np.float32]
    )
    assert narrow.run(None, {"ids": ids})[0].tobytes() == wide.run(None, {"ids": ids})[0].tobytes()
    name = np.dtype(dtype).name
    same = build(f"m ({name}[?, ?] x) => ({name}[?, ?] y) {{ y = Neg(x) }}")
    (got,) = unsnag.InferenceSession(same.SerializeToString()).run(None, {"x": w})
    assert got.dtype == dtype and np.array_equal(got, -w)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("accuracy", "tolerance"), [(0, 1e-5), (4, 2e-2)])
def test_weights_in_blocks(bits, accuracy, tolerance):
    attributes = f"K = 96, N = 40, bits = {bits}, block_size = 32, accuracy_level = {accuracy}"
    text = f"m (float[?, ?, 96] x) => (float[?, ?, 40] y) {{ y = com.microsoft.MatMulNBits<{attributes}>(x, w, s, z) }}"
    weights = {
        "w": integers("B", 40, 3, 4 * bits),
        "s": floats(40, 3),
        "z": integers("B", 40, -(-3 * bits // 8)),
    }
    assert_agrees(build(text, **weights), tolerance, x=floats(2, 5, 96))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("op", "x", "w", "axis"),
    [
        ("MatMul", (2, 5, 300), (300, 20), 1),
        ("Gemm<transB = 1, transA = 1, alpha = 0.5>", (300, 5), (20, 300), 0),
        (
            "Conv<pads = [1, 2, 0, 1], strides = [2, 1], dilations = [1, 2]>",
            (2, 9, 8, 7),
            (20, 9, 3, 2),
            0,
        ),
        ("Conv", (2, 9, 8), (20, 9, 1), 0),
        ("Conv<group = 2>", (1, 8, 6, 6), (20, 4, 3, 3), 0),
    ],
)
def test_quantise_and_dequantise_pairs(dtype, op, x, w, axis):
    unknown = ", ".join("?" * len(x))
    text = f"""m (float[{unknown}] x) => (float[{unknown}] y) {{
        q = QuantizeLinear(x, xs, xz)  a = DequantizeLinear(q, xs, xz)
        b = DequantizeLinear<axis = {axis}>(w, ws, wz)  y = {op}(a, b) }}"""
    weights = {"w": integers("b", *w), "ws": floats(20), "wz": integers("b", 20)}
    assert_agrees(build(text, xs=np.float32(0.02), xz=dtype(100), **weights), x=floats(*x))


@pytest.mark.parametrize("groups", [1, 2, 70])
def test_convolutions_of_integers_are_exact(groups):
    text = f"m (uint8[?, ?, ?, ?] x) => (int32[?, ?, ?, ?] y) {{ y = ConvInteger<group = {groups}, pads = [1, 1, 1, 1]>(x, w, xz, wz) }}"
    model = build(text, w=integers("B", 70, 70 // groups, 3, 3), xz=np.uint8(9), wz=np.uint8(3))
    assert_agrees(model, 0, x=integers("B", 2, 70, 5, 6))


def test_product_of_integers_that_both_vary_is_exact():
    text = (
        "m (uint8[?, ?, ?] a, uint8[?, ?, ?] b) => (int32[?, ?, ?] y) { y = MatMulInteger(a, b) }"
    )
    assert_agrees(build(text), 0, a=integers("B", 2, 3, 1100), b=integers("B", 2, 1100, 4))


@pytest.mark.parametrize(
    ("op", "gates", "more"),
    [("LSTM", 4, ""), ("GRU", 3, ""), ("GRU", 3, ", linear_before_reset = 1"), ("RNN", 1, "")],
)
def test_recurrent_layers_in_both_directions(op, gates, more):
    text = f"""m (float[?, ?, ?] x, int32[?] lens) => (float[?, ?, ?, ?] y, float[?, ?, ?] h) {{
        y, h = {op}<hidden_size = 5, direction = "bidirectional"{more}>(x, w, r, b, lens, start) }}"""
    weights = {
        "w": floats(2, 5 * gates, 4),
        "r": floats(2, 5 * gates, 5) / 3,
        "b": floats(2, 10 * gates),
        "start": floats(2, 3, 5),
    }
    assert_agrees(build(text, **weights), x=floats(7, 3, 4), lens=np.array([7, 2, 5], "i"))


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = Softmax<axis = 1>(x)", 11),
        ("y = ReduceSum<axes = [1, -1]>(x)", 11),
        ("s = Squeeze<axes = [0]>(x)  y = Unsqueeze<axes = [-1]>(s)", 11),
        ("y, rest = Split<axis = 2, split = [2, 5]>(x)", 11),
        ('y = Resize<mode = "linear">(x, empty, scales)', 11),
        (
            'y = Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">(x, , scales)',
            13,
        ),
        (
            "y = AveragePool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 1], ceil_mode = 1>(x)",
            19,
        ),
        (
            "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 2]>(x, w)",
            11,
        ),
        ("half = Constant<value = double {0.5}>()  c = Cast<to = 1>(half)  y = Mul(x, c)", 13),
        ("h = Cast<to = 10>(w)  r = CastLike(x, h)  n = Neg(r)  y = Cast<to = 1>(n)", 18),
    ],
)
def test_older_opsets_and_odd_settings(body, opset):
    weights = {"w": floats(6, 2, 3, 3), "empty": floats(0), "scales": np.float32([1, 1, 1.7, 0.6])}
    model = build(
        f"m (float[1, 6, 7, 9] x) => (float[?, ?, ?, ?] y) {{ {body} }}", opset, **weights
    )
    assert_agrees(model, 1e-3 if "CastLike" in body else 1e-5, x=floats(1, 6, 7, 9))
