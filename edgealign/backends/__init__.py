"""The ways to run a stage's networks. All of them share the crop and feature kernels.

A backend is a module of three functions. What they return is safe in threads.

- `cascade(weights)`: takes the arguments of `kernels.cascade.run_cascade`, less its weights.
- `matrix(layer)`: applies one dense layer to packed float32 `(rows, inputs)`.
- `refiner(weights)`: from the inputs of `kernels.refiner.prepare` to the outputs that `conclude` takes.
"""

import importlib
from types import ModuleType

from edgealign.errors import InputError

BACKENDS = ("numba", "numpy", "tflite")


def load_backend(name: str) -> ModuleType:
    if name not in BACKENDS:
        raise InputError(f"backend must be one of {', '.join(BACKENDS)}, got {name!r}")
    return importlib.import_module(f"{__name__}.{name}_backend")
