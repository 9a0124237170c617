"""The layers that a model file stores, and the checks on their arrays."""

from typing import NamedTuple

import numpy as np

from edgealign.errors import ModelError
from edgealign.models.container import Container

MAX_MAGNITUDE = 1e6


class Dense(NamedTuple):
    """`weight` is int8, `(outputs, inputs)`, with a scale for each output."""

    weight: np.ndarray
    scale: np.ndarray
    bias: np.ndarray

    def as_float(self) -> np.ndarray:
        return self.weight * self.scale[:, None]


class BinaryLayer(NamedTuple):
    """`scale * sum(sign(x - threshold) * sign(w)) + bias`, and later `slope` for what is below zero.

    A set bit means +1, and channel `c` is bit `c % 8` of byte `c // 8`. Padding counts as -1.
    """

    packed_signs: np.ndarray  # uint8, (outputs, taps, bytes for the input's channels)
    threshold: np.ndarray
    scale: np.ndarray
    bias: np.ndarray
    slope: np.ndarray

    def signs(self) -> np.ndarray:
        bits = np.unpackbits(self.packed_signs, axis=2, count=len(self.threshold), bitorder="little")
        return 2 * bits.astype(np.float32) - 1


class Trees(NamedTuple):
    """Full binary trees, `(trees, splits)`. Split `i` leads to `2 i + 1`, or if above, to `2 i + 2`."""

    tests: np.ndarray  # int32: which value each split reads
    thresholds: np.ndarray


class Arrays(NamedTuple):
    """The arrays whose names start with `prefix`."""

    container: Container
    prefix: str
    model_name: str

    def get(self, name: str, *shape: int, dtype: type = np.float32) -> np.ndarray:
        array = self.container.arrays.get(self.prefix + name)
        if array is None or array.shape != shape or array.dtype != dtype:
            found = "missing" if array is None else f"{array.dtype} {array.shape}"
            problem = f"should be {np.dtype(dtype)} {shape}, and is {found}"
        elif dtype is np.float32 and not (np.abs(array) < MAX_MAGNITUDE).all():
            problem = "holds NaN or huge values"
        else:
            return array
        raise ModelError(f"{self.model_name} is damaged: {self.prefix}{name} {problem}")

    def dense(self, name: str, outputs: int, inputs: int) -> Dense:
        weight = self.get(f"{name}.weight", outputs, inputs, dtype=np.int8)
        return Dense(weight, self.get(f"{name}.scale", outputs), self.get(f"{name}.bias", outputs))

    def binary(self, name: str, outputs: int, taps: int, inputs: int) -> BinaryLayer:
        packed = self.get(f"{name}.packed_signs", outputs, taps, -(-inputs // 8), dtype=np.uint8)
        factors = (self.get(f"{name}.{part}", outputs) for part in ("scale", "bias", "slope"))
        return BinaryLayer(packed, self.get(f"{name}.threshold", inputs), *factors)

    def trees(self, name: str, count: int, depth: int, values: int) -> Trees:
        tests = self.get(f"{name}.tests", count, 2**depth - 1, dtype=np.int32)
        if not ((tests >= 0) & (tests < values)).all():
            raise ModelError(f"{self.model_name} is damaged: {self.prefix}{name}.tests is out of range")
        return Trees(tests, self.get(f"{name}.thresholds", *tests.shape))
