"""An aligner's model file, opened and checked: kernels trust every size that passes through here."""

import os
import re
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta

from edgealign.errors import ModelError
from edgealign.models.arrays import Arrays, BinaryLayer, Dense
from edgealign.models.branching_layout import BranchingLayout, FiducialLayout, ReconstructionLayout
from edgealign.models.branching_weights import BranchingWeights, read_branching
from edgealign.models.container import Container, read_container
from edgealign.models.layout import STEM_TAPS, CascadeLayout, RefinerLayout
from edgealign.models.scheme import Scheme

KIND = "aligner"
_ORDER = re.compile(r"(cascade|((reconstruction )?fiducials )?branching)( refiner)*")

Layout = CascadeLayout | ReconstructionLayout | FiducialLayout | BranchingLayout | RefinerLayout


class Header(msgspec.Struct, frozen=True):
    scheme: Scheme
    stages: Annotated[tuple[Layout, ...], Meta(min_length=1, max_length=8)]
    origin: list[dict[str, Any]]  # for each stage: its recipe, data and validation scores


class RegressorWeights(NamedTuple):
    projection: Dense | None  # rows run through the descriptors, and each sees its own descriptor alone
    hidden: Dense | None
    output: Dense


class CascadeWeights(NamedTuple):
    layout: CascadeLayout
    mean_shape: np.ndarray  # its longer side is 1 and its points sum to zero
    shape_in_box: np.ndarray
    regressors: list[RegressorWeights]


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
    cascade: CascadeWeights | BranchingWeights
    refiners: list[RefinerWeights]
    container: Container

    def step_names(self) -> list[str]:
        """Of the steps that each give a shape."""
        if isinstance(self.cascade, BranchingWeights):
            names = ["fiducials" if self.cascade.fiducials else "mean shape"]
            names += [f"branching level {t}" for t in range(len(self.cascade.levels))]
        else:
            layers = enumerate(self.cascade.layout.layers())
            names = [f"cascade layer {t} ({'HOG' if layer.hog_bins else 'SIFT'})" for t, (_, layer) in layers]
        return names + ["refiner"] * len(self.refiners)


def open_model(model: str | os.PathLike[str] | Container) -> Model:
    container = model if isinstance(model, Container) else read_container(model, KIND)
    name = "the model" if isinstance(model, Container) else str(model)
    try:
        header = msgspec.convert(container.header, Header)
    except msgspec.ValidationError as error:
        raise ModelError(f"{name} is damaged, or from a newer edgealign: {error}") from error
    order = " ".join(str(layout.__struct_config__.tag) for layout in header.stages)
    if not _ORDER.fullmatch(order):
        raise ModelError(f"{name} is damaged: its stages cannot run in this order: {order}")
    stages = [(layout, Arrays(container, f"{index}.", name)) for index, layout in enumerate(header.stages)]
    count, (first, arrays) = header.scheme.count, stages[0]
    refiners = [_refiner(stage, count, own) for stage, own in stages if isinstance(stage, RefinerLayout)]
    if not isinstance(first, CascadeLayout):
        return Model(header.scheme, read_branching(stages, count), refiners, container)
    if first.mirror_average and not header.scheme.mirror:
        raise ModelError(f"{name} is damaged: its scheme has no mirror pairs")
    return Model(header.scheme, _cascade(first, count, arrays), refiners, container)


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
