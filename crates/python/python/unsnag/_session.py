"""ONNX models, with the names and signatures of ONNX Runtime."""

import enum
import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from . import _core

# ONNX's name for each type, and NumPy's.
_TYPES = {
    "f32": ("float", "float32"),
    "f16": ("float16", "float16"),
    "bf16": ("bfloat16", "bfloat16"),
    "i64": ("int64", "int64"),
    "i32": ("int32", "int32"),
    "i8": ("int8", "int8"),
    "u8": ("uint8", "uint8"),
    "bool": ("bool", "bool"),
}


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted, and of no effect."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted, and of no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """A session uses at most `intra_op_num_threads` of the module's threads, or all if that is 0.

    ONNX Runtime's other settings are accepted, and have no effect.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = ""
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    def add_session_config_entry(self, key: str, value: str) -> None:
        pass


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. Each extent is a number, a name or `None`."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    """Models always run on the CPU."""
    return ["CPUExecutionProvider"]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Accepted, and of no effect, since nothing is logged."""


class InferenceSession:
    """An ONNX model from a path or from bytes, which any number of threads can run at once.

    A model with anything unsupported raises `NotImplementedError`, and a damaged one `ValueError`.
    `providers` and `provider_options` are accepted, and have no effect.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
    ) -> None:
        self._threads = max(getattr(sess_options, "intra_op_num_threads", 0), 0) or sys.maxsize
        self._session = _core.Session(path_or_bytes, self._threads)
        self._inputs = {name: dtype for name, dtype, _ in self._session.inputs()}
        self._outputs = [(name, dtype) for name, dtype, _ in self._session.outputs()]

    def get_inputs(self) -> list[NodeArg]:
        return _described(self._session.inputs())

    def get_outputs(self) -> list[NodeArg]:
        return _described(self._session.outputs())

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._session.metadata())

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: None = None,
    ) -> list[Any]:
        """The outputs of these names, or all. It releases the GIL, and ^C interrupts it.

        An array must have its input's type, and a list is converted to it.
        """
        if run_options is not None:
            raise NotImplementedError("run_options are not supported")
        names = output_names or [name for name, _ in self._outputs]
        feeds = [(name, self._array(name, given)) for name, given in input_feed.items()]
        outputs = [numpy.asarray(it) for it in self._session.run(names, feeds, self._threads)]
        # NumPy has no bfloat16 of its own, so those come as their bits.
        return [it.view(_numpy_type("bf16")) if it.dtype.char == "H" else it for it in outputs]

    def _array(self, name: str, given: Any) -> Any:
        if isinstance(given, list | tuple | int | float) and name in self._inputs:
            return numpy.array(given, _numpy_type(self._inputs[name]))
        array = numpy.asarray(given)
        if array.flags.aligned and array.dtype.isnative:
            return array
        return array.astype(array.dtype.newbyteorder("="))


def _numpy_type(dtype: str) -> Any:
    return importlib.import_module("ml_dtypes").bfloat16 if dtype == "bf16" else _TYPES[dtype][1]


def _described(ports: list[tuple[str, str, list[int | str | None]]]) -> list[NodeArg]:
    return [NodeArg(name, f"tensor({_TYPES[dtype][0]})", shape) for name, dtype, shape in ports]
