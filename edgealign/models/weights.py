"""An aligner's model file, opened and checked: kernels trust every size that passes through here."""

import os
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta

from edgealign.errors import ModelError
from edgealign.models.container import Container, read_container
from edgealign.models.layout import STEM_TAPS, CascadeLayout, RefinerLayout
from edgealign.models.scheme import Scheme

KIND = "aligner"
MAX_MAGNITUDE = 1e6


class Header(msgspec.Struct, frozen=True):
    scheme: Scheme
    stages: Annotated[tuple[CascadeLayout | RefinerLayout, ...], Meta(min_length=1, max_length=8)]
    origin: list[dict[str, Any]]  # for each stage: its recipe, data and validation scores


class Dense(NamedTuple):
    """`weight` is int8, `(outputs, inputs)`, with a scale for each output."""

    weight: np.ndarray
    scale: np.ndarray
    bias: np.ndarray

    def as_float(self) -> np.ndarray:
        return self.weight * self.scale[:, None]


class RegressorWeights(NamedTuple):
    projection: Dense | None  # rows run through the descriptors, and each sees its own descriptor alone
    hidden: Dense | None
    output: Dense


class CascadeWeights(NamedTuple):
    layout: CascadeLayout
    mean_shape: np.ndarray  # its longer side is 1 and its points sum to zero
    shape_in_box: np.ndarray
    regressors: list[RegressorWeights]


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


class RefinerWeights(NamedTuple):
    layout: RefinerLayout
    mean_shape: np.ndarray
    stem_weight: np.ndarray  # (outputs, STEM_TAPS * STEM_TAPS)
    stem_bias: np.ndarray
    convolutions: list[BinaryLayer]
    heatmap_weight: np.ndarray  # (points, 3, channels): a cell's logit and its vote for x and y
    heatmap_bias: np.ndarray
    hidden: BinaryLayer  # a tap for each point
    output: Dense
    blend: np.ndarray  # the share of its own move that the stage makes, for each point
    trust: np.ndarray  # a point's logit, from: the one so far, the network's, the move's length, and 1


class Model(NamedTuple):
    scheme: Scheme
    cascade: CascadeWeights
    refiners: list[RefinerWeights]
    container: Container


def open_model(model: str | os.PathLike[str] | Container) -> Model:
    container = model if isinstance(model, Container) else read_container(model, KIND)
    name = "the model" if isinstance(model, Container) else str(model)
    try:
        header = msgspec.convert(container.header, Header)
    except msgspec.ValidationError as error:
        raise ModelError(f"{name} is damaged, or from a newer edgealign: {error}") from error
    readers = [Arrays(container, f"{index}.", name) for index in range(len(header.stages))]
    first, *rest = header.stages
    later = [layout for layout in rest if isinstance(layout, RefinerLayout)]
    if not isinstance(first, CascadeLayout) or len(later) < len(rest):
        raise ModelError(f"{name} is damaged: its stages are not a cascade followed by refiners")
    if first.mirror_average and not header.scheme.mirror:
        raise ModelError(f"{name} is damaged: its scheme has no mirror pairs")
    count = header.scheme.count
    refiners = [_refiner(layout, count, arrays) for layout, arrays in zip(later, readers[1:], strict=True)]
    return Model(header.scheme, _cascade(first, count, readers[0]), refiners, container)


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


def _cascade(layout: CascadeLayout, count: int, arrays: Arrays) -> CascadeWeights:
    regressors = []
    for t, ((_, layer), sizes) in enumerate(zip(layout.layers(), layout.sizes(count), strict=True)):
        regressors.append(
            RegressorWeights(
                arrays.dense(f"{t}.projection", sizes.groups * layer.kept, sizes.values)
                if layer.kept
                else None,
                arrays.dense(f"{t}.hidden", layer.hidden, sizes.inputs) if layer.hidden else None,
                arrays.dense(f"{t}.output", sizes.outputs, layer.hidden or sizes.inputs),
            )
        )
    shapes = arrays.get("mean_shape", count, 2), arrays.get("shape_in_box", count, 2)
    return CascadeWeights(layout, *shapes, regressors)


def _refiner(layout: RefinerLayout, count: int, arrays: Arrays) -> RefinerWeights:
    stem, fine = layout.widths[:2]
    return RefinerWeights(
        layout,
        arrays.get("mean_shape", count, 2),
        arrays.get("stem.weight", stem, STEM_TAPS**2),
        arrays.get("stem.bias", stem),
        [
            arrays.binary(f"convolutions.{i}", c.outputs, 9, c.inputs)
            for i, c in enumerate(layout.convolutions())
        ],
        arrays.get("heatmaps.weight", count, 3, fine),
        arrays.get("heatmaps.bias", count, 3),
        arrays.binary("hidden", layout.hidden, count, fine),
        arrays.dense("output", 3 * count, layout.hidden + 5 * count),
        arrays.get("blend", count),
        arrays.get("trust", 4),
    )
