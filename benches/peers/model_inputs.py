"""Sessions and made-up inputs for the models that export_models.py writes."""

from pathlib import Path
from typing import Any

from timing import THREADS

# isort: split
import numpy as np
import onnxruntime  # type: ignore[import-not-found, import-untyped, unused-ignore]
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]
RANDOM = np.random.default_rng(0)


def onnx_runtime(path: Path) -> Any:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def feeds(session: Any, batch: int, length: int, past: int = 0) -> Feeds:
    """For so many new tokens, after so many in a cache. A model of images has only a batch."""

    def made_up(name: str, shape: list[Any]) -> NDArray[Any]:
        if name == "input_ids":
            return RANDOM.integers(1000, 20000, (batch, length))
        if name == "attention_mask":
            return np.ones((batch, past + length), np.int64)
        if name == "token_type_ids":
            return np.zeros((batch, length), np.int64)
        if name == "position_ids":
            return np.tile(np.arange(past, past + length), (batch, 1))
        rest = [extent if isinstance(extent, int) else past for extent in shape[1:]]
        return RANDOM.standard_normal((batch, *rest), np.float32)

    return {port.name: made_up(port.name, port.shape) for port in session.get_inputs()}


def distance(got: NDArray[Any], wanted: NDArray[Any]) -> float:
    """As a part of the norm of what is wanted."""
    difference = got.astype(np.float64) - wanted
    return float(np.linalg.norm(difference) / np.linalg.norm(wanted.astype(np.float64)))
