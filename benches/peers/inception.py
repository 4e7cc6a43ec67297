"""Compares Inception v3's logits and gradients with PyTorch's, and races its training step."""

import argparse
import itertools
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from timing import THREADS, seconds, speedup

# isort: split
import timm  # type: ignore[import-not-found, unused-ignore]
import torch  # type: ignore[import-not-found, unused-ignore]
from safetensors.torch import load_file, save_file  # type: ignore[import-not-found, unused-ignore]

CLASSES, HEIGHT, WIDTH, BATCH, LIMIT = 4, 400, 640, 32, 1_504_939_212
WITH_OUR_BRANCHES = "PyTorch in f64 with our branches"


def network(weights: str | None = None) -> Any:
    """In evaluation mode, so that its statistics are frozen as ours are."""
    model = timm.create_model("inception_v3", num_classes=CLASSES)
    if weights:
        published = load_file(weights).items()
        own = {name: it for name, it in published if not name.startswith(("fc.", "AuxLogits."))}
        assert model.load_state_dict(own, strict=False).missing_keys == ["fc.weight", "fc.bias"]
    return model.eval()


def ours(binary: str, steps: int, *flags: object) -> Any:
    command = [binary, "inception", "--model=v3", "--train", f"--steps={steps}", "--json"]
    command += [f"--threads={THREADS}", *map(str, flags)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def distance(got: list[Any], wanted: list[Any]) -> float:
    got_all, wanted_all = (torch.cat([it.flatten() for it in own]) for own in (got, wanted))
    return float((got_all.double() - wanted_all).norm() / wanted_all.double().norm())


class Branches:
    """Notes what each ReLU and max pool chooses in a first pass, and makes a second choose the same."""

    def __init__(self) -> None:
        self.noted: list[Any] = []

    def noting(self) -> Any:
        def note(choice: Any) -> Any:
            self.noted.append(choice)
            return choice

        return self.choosing(note)

    def repeating(self) -> Any:
        return self.choosing(lambda _: self.noted.pop(0))

    @staticmethod
    def choosing(chosen: Callable[[Any], Any]) -> Any:
        with_indices = torch.nn.functional.max_pool2d_with_indices

        def relu(x: Any, **_: object) -> Any:
            return x * chosen(x > 0)

        def max_pool2d(x: Any, *settings: Any, **named: Any) -> Any:
            places = chosen(with_indices(x, *settings, **named)[1])
            return x.flatten(2).gather(2, places.flatten(2)).view(places.shape)

        return patch.multiple(torch.nn.functional, relu=relu, max_pool2d=max_pool2d)


@contextmanager
def activations_from(dump: dict[str, Any], model: Any) -> Iterator[None]:
    """Gives each ReLU of the model our own result in place of its input."""
    with ExitStack() as hooks:
        for key in (it for it in dump if it.endswith(".activation")):
            relu = model.get_submodule(key.replace(".activation", ".bn.act"))
            hooks.enter_context(relu.register_forward_pre_hook(lambda *_, key=key: dump[key]))
        yield


def compare(binary: str, weights: str, folder: Path, flags: list[str]) -> None:
    model, start, dump = network(weights), folder / "start", folder / "dump"
    save_file(model.state_dict(), start)
    parts = ["--batch=3", "--micro-batch=2", "--dump-activations"]
    ours(binary, 1, "--weights", start, "--dump", dump, "--dropout=0", *parts, *flags)
    got = load_file(dump)
    own = [got[f"{name}.gradient"] for name, _ in model.named_parameters()]

    def pytorch(dtype: Any, layout: Any = torch.contiguous_format) -> tuple[list[Any], list[Any]]:
        model.to(dtype).zero_grad()
        logits = model(got["images"].permute(0, 3, 1, 2).to(dtype).contiguous(memory_format=layout))
        torch.nn.functional.cross_entropy(logits, got["labels"].long()).backward()
        return [logits.detach()], [it.grad.clone() for it in model.parameters()]

    results, branches = {"unsnag": ([got["logits"]], own)}, Branches()
    results["PyTorch"] = pytorch(torch.float32)
    results["PyTorch with channels last"] = pytorch(torch.float32, torch.channels_last)
    results["PyTorch in f64"] = pytorch(torch.float64)
    with branches.noting(), activations_from(got, model.float()), torch.no_grad():
        model(got["images"].permute(0, 3, 1, 2))
    with branches.repeating():
        results[WITH_OUR_BRANCHES] = pytorch(torch.float64)
    print("| Distance, as a part of the norm | Logits | Gradients |")
    distances = {}
    for pair in itertools.combinations(results, 2):
        distances[pair] = [distance(*both) for both in zip(*(results[name] for name in pair))]
        print("| {} from {} | {:.1e} | {:.1e} |".format(*pair, *distances[pair]))
    # Rounding flips a few ReLUs and max pools, and a gradient jumps at each. So the reference takes
    # our branches, and the logits of its own show that only near ties differ.
    checked = [*distances["unsnag", WITH_OUR_BRANCHES], distances["unsnag", "PyTorch in f64"][0]]
    if not all(it <= 1e-4 for it in checked):
        raise SystemExit("they do not agree")


def resident(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def step(part: int, parts: int, channels_last: bool) -> tuple[float, int]:
    """The seconds for each image of a step after a short one, and the most bytes beyond the imports."""
    before = resident("VmRSS")
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = network().to(memory_format=layout)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    images = torch.randn(part, 3, HEIGHT, WIDTH).contiguous(memory_format=layout)

    def take(count: int) -> None:
        for _ in range(count):
            features = model.forward_head(model.forward_features(images), pre_logits=True)
            logits = model.fc(torch.nn.functional.dropout(features))
            labels = torch.randint(CLASSES, (part,))
            (torch.nn.functional.cross_entropy(logits, labels) / count).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()

    take(1)
    return seconds(lambda: take(parts)) / (part * parts), resident("VmHWM") - before


def theirs(part: int, parts: int, channels_last: bool, keeps_memory: bool) -> tuple[float, int]:
    """In a process of its own. glibc can be told to keep freed memory, which spares page faults."""
    keeping = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
    with (
        patch.dict(os.environ, keeping if keeps_memory else {}),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(step, part, parts, channels_last).result()


def race(binary: str, rounds: int) -> None:
    """PyTorch counts with the fastest of its settings that fit. Neither side's first step counts."""
    channels_last = min([True, False], key=lambda it: theirs(2, 2, it, True)[0])
    tried = {}
    for part, keeps in itertools.product([1, 2, 3, 8], [True, False]):
        time, peak = tried[part, keeps] = theirs(part, max(6 // part, 1), channels_last, keeps)
        print(f"PyTorch with {part=}, {keeps=}: {time * 1e3:.0f} ms an image, {peak >> 20} MiB")
    print("\n| ms an image | unsnag | PyTorch | Its micro-batch | Ratio |")
    for name, limit in ("No limit", None), ("Under the limit", LIMIT):
        fitting = [it for it, (_, peak) in tried.items() if peak <= (limit or peak)]
        part, keeps = min(fitting, key=lambda it: tried[it][0])
        flags = [f"--batch={BATCH}", *([f"--memory-limit={limit}"] if limit else [])]
        own, other = [], []
        for _ in range(rounds):
            own.append(ours(binary, 2, *flags)["step_ms_best"] / BATCH)
            other.append(theirs(part, round(BATCH / part), channels_last, keeps)[0] * 1e3)
        cells = " | ".join(f"{statistics.median(it):.0f}" for it in (own, other))
        print(f"| {name} | {cells} | {part} | {speedup(own, other):.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="unsnag-stress")
    parser.add_argument("weights", help="model.safetensors of timm/inception_v3.tv_in1k")
    parser.add_argument("--data", help="four folders of photos, to compare on in place of stripes")
    parser.add_argument("--rounds", type=int, default=3, help="of the race, or 0 for none")
    parser.add_argument("--image-size", default=f"{HEIGHT}x{WIDTH}", help="to compare at")
    parser.add_argument("--seed", type=int, default=0, help="of the images and the head")
    options = parser.parse_args()
    flags = [f"--image-size={options.image_size}", f"--seed={options.seed}"]
    flags += ["--data", options.data] if options.data else []
    torch.manual_seed(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        compare(options.binary, options.weights, Path(folder), flags)
    if options.rounds:
        race(options.binary, options.rounds)


if __name__ == "__main__":
    main()
