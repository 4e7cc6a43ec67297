"""Races forward convolution against oneDNN and PyTorch. docs/performance.md gives the method."""

import argparse
import csv
import ctypes
import functools
import math
import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from timing import Calls, repeated, speedup, summary, turn

# isort: split
import numpy as np
import torch  # type: ignore[import-not-found, unused-ignore]
from libraries import cpp_library, pointer, rust_library
from numpy.typing import NDArray

Array = NDArray[np.float32]
Numbers = tuple[int, ...]


@dataclass
class Case:
    input: Numbers
    filter: Numbers
    stride: Numbers = (1, 1)
    # Top, left, bottom and right.
    padding: Numbers = (0, 0, 0, 0)
    groups: int = 1
    dilation: Numbers = (1, 1)

    def __str__(self) -> str:
        name = f"{'×'.join(map(str, self.input))} to {self.filter[0]}, {self.filter[2]}×{self.filter[3]}"
        settings = {"stride": self.stride[1], "dilation": self.dilation[1], "groups": self.groups}
        return name + "".join(f", {key} {value}" for key, value in settings.items() if value > 1)


STANDARD = [
    Case((4, 32, 197, 317), (64, 32, 3, 3), padding=(1, 1, 1, 1)),
    Case((1, 32, 1, 100_000), (32, 32, 1, 2), padding=(0, 64, 0, 0), dilation=(1, 64)),
]


def read_cases(path: Path) -> list[Case]:
    columns = "input_nchw", "weight_oihw", "strides", "pads_tlbr"
    cases = []
    for row in csv.DictReader(path.read_text().splitlines(), delimiter="\t"):
        image, weights, stride, padding = (tuple(map(int, row[it].split(","))) for it in columns)
        cases.append(Case(image, weights, stride, padding, int(row["groups"])))
    return cases


def pytorch(case: Case, image: Array, weights: Array, layout: object) -> tuple[Calls, Array]:
    """Its calls and their result. Uneven padding is added beforehand, and is not timed."""
    x, (top, left, bottom, right) = torch.from_numpy(image).permute(0, 3, 1, 2), case.padding
    padding = top, left
    if padding != (bottom, right):
        x, padding = torch.nn.functional.pad(x, (left, right, top, bottom)), (0, 0)
    x, w = (it.contiguous(memory_format=layout) for it in (x, torch.from_numpy(weights)))
    settings = case.stride, padding, case.dilation, case.groups
    call = functools.partial(torch.conv2d, x, w, None, *settings)
    return repeated(call), call().permute(0, 2, 3, 1).numpy()


@contextmanager
def native(
    library: ctypes.CDLL, case: Case, image: Array, weights: Array, wanted: Array
) -> Iterator[Calls]:
    batch, *space, channels = wanted.shape
    shapes = *case.input, *case.filter, batch, channels, *space
    numbers = np.array(
        [*shapes, *case.stride, *case.dilation, *case.padding, case.groups], np.int64
    )
    library.conv_prepare.restype = ctypes.c_void_p
    prepared = ctypes.c_void_p(
        library.conv_prepare(pointer(numbers), pointer(image), pointer(weights))
    )
    yield lambda calls: library.conv_run(prepared, ctypes.c_size_t(calls))
    result = np.empty(wanted.shape, np.float32)
    library.conv_finish(prepared, pointer(result))
    np.testing.assert_array_equal(result, wanted)


def race(case: Case, options: argparse.Namespace) -> tuple[dict[str, float], float]:
    """Each contestant's GFLOP/s in its fastest layout, and our ratio to the fastest peer."""
    # Small integers, so that every sum is exact.
    (batch, channels, *space), random = case.input, np.random.default_rng(0)
    image, weights = (
        random.integers(-2, 3, shape).astype(np.float32)
        for shape in ((batch, *space, channels), case.filter)
    )
    prefix = options.onednn
    flags = f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ldnnl"
    libraries = [("unsnag", rust_library())]
    libraries += [("oneDNN", cpp_library("onednn", *flags, IMAGES=it)) for it in ("nhwc", "any")]
    last, wanted = pytorch(case, image, weights, torch.channels_last)
    first, same = pytorch(case, image, weights, torch.contiguous_format)
    np.testing.assert_array_equal(same, wanted)

    with ExitStack() as stack:
        ways = [
            (name, stack.enter_context(native(it, case, image, weights, wanted)))
            for name, it in libraries
        ]
        ways += [("PyTorch", last), ("PyTorch", first)]
        times = list(zip(*([turn(run) for _, run in ways] for _ in range(options.rounds))))
    flops, speeds = 2 * wanted.size * math.prod(case.filter[1:]), dict[str, float]()
    for (name, _), own in zip(ways, times):
        speeds[name] = max(speeds.get(name, 0), flops / statistics.median(own) / 1e9)
    return speeds, min(speedup(times[0], theirs) for theirs in times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="a table of the convolutions of some models")
    parser.add_argument("--onednn", type=Path, default=sys.prefix, help="where it is installed")
    parser.add_argument("--only", default="", help="race the cases whose names contain this")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()

    print("| GFLOP/s | unsnag | oneDNN | PyTorch | Ratio |\n|---|---|---|---|---|")
    ratios = []
    for case in STANDARD + read_cases(options.cases):
        if options.only in str(case):
            speeds, ratio = race(case, options)
            cells = " | ".join(f"{speed:.0f}" for speed in speeds.values())
            print(f"| {case} | {cells} | {ratio:.2f} |", flush=True)
            ratios.append(ratio)
    print(summary(ratios))


if __name__ == "__main__":
    main()
