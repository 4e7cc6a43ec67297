"""Races the WaveNet step and ResNet-18 against PyTorch, and compares ResNet-18's logits."""

import argparse
import copy
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from timing import Call, seconds, settle, speedup, step_seconds

# isort: split
import timm  # type: ignore[import-not-found, unused-ignore]
import torch  # type: ignore[import-not-found, unused-ignore]
from PIL import Image  # type: ignore[import-not-found, unused-ignore]

LAYERS, WIDTH, SKIP, CLASSES, LENGTH = 50, 32, 512, 256, 8192
WAVENET_STEPS, PHOTOS = 3, 21


def wavenet_step(layout: object) -> Call:
    """The model of `unsnag-stress wavenet`, with each layer's filter and gate as one convolution."""
    conv, functional = torch.nn.Conv2d, torch.nn.functional
    embedding = conv(CLASSES, WIDTH, (1, 2))
    gated = [conv(WIDTH, 2 * WIDTH, (1, 2), dilation=(1, 2 ** (it % 10))) for it in range(LAYERS)]
    residual = [conv(WIDTH, WIDTH, 1) for _ in range(LAYERS - 1)]
    head = [conv(LAYERS * WIDTH, SKIP, 1), conv(SKIP, SKIP, 1), conv(SKIP, CLASSES, 1)]
    model = torch.nn.ModuleList([embedding, *gated, *residual, *head]).to(memory_format=layout)
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    samples = torch.randint(CLASSES, (1, 1, LENGTH + 1))
    past = functional.one_hot(samples[..., :-1], CLASSES).float().permute(0, 3, 1, 2)
    past = past.contiguous(memory_format=layout)

    def causal(layer: Any, x: Any) -> Any:
        return layer(functional.pad(x, (layer.dilation[1], 0)))

    def step() -> None:
        x, skips = causal(embedding, past), []
        for index, layer in enumerate(gated):
            signal, gate = causal(layer, x).chunk(2, 1)
            skips.append(signal.tanh() * gate.sigmoid())
            if index < len(residual):
                x = x + residual[index](skips[-1])
        logits = head[2](head[1](head[0](torch.cat(skips, 1)).relu_()).relu_())
        optimiser.zero_grad()
        functional.cross_entropy(logits, samples[..., 1:]).backward()
        optimiser.step()

    return step


def race(name: str, ours: Callable[[], float], ways: list[Call], calls: int, rounds: int) -> None:
    """PyTorch counts with the fastest of its ways."""

    def turn(way: Call) -> float:
        time = statistics.median(seconds(way) for _ in range(calls))
        settle()
        return time

    for way in ways:
        turn(way)
    own, *others = zip(*([ours(), *map(turn, ways)] for _ in range(rounds)))
    theirs = min(others, key=partial(speedup, own))
    cells = " | ".join(f"{statistics.median(it) * 1e3:.1f}" for it in (own, theirs))
    print(f"| {name} | {cells} | {speedup(own, theirs):.2f} |", flush=True)


def race_resnet(options: argparse.Namespace, cropped: Path) -> None:
    model = timm.create_model("resnet18.a1_in1k", checkpoint_path=options.weights).eval()
    Image.open(options.photo).convert("RGB").resize((224, 224)).save(cropped)
    settings = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0}
    photo = timm.data.create_transform(**settings)(Image.open(cropped))[None]
    command = [options.release / "examples" / "resnet18", options.weights, cropped, "--logits"]
    classify = partial(subprocess.run, command, check=True, capture_output=True)

    ways: list[Call] = []
    for layout in torch.contiguous_format, torch.channels_last:
        x, own = (
            photo.contiguous(memory_format=layout),
            copy.deepcopy(model).to(memory_format=layout),
        )
        frozen = torch.jit.freeze(torch.jit.trace(own, x))
        packed = torch.jit.optimize_for_inference(torch.jit.trace(own, x))
        ways += [partial(it, x) for it in (own, frozen, packed)]
    race(
        "ResNet-18", lambda: float(classify().stderr.split()[0]) / 1e3, ways, PHOTOS, options.rounds
    )
    error = float((torch.tensor(json.loads(classify().stdout)) - model(photo)).abs().max())
    print(f"\nThe logits differ by {error:.1e} at most.")
    if not error <= 1e-3:
        raise SystemExit("the logits are wrong")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="has unsnag-stress and examples/resnet18")
    parser.add_argument("weights", help="model.safetensors of timm/resnet18.a1_in1k")
    parser.add_argument("photo", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()

    print("| ms | unsnag | PyTorch | Ratio |\n|---|---|---|---|")
    ours = partial(step_seconds, options.release / "unsnag-stress", "wavenet", WAVENET_STEPS)
    ways = [wavenet_step(layout) for layout in (torch.contiguous_format, torch.channels_last)]
    race("WaveNet step", ours, ways, WAVENET_STEPS, options.rounds)
    with tempfile.TemporaryDirectory() as directory, torch.no_grad():
        race_resnet(options, Path(directory) / "cropped.png")


if __name__ == "__main__":
    main()
