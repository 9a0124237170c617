"""Runs `.tflite` networks with `ai-edge-litert`, or with `tflite-runtime`, its older name."""

import functools
import importlib
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgealign.errors import EdgealignError, ModelError

MAX_CACHED_SHAPES = 16
MAX_CACHED_VALUES = 2**25  # of input; an interpreter's memory grows with its input


@functools.cache
def interpreter_class() -> Any:
    """Imported on first use, so that code which never runs a `.tflite` file does not need the runtime."""
    # On ARM, tflite-runtime turns on flush-to-zero, and NumPy then warns unless it has these cached.
    np.finfo(np.float32), np.finfo(np.float64)
    failures = []
    for package in ("ai_edge_litert", "tflite_runtime"):
        try:
            return importlib.import_module(f"{package}.interpreter").Interpreter
        except ImportError as error:
            failures.append(str(error))
    raise EdgealignError(
        f"no TFLite runtime can be loaded ({'; '.join(failures)}); run `pip install ai-edge-litert`, "
        "or `pip install tflite-runtime` on Raspberry Pi OS Bookworm"
    )


class LiteNetwork:
    """A float network that takes inputs of any shape that its graph allows, on one core.

    Threads may share it, and it pickles: each thread keeps its own interpreters, one for each of the
    shapes of input that it used last.
    """

    def __init__(self, flatbuffer: bytes) -> None:
        self._flatbuffer = flatbuffer
        self._local = threading.local()

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self._flatbuffer,)

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Inputs and outputs are in the file's order. The caller owns the outputs."""
        cached = vars(self._local).setdefault("interpreters", {})
        shapes = tuple(array.shape for array in inputs)
        entry = cached.pop(shapes, None)
        if entry is None:
            while cached and not _fit_in_cache([*cached, shapes]):
                del cached[next(iter(cached))]
            entry = self._open(shapes)
        interpreter, input_numbers, output_numbers = cached[shapes] = entry
        for number, array in zip(input_numbers, inputs, strict=True):
            interpreter.set_tensor(number, array)
        interpreter.invoke()
        return [interpreter.get_tensor(number) for number in output_numbers]

    def _open(self, shapes: Sequence[tuple[int, ...]]) -> tuple[Any, list[int], list[int]]:
        make = interpreter_class()
        try:
            interpreter = make(model_content=self._flatbuffer, num_threads=1)
            inputs = [detail["index"] for detail in interpreter.get_input_details()]
            # Sized before the first allocation, which is when XNNPACK takes the graph over.
            for number, shape in zip(inputs, shapes, strict=True):
                interpreter.resize_tensor_input(number, shape)
            interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise ModelError(f"the TFLite runtime cannot run the model's network: {error}") from error
        return interpreter, inputs, [detail["index"] for detail in interpreter.get_output_details()]


def _fit_in_cache(calls: Sequence[Sequence[tuple[int, ...]]]) -> bool:
    values = sum(math.prod(shape) for shapes in calls for shape in shapes)
    return len(calls) <= MAX_CACHED_SHAPES and values <= MAX_CACHED_VALUES
