"""An aligner's model file, opened and checked: kernels trust every size that passes through here."""

import functools
import operator
import os
import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Protocol

import msgspec
import numpy as np
from msgspec import Meta

from edgealign.errors import ModelError
from edgealign.kernels.sizes import STEM_TAPS
from edgealign.models.arrays import Arrays, BinaryLayer, Dense
from edgealign.models.branching_layout import BranchingLayout, FiducialLayout, ReconstructionLayout
from edgealign.models.branching_weights import BranchingWeights, read_branching
from edgealign.models.container import Container, read_container
from edgealign.models.layout import CascadeLayout, Layer, RefinerLayout, Sizes
from edgealign.models.parts import PartsLayout, read_parts
from edgealign.models.scheme import Scheme

KIND = "aligner"
_LOCATOR = re.compile(r"cascade|((reconstruction )?fiducials )?branching")
_LOCATOR_LAYOUTS = CascadeLayout, ReconstructionLayout, FiducialLayout, BranchingLayout


class StageWeights(Protocol):
    """Of a stage that follows the locator."""

    def step_names(self) -> list[str]:
        """One name if the stage moves the points, else none."""

    def head_names(self) -> tuple[str, ...]:
        """The outputs that it adds to `Fit.heads`."""


class RegressorWeights(NamedTuple):
    projection: Dense | None  # rows run through the descriptors, and each sees its own descriptor alone
    hidden: Dense | None
    output: Dense


class CascadeWeights(NamedTuple):
    layout: CascadeLayout
    mean_shape: np.ndarray  # its longer side is 1 and its points sum to zero
    shape_in_box: np.ndarray
    regressors: list[RegressorWeights]
    turned: list[RegressorWeights]  # the expert for turned heads, if there is one
    turn: np.ndarray | None  # (P, 2): its dot product with a shape in its own frame is a rough yaw in degrees

    def step_names(self) -> list[str]:
        layers = enumerate(self.layout.layers())
        return [f"cascade layer {t} ({'HOG' if layer.hog_bins else 'SIFT'})" for t, (_, layer) in layers]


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

    def step_names(self) -> list[str]:
        return ["refiner"]

    def head_names(self) -> tuple[str, ...]:
        return ()


class Model(NamedTuple):
    scheme: Scheme
    cascade: CascadeWeights | BranchingWeights  # the locator's weights
    later: list[StageWeights]
    detector: str  # the shipped detector that finds its faces
    container: Container

    @property
    def refiners(self) -> list[RefinerWeights]:
        return [weights for weights in self.later if isinstance(weights, RefinerWeights)]

    def step_names(self) -> list[str]:
        """Of the steps that each give a shape."""
        return self.cascade.step_names() + [name for stage in self.later for name in stage.step_names()]

    def head_names(self) -> tuple[str, ...]:
        return tuple(name for stage in self.later for name in stage.head_names())


def _cascade(layout: CascadeLayout, arrays: Arrays, scheme: Scheme) -> CascadeWeights:
    count = scheme.count
    if (layout.mirror_average or layout.turned) and not scheme.mirror:
        raise ModelError(f"{arrays.model_name} is damaged: its scheme has no mirror pairs")
    if layout.highest_point() >= count:
        raise ModelError(f"{arrays.model_name} is damaged: a layer reads a point that its scheme lacks")
    frontal = zip((layer for _, layer in layout.layers()), layout.sizes(count), strict=True)
    turned = zip(layout.turned, layout.turned_sizes(count), strict=True)
    return CascadeWeights(
        layout,
        arrays.get("mean_shape", count, 2),
        arrays.get("shape_in_box", count, 2),
        [_regressor(arrays, f"{t}", *pair) for t, pair in enumerate(frontal)],
        [_regressor(arrays, f"turned.{t}", *pair) for t, pair in enumerate(turned)],
        arrays.get("turn", count, 2) if layout.turned else None,
    )


def _regressor(arrays: Arrays, name: str, layer: Layer, sizes: Sizes) -> RegressorWeights:
    return RegressorWeights(
        arrays.dense(f"{name}.projection", sizes.groups * layer.kept, sizes.values) if layer.kept else None,
        arrays.dense(f"{name}.hidden", layer.hidden, sizes.inputs) if layer.hidden else None,
        arrays.dense(f"{name}.output", sizes.outputs, layer.hidden or sizes.inputs),
    )


def _refiner(layout: RefinerLayout, arrays: Arrays, scheme: Scheme) -> RefinerWeights:
    count, (stem, fine) = scheme.count, layout.widths[:2]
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


# The stages that may follow the locator, by layout. A new kind of stage is one line here.
READERS: dict[type, Callable[[Any, Arrays, Scheme], StageWeights]] = {
    RefinerLayout: _refiner,
    PartsLayout: read_parts,
}
_Layout: Any = functools.reduce(operator.or_, (*_LOCATOR_LAYOUTS, *READERS))


class Header(msgspec.Struct, frozen=True):
    scheme: Scheme
    stages: Annotated[tuple[_Layout, ...], Meta(min_length=1, max_length=8)]
    origin: list[dict[str, Any]]  # for each stage: its recipe, data and validation scores
    detector: Annotated[str, Meta(pattern=r"^[\w-]+$")] = "detector"


def open_model(model: str | os.PathLike[str] | Container) -> Model:
    container = model if isinstance(model, Container) else read_container(model, KIND)
    name = "the model" if isinstance(model, Container) else str(model)
    try:
        header = msgspec.convert(container.header, Header)
    except msgspec.ValidationError as error:
        raise ModelError(f"{name} is damaged, or from a newer edgealign: {error}") from error
    scheme, tags = header.scheme, [str(layout.__struct_config__.tag) for layout in header.stages]
    stages = [(layout, Arrays(container, f"{index}.", name)) for index, layout in enumerate(header.stages)]
    first = sum(isinstance(layout, _LOCATOR_LAYOUTS) for layout in header.stages)
    if not _LOCATOR.fullmatch(" ".join(tags[:first])):
        raise ModelError(f"{name} is damaged: its stages cannot run in this order: {' '.join(tags)}")
    locator = _cascade(*stages[0], scheme) if tags[0] == "cascade" else read_branching(stages, scheme.count)
    later = [READERS[type(layout)](layout, arrays, scheme) for layout, arrays in stages[first:]]
    return Model(scheme, locator, later, header.detector, container)
