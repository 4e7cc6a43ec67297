"""Races exported models against ONNX Runtime and others. docs/performance.md gives the method."""

import argparse
import importlib
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from model_inputs import Feeds, distance, feeds, onnx_runtime
from timing import THREADS, repeated, settle, speedup, summary, turn

# isort: split
import numpy as np
import unsnag

# From the feeds, all outputs in order.
Run = Callable[[Feeds], list[Any]]
# More lengths than a session keeps plans for, so that it compiles one at every token.
PROMPT, NEW_TOKENS = 16, 200


@dataclass
class Case:
    model: str
    batch: int = 1
    length: int = 0
    # Whether it continues a prompt, and is timed by the token.
    generates: bool = False

    def __str__(self) -> str:
        size = (
            "a token"
            if self.generates
            else f"{self.batch}×{self.length}"
            if self.length
            else "one image"
        )
        return f"{self.model}, {size}"


CASES = [
    *(
        Case(it, *size)
        for it in ["minilm", "minilm-int8"]
        for size in [(1, 16), (1, 128), (32, 128)]
    ),
    Case("resnet50.dynamo"),
    Case("vit.dynamo"),
    Case("gpt2.dynamo", 1, 16),
    Case("gpt2.dynamo", 1, 128),
    Case("gpt2.dynamo", 1, PROMPT, generates=True),
    Case("whisper.dynamo", 1, 16),
]


def session_of(session: Any) -> Run:
    return lambda given: session.run(None, given)


def openvino(path: Path, _: Feeds) -> Run:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    core = importlib.import_module("openvino").Core()
    request = core.compile_model(path, "CPU", settings).create_infer_request()
    return lambda given: list(request.infer(given, share_inputs=True).values())


def tract(path: Path, given: Feeds) -> Run:
    """It is told the shapes, which is its best case. Its Python package has one thread."""
    onnx = importlib.import_module("onnx")
    # The named axes that the file gives its other tensors would clash with those.
    bare = onnx.load(path, load_external_data=False)
    del bare.graph.value_info[:]
    for output in bare.graph.output:
        output.type.tensor_type.ClearField("shape")
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".onnx") as file:
        onnx.save(bare, file.name)
        model = importlib.import_module("tract").onnx().load(file.name)
    for index, it in enumerate(given.values()):
        fact = [*map(str, it.shape), f"{it.dtype.kind}{it.itemsize * 8}"]
        model.set_input_fact(index, ",".join(fact))
    runnable = model.into_model().into_runnable()
    return lambda given: [it.to_numpy() for it in runnable.run(list(given.values()))]


def rten_seconds(path: Path, session: Any, given: Feeds) -> float:
    """It has no Python package, so its command times inputs of its own with these shapes."""
    sizes = [
        f'"{port.name}"."{axis}"={extent}'
        for port in session.get_inputs()
        for axis, extent in zip(port.shape, given[port.name].shape, strict=True)
        if isinstance(axis, str)
    ]
    command = ["rten", str(path), "--prepack", "-n", "6", "-t", str(THREADS)]
    command += [it for size in sizes for it in ["--size", size]]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return statistics.median(map(float, re.findall(r"#\d+ .*?([\d.]+)ms", output)[1:])) / 1e3


def token_seconds(run: Run, given: Feeds) -> float:
    """Each step has a cache of a new length, and gets it from the step before."""
    outputs, past = run(given), [name for name in given if name.startswith("past")]
    settle()
    start = time.perf_counter()
    for length in range(PROMPT, PROMPT + NEW_TOKENS):
        step = {
            "input_ids": outputs[0][:, -1:].argmax(-1),
            "attention_mask": np.ones((1, length + 1), np.int64),
            "position_ids": np.array([[length]]),
        }
        outputs = run(step | dict(zip(past, outputs[1:], strict=True)))
    return (time.perf_counter() - start) / NEW_TOKENS


def timers(case: Case, path: Path, peers: list[str]) -> dict[str, Callable[[], float]]:
    ours = unsnag.InferenceSession(path)
    given = feeds(ours, case.batch, case.length)
    runs = {"unsnag": session_of(ours), "ONNX Runtime": session_of(onnx_runtime(path))}
    wanted, tolerance = runs["ONNX Runtime"](given)[0], 0.2 if "int8" in case.model else 1e-3
    assert distance(runs["unsnag"](given)[0], wanted) < tolerance

    def timer(run: Run) -> Callable[[], float]:
        return lambda: (
            token_seconds(run, given) if case.generates else turn(repeated(lambda: run(given)))
        )

    chosen = {name: timer(run) for name, run in runs.items()}
    for name in [it for it in peers if it == "OpenVINO" or not case.generates]:
        try:
            if name == "rten":
                rten_seconds(path, ours, given)
                chosen[name] = lambda: rten_seconds(path, ours, given)
            else:
                run = {"OpenVINO": openvino, "tract": tract}[name](path, given)
                assert distance(run(given)[0], wanted) < tolerance
                chosen[name] = timer(run)
        except Exception as error:  # noqa: BLE001
            print(f"{name} fails on {case}: {str(error)[:200]!r}")
    return chosen


def race(folder: Path, cases: list[Case], peers: list[str], rounds: int) -> None:
    names, ratios = ["unsnag", "ONNX Runtime", *peers], []
    print("| Model | " + " | ".join(f"{name}, ms" for name in names) + " | Ratio |")
    for case in cases:
        each = timers(case, folder / f"{case.model}.onnx", peers)
        times: dict[str, list[float]] = {name: [] for name in each}
        for index in range(rounds):
            # The others take long, and have no ratio.
            for name in list(each)[: None if index < 3 else 2][:: -1 if index % 2 else 1]:
                times[name].append(each[name]())
        ratios.append(speedup(times["unsnag"], times["ONNX Runtime"]))
        cells = [f"{statistics.median(times[it]) * 1e3:.4g}" if it in times else "" for it in names]
        print(f"| {case} | {' | '.join(cells)} | {ratios[-1]:.2f} |", flush=True)
    print(summary(ratios))


def first_result_seconds(load: Callable[[Path], Any], path: Path, given: Feeds) -> float:
    settle()
    start = time.perf_counter()
    session = load(path)
    session.run(None, given)
    return time.perf_counter() - start


def race_loading(folder: Path, cases: list[Case], rounds: int) -> None:
    print("| Model | unsnag, ms | ONNX Runtime, ms | Ratio |")
    loaders: list[Callable[[Path], Any]] = [unsnag.InferenceSession, onnx_runtime]
    for case in reversed({case.model: case for case in reversed(cases)}.values()):
        path = folder / f"{case.model}.onnx"
        given = feeds(unsnag.InferenceSession(path), case.batch, case.length)
        pairs = [[first_result_seconds(it, path, given) for it in loaders] for _ in range(rounds)]
        ours, theirs = zip(*pairs, strict=True)
        cells = " | ".join(f"{statistics.median(it) * 1e3:.0f}" for it in [ours, theirs])
        print(f"| {case} | {cells} | {speedup(ours, theirs):.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what export_models.py wrote")
    parser.add_argument("--only", default="", help="a pattern for the names of the cases")
    parser.add_argument("--peers", nargs="*", default=[], choices=["OpenVINO", "rten", "tract"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--loading", action="store_true", help="time loading and the first result")
    arguments = parser.parse_args()
    cases = [case for case in CASES if re.search(arguments.only, str(case))]
    if arguments.loading:
        race_loading(arguments.folder, cases, arguments.rounds)
    else:
        race(arguments.folder, cases, arguments.peers, arguments.rounds)


if __name__ == "__main__":
    main()
