"""Serves requests of random lengths with us and with ONNX Runtime, each in a process of its own.

    python serve_models.py FOLDER/minilm.onnx

The two take turns at batches of the same requests. Memory is what each process has beyond its imports.
"""

import multiprocessing
import re
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from model_inputs import RANDOM, feeds, onnx_runtime
from timing import seconds, settle, speedup

# isort: split
import unsnag

REQUESTS, PER_TURN, MAX_LENGTH = 1000, 25, 256


def mebibytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


def serve(path: Path, is_ours: bool, pipe: Connection) -> None:
    before = mebibytes("VmRSS")
    session = unsnag.InferenceSession(path) if is_ours else onnx_runtime(path)
    while lengths := pipe.recv():
        requests = [feeds(session, 1, length) for length in lengths]
        time = sum(seconds(lambda: session.run(None, it)) for it in requests)  # noqa: B023
        settle()
        pipe.send(time)
    pipe.send([mebibytes(field) - before for field in ["VmRSS", "VmHWM"]])


def main() -> None:
    context, pipes = multiprocessing.get_context("spawn"), []
    for is_ours in [True, False]:
        near, far = context.Pipe()
        context.Process(target=serve, args=(Path(sys.argv[1]), is_ours, far)).start()
        pipes.append(near)
    times: list[list[float]] = [[], []]
    for _ in range(REQUESTS // PER_TURN):
        lengths = RANDOM.integers(1, MAX_LENGTH + 1, PER_TURN).tolist()
        for pipe, own in zip(pipes, times, strict=True):
            pipe.send(lengths)
            own.append(pipe.recv())
    print("| | Seconds | Resident at the end, MiB | Peak, MiB |")
    for name, pipe, own in zip(["unsnag", "ONNX Runtime"], pipes, times, strict=True):
        pipe.send([])
        print("| {} | {:.1f} | {:.0f} | {:.0f} |".format(name, sum(own), *pipe.recv()))
    print(f"\nRatio: {speedup(times[0], times[1]):.2f}")


if __name__ == "__main__":
    main()
