"""Races the WaveNet step under a limit of half its memory against the same step with none."""

import argparse
import json
import statistics
import subprocess
from typing import Any

from timing import THREADS, speedup


def run(binary: str, *flags: str) -> Any:
    command = [binary, "wavenet", "--json", "--steps=5", f"--threads={THREADS}", *flags]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of unsnag-stress")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    limit = f"--memory-limit={run(options.binary)['planned_bytes'] // 2}"
    pairs = [(run(options.binary), run(options.binary, limit)) for _ in range(options.rounds)]
    assert len({it["weights_checksum"] for pair in pairs for it in pair}) == 1
    print("| | Planned, MiB | Step, ms | Time over the first's |")
    for name, own in zip(["No limit", "Half"], zip(*pairs), strict=True):
        plain, times = (
            [it["step_ms_median"] for it in side] for side in ([a for a, _ in pairs], own)
        )
        planned, step = own[0]["planned_bytes"] / 2**20, statistics.median(times)
        print(f"| {name} | {planned:.0f} | {step:.0f} | {speedup(plain, times):.2f} |")


if __name__ == "__main__":
    main()
