"""Races the 100-layer training step against NumPy with preallocated buffers, taking turns."""

import argparse
import itertools
import statistics

from timing import THREADS, Call, seconds, settle, speedup, step_seconds

# isort: split
import numpy as np

STEPS = 5
BATCH = 256
SIZES = [784] + [500] * 100 + [10]


def numpy_step() -> Call:
    random = np.random.default_rng(0)
    shapes = list(itertools.pairwise(SIZES))
    weights = [(random.uniform(-1, 1, s) * (6 / sum(s)) ** 0.5).astype("f4") for s in shapes]
    biases = [np.zeros(size, "f4") for size in SIZES[1:]]
    values = [random.random((BATCH, size), np.float32) for size in SIZES]
    targets = np.eye(10, dtype="f4")[random.integers(0, 10, BATCH)]
    changes = {shape: np.empty(shape, "f4") for shape in set(shapes)}
    gradients = np.empty((2, BATCH, 500), "f4")

    def step() -> None:
        for weight, bias, x, y in zip(weights, biases, values, values[1:]):
            np.matmul(x, weight, out=y)
            y += bias
        odds = np.exp(values[-1] - values[-1].max(1, keepdims=True))
        # The learning rate goes in here, which spares NumPy a pass over each layer's weights.
        gradient = (odds / odds.sum(1, keepdims=True) - targets) * np.float32(1e-4 / BATCH)
        for layer in reversed(range(len(weights))):
            change = np.matmul(values[layer].T, gradient, out=changes[shapes[layer]])
            biases[layer] -= gradient.sum(0)
            if layer > 0:
                gradient = np.matmul(gradient, weights[layer].T, out=gradients[layer % 2])
            weights[layer] -= change

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of unsnag-stress")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()

    step = numpy_step()
    times: dict[str, list[float]] = {"unsnag": [], "unsnag, 32 threads": [], "NumPy": []}
    for _ in range(options.rounds):
        for name, threads in ("unsnag, 32 threads", 32), ("unsnag", THREADS):
            times[name].append(step_seconds(options.binary, "mnist", STEPS, threads))
        times["NumPy"].append(statistics.median(seconds(step) for _ in range(STEPS)))
        settle()
    print("| | Median step, ms | Time over ours |\n|---|---|---|")
    for name, own in times.items():
        ratio = speedup(times["unsnag"], own)
        print(f"| {name} | {statistics.median(own) * 1e3:.0f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
