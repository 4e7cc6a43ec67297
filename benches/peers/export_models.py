"""Exports the models that the checks and the races use, with both of PyTorch's exporters.

    python export_models.py FOLDER [NAME ...]

It needs PyTorch, transformers, timm and onnxscript. A model goes to FOLDER/NAME.onnx from the TorchScript
exporter, and to FOLDER/NAME.dynamo.onnx from the other.
"""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm  # type: ignore[import-not-found, unused-ignore]
import torch  # type: ignore[import-not-found, unused-ignore]
import transformers  # type: ignore[import-not-found, unused-ignore]
from huggingface_hub import hf_hub_download  # type: ignore[import-not-found, unused-ignore]


@dataclass
class Model:
    run: Callable[..., Any]
    weights: Any
    inputs: dict[str, Any]
    outputs: list[str]
    # The name of each axis of each input that may vary.
    axes: dict[str, dict[int, str]]


def image(name: str) -> Model:
    pixels, axes = {"pixels": torch.randn(2, 3, 224, 224)}, {"pixels": {0: "batch"}}
    if name.startswith("timm/"):
        net = timm.create_model(name.removeprefix("timm/"), pretrained=True)
        return Model(net, net, pixels, ["logits"], axes)
    net = transformers.AutoModel.from_pretrained(name)
    return Model(lambda x: net(x).last_hidden_state, net, pixels, ["hidden"], axes)


def vit(name: str) -> Model:
    net = transformers.AutoModelForImageClassification.from_pretrained(name)
    pixels = {"pixels": torch.randn(2, 3, 224, 224)}
    return Model(lambda x: net(x).logits, net, pixels, ["logits"], {"pixels": {0: "batch"}})


def text(name: str) -> Model:
    net = transformers.AutoModel.from_pretrained(name)
    mask = torch.ones(2, 9, dtype=torch.int64)
    mask[1, 7:] = 0
    inputs = {"input_ids": torch.randint(1000, (2, 9)), "attention_mask": mask}
    axes = {it: {0: "batch", 1: "length"} for it in inputs}
    net = net.encoder if net.config.is_encoder_decoder else net
    return Model(lambda ids, mask: net(ids, attention_mask=mask)[0], net, inputs, ["hidden"], axes)


def decoder(name: str) -> Model:
    net = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = net.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = config.hidden_size // config.num_attention_heads
    names = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]

    def run(ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = net(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(it for layer in cache.layers for it in (layer.keys, layer.values))

    mask = torch.ones(2, 8, dtype=torch.int64)
    mask[1, 0] = 0
    inputs = {
        "input_ids": torch.randint(1000, (2, 3)),
        "attention_mask": mask,
        "position_ids": torch.arange(5, 8).repeat(2, 1),
    }
    axes = {it: {0: "batch", 1: "length"} for it in inputs}
    axes["attention_mask"] = {0: "batch", 1: "total"}
    for it in names:
        inputs[f"past_key_values.{it}"] = torch.randn(2, heads, 5, width)
        axes[f"past_key_values.{it}"] = {0: "batch", 2: "past"}
    return Model(run, net, inputs, ["logits", *(f"present.{it}" for it in names)], axes)


def whisper(name: str) -> Model:
    net = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    inputs = {"features": torch.randn(2, 80, 3000), "input_ids": torch.randint(1000, (2, 5))}
    axes = {"features": {0: "batch"}, "input_ids": {0: "batch", 1: "length"}}

    def run(features: Any, ids: Any) -> Any:
        # Without a mask, the decoder takes an op that the older exporter lacks.
        mask = torch.ones_like(ids)
        return net(features, None, ids, mask, use_cache=False).logits

    return Model(run, net, inputs, ["logits"], axes)


MODELS: dict[str, tuple[Callable[[str], Model], str]] = {
    "resnet50": (image, "timm/resnet50.a1_in1k"),
    "gpt2": (decoder, "openai-community/gpt2"),
    "vit": (vit, "google/vit-base-patch16-224"),
    "whisper": (whisper, "openai/whisper-tiny"),
    "distilbert": (text, "distilbert/distilbert-base-uncased"),
    "t5": (text, "google-t5/t5-small"),
    "resnet18": (image, "timm/resnet18.a1_in1k"),
    "dinov2": (image, "facebook/dinov2-small"),
    "smollm": (decoder, "HuggingFaceTB/SmolLM2-135M-Instruct"),
}


def export(model: Model, path: Path, dynamo: bool) -> None:
    module = torch.nn.Module()
    module.weights, module.forward = model.weights, lambda *inputs: model.run(*inputs)
    free = [dict.fromkeys(model.axes[it], torch.export.Dim.DYNAMIC) for it in model.inputs]
    axes = {"dynamic_shapes": (tuple(free),)} if dynamo else {"dynamic_axes": model.axes}
    names = {"input_names": list(model.inputs), "output_names": model.outputs}
    version = {} if dynamo else {"opset_version": 14}
    inputs = tuple(model.inputs.values())
    torch.onnx.export(module.eval(), inputs, path, dynamo=dynamo, **names, **axes, **version)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for repository, file, name in [
        ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "minilm.onnx"),
        ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", "minilm-int8.onnx"),
        ("Xenova/all-MiniLM-L6-v2", "tokenizer.json", "minilm.tokenizer.json"),
        ("openai-community/gpt2", "tokenizer.json", "gpt2.tokenizer.json"),
    ]:
        shutil.copyfile(hf_hub_download(repository, file), folder / name)
    for name in sys.argv[2:] or MODELS:
        make, repository = MODELS[name]
        model = make(repository)
        export(model, folder / f"{name}.onnx", dynamo=False)
        # The newer exporter fails on T5.
        if name != "t5":
            export(model, folder / f"{name}.dynamo.onnx", dynamo=True)


if __name__ == "__main__":
    main()
