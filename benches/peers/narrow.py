"""Races packed narrow weights against ONNX Runtime's, and against our own f32. docs/performance.md gives the method."""

import argparse
import ctypes
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from timing import THREADS, Calls, repeated, speedup, turn

# isort: split
import numpy as np
import onnx  # type: ignore[import-not-found, unused-ignore]
import onnxruntime  # type: ignore[import-not-found, import-untyped, unused-ignore]
from libraries import pointer, rust_library
from numpy.typing import NDArray

Array = NDArray[Any]
# Terms and columns.
WEIGHTS = ["384x384", "384x1536", "768x3072", "4096x4096", "4096x14336"]
ROWS = [1, 4, 16, 128, 2048]
BLOCK = 32
RANDOM = np.random.default_rng(0)


@dataclass
class Contestant:
    name: str
    # From A and the output.
    bind: Callable[[Array, Array], Calls]
    is_exact: bool = True


@dataclass
class Race:
    """We are the first contestant, and each of the others has a ratio."""

    contestants: list[Contestant]
    weights: Array
    tolerance: float = 1e-5
    has_integers: bool = False


def sizes(*numbers: int) -> ctypes.Array[ctypes.c_size_t]:
    return (ctypes.c_size_t * len(numbers))(*numbers)


def ours(name: str, stack: ExitStack, pack: str, *arguments: object) -> Contestant:
    library = rust_library()
    function = getattr(library, pack)
    function.restype = ctypes.c_void_p
    packed = ctypes.c_void_p(function(*arguments))
    stack.callback(library.narrow_free, packed)

    def bind(a: Array, out: Array) -> Calls:
        fixed = packed, sizes(*out.shape, a.shape[1]), pointer(a), pointer(out)
        return lambda calls: library.narrow_run(*fixed, ctypes.c_size_t(calls))

    return Contestant(name, bind)


def packed(kind: str, stack: ExitStack, weights: Array) -> Contestant:
    numbers = ["f32", "bf16", "f16", "int8"].index(kind), *weights.shape
    return ours(kind, stack, "narrow_pack", *map(ctypes.c_size_t, numbers), pointer(weights))


def runtime(name: str, op: str, constants: list[Array], **settings: Any) -> Contestant:
    """A model of one op, whose input and output are bound beforehand."""
    types = onnx.TensorProto
    kinds = (types.UINT8, types.INT32) if op == "MatMulInteger" else (types.FLOAT, types.FLOAT)
    ends = [[onnx.helper.make_tensor_value_info(*it, None)] for it in zip("ay", kinds, strict=True)]
    tensors = [onnx.numpy_helper.from_array(it, f"c{at}") for at, it in enumerate(constants)]
    node = onnx.helper.make_node(op, ["a", *(it.name for it in tensors)], ["y"], **settings)
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    graph = onnx.helper.make_graph([node], name, ends[0], ends[1], tensors)
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def bind(a: Array, out: Array) -> Calls:
        binding = session.io_binding()
        binding.bind_cpu_input("a", a)
        binding.bind_output("y", "cpu", 0, out.dtype, out.shape, out.ctypes.data)
        return repeated(lambda: session.run_with_iobinding(binding))

    return Contestant(name, bind)


def prepare(kind: str, terms: int, columns: int, stack: ExitStack) -> Race:
    # Every type holds these exactly.
    whole = RANDOM.integers(-128, 128, (terms, columns), np.int8)
    floats = whole.astype(np.float32)
    if kind == "f32":
        return Race([packed(kind, stack, floats), runtime("ORT", "MatMul", [floats])], floats)
    if kind in ("bf16", "f16"):
        return Race([packed(it, stack, floats) for it in (kind, "f32")], floats)
    if kind == "int8":
        middle = np.array(128, np.uint8)
        exact = runtime(
            "ORT u8×u8", "MatMulInteger", [whole.view(np.uint8) ^ middle, middle, middle]
        )
        signed = runtime("ORT u8×i8", "MatMulInteger", [whole, middle])
        signed.is_exact = False
        return Race([packed(kind, stack, floats), exact, signed], floats, 0, has_integers=True)

    data = RANDOM.integers(0, 256, (columns, terms // BLOCK, BLOCK // 2), np.uint8)
    scales = RANDOM.random((columns, terms // BLOCK), np.float32)
    integers = np.stack([data & 15, data >> 4], -1).reshape(columns, -1, BLOCK)
    floats = ((integers - np.float32(8)) * scales[..., None]).reshape(columns, terms).T
    is_int8 = kind == "4-bit-int8"
    arguments = sizes(terms, columns, BLOCK), pointer(data), pointer(scales), ctypes.c_bool(is_int8)
    settings = {
        "K": terms,
        "N": columns,
        "bits": 4,
        "block_size": BLOCK,
        "accuracy_level": 4 * is_int8,
    }
    peer = runtime("ORT", "MatMulNBits", [data, scales], domain="com.microsoft", **settings)
    return Race(
        [ours(kind, stack, "narrow_pack_blocks", *arguments), peer],
        floats,
        1e-2 if is_int8 else 1e-5,
    )


def times(race: Race, rows: int, rounds: int) -> list[tuple[float, ...]]:
    """Of each contestant, in each round. It checks the last rows of each result."""
    terms, columns = race.weights.shape
    a: Array = RANDOM.standard_normal((rows, terms), np.float32)
    if race.has_integers:
        a = RANDOM.integers(0, 256, (rows, terms), np.uint8)
    out = np.zeros((rows, columns), np.int32 if race.has_integers else np.float32)
    wanted = np.einsum("ij,jk", a[-2:] - 128.0 * race.has_integers, race.weights, dtype=np.float64)
    runs = [it.bind(a, out) for it in race.contestants]
    for contestant, run in zip(race.contestants, runs, strict=True):
        out.fill(0)
        run(1)
        error = np.linalg.norm(out[-2:] - wanted) / np.linalg.norm(wanted)
        if contestant.is_exact and error > race.tolerance:
            raise SystemExit(f"{contestant.name} is wrong by {error:.1e} of the norm")
    return list(zip(*([turn(run) for run in runs] for _ in range(rounds)), strict=True))


def table(kind: str, weights: list[str], rows: list[int], rounds: int) -> Iterator[str]:
    """Each cell has our G operations a second, and the ratio to each peer."""
    yield (
        f"| {kind} | "
        + " | ".join(f"{it:,}" for it in rows)
        + " |\n"
        + "|---" * (len(rows) + 1)
        + "|"
    )
    ratios: dict[str, list[float]] = {}
    for shape in weights:
        terms, columns = map(int, shape.split("x"))
        cells = []
        with ExitStack() as stack:
            race = prepare(kind, terms, columns, stack)
            for count in rows:
                own, *peers = times(race, count, rounds)
                for contestant, seconds in zip(race.contestants[1:], peers, strict=True):
                    ratios.setdefault(contestant.name, []).append(speedup(own, seconds))
                speed = 2e-9 * count * terms * columns / statistics.median(own)
                cells.append(
                    f"{speed:.0f} ({', '.join(f'{it[-1]:.2f}' for it in ratios.values())})"
                )
        yield f"| {terms}×{columns} | {' | '.join(cells)} |"
    yield ""
    for name, each in ratios.items():
        yield f"Against {name}, the geometric mean is {statistics.geometric_mean(each):.2f} and the lowest {min(each):.2f}."
    yield ""


def main() -> None:
    kinds = ["f32", "bf16", "f16", "int8", "4-bit", "4-bit-int8"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--weights", nargs="+", default=WEIGHTS, metavar="TERMSxCOLUMNS")
    parser.add_argument("--rows", nargs="+", type=int, default=ROWS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    for kind in options.kinds:
        for line in table(kind, options.weights, options.rows, options.rounds):
            print(line, flush=True)


if __name__ == "__main__":
    main()
