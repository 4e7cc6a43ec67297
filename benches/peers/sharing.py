"""How much of its speed a training run keeps when a second one shares its cores."""

import argparse
import json
import statistics
import subprocess

from timing import THREADS


def step_milliseconds(binary: str, processes: int, steps: int) -> list[float]:
    """The median step of each of so many runs at once."""
    command = [binary, "mnist", "--json", f"--steps={steps}", f"--threads={THREADS}"]
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    runs = [subprocess.Popen(command, stdout=pipe, stderr=nowhere) for _ in range(processes)]
    return [json.loads(run.communicate()[0])["step_ms_median"] for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of unsnag-stress")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=12)
    options = parser.parse_args()

    kept = []
    for _ in range(options.rounds):
        alone, shared = (step_milliseconds(options.binary, n, options.steps) for n in (1, 2))
        kept.append(alone[0] / max(shared))
    print(
        f"The slower of two keeps {statistics.median(kept):.0%} of its speed alone"
        f" (from {min(kept):.0%} to {max(kept):.0%})."
    )


if __name__ == "__main__":
    main()
