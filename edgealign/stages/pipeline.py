"""From a model's weights to the stages that run them. A new kind of stage is one line in a table here."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from edgealign.fit import Fit, Locator, Stage
from edgealign.geometry import Square
from edgealign.kernels.first_start import compile_side_by_side
from edgealign.models.branching_weights import BranchingWeights
from edgealign.models.parts import PartsWeights
from edgealign.models.weights import CascadeWeights, Model, RefinerWeights
from edgealign.picture import Color, eight_bit_region
from edgealign.stages.branching.tree import Branching
from edgealign.stages.cascade import Cascade
from edgealign.stages.context import Context
from edgealign.stages.mirror_average import MirrorAverage
from edgealign.stages.parts import make_parts
from edgealign.stages.refiner import Refiner
from edgealign.stages.second_look import SecondLook

_UINT8 = np.dtype(np.uint8)


def _cascade(weights: CascadeWeights, context: Context) -> Locator:
    cascade = Cascade(weights, context)
    locator: Locator = SecondLook(cascade) if weights.layout.second_look else cascade
    if weights.layout.mirror_average:
        in_mirror = functools.partial(cascade.from_square, mirrored=True)
        return MirrorAverage(locator, in_mirror, context.scheme.mirror)
    return locator


def _branching(weights: BranchingWeights, context: Context) -> Locator:
    branching = Branching(weights, context)
    return SecondLook(branching, short_reach=True) if weights.layout.second_look else branching


LOCATORS: dict[type, Callable[[Any, Context], Locator]] = {
    CascadeWeights: _cascade,
    BranchingWeights: _branching,
}
LATER_STAGES: dict[type, Callable[[Any, Context], Stage]] = {
    RefinerWeights: Refiner,
    PartsWeights: make_parts,
}


class Pipeline:
    """A model's stages, in order. Its callers check the pictures and the starts, since the kernels do not."""

    def __init__(self, model: Model, context: Context) -> None:
        if (
            context.backend.name == "numba"
            and isinstance(model.cascade, CascadeWeights)
            and model.head_names()
        ):
            compile_side_by_side()
        self.later = [LATER_STAGES[type(weights)](weights, context) for weights in model.later]
        self.locator = LOCATORS[type(model.cascade)](model.cascade, context)
        first_reader = [*(bool(weights.head_names()) for weights in model.later), True].index(True)
        self._placing, self._reading = self.later[:first_reader], self.later[first_reader:]
        self._color: Color = "rgb" if context.rgb else "bgr"

    def fit(
        self, picture: np.ndarray, start: Square | np.ndarray, last: Fit | None = None, whole: bool = True
    ) -> Fit:
        """It takes over a `start` that is a shape. Unless `whole`, it leaves `read_parts` to the caller."""
        if picture.dtype != _UINT8:
            around = start if isinstance(start, Square) else Square.around(start)
            region, corner = eight_bit_region(picture, around, self._color)
            start = start.moved(*(-corner).tolist()) if isinstance(start, Square) else start - corner
            return self.fit(region, start, last, whole).moved(corner)
        if isinstance(start, Square):
            fit = self.locator.from_square(picture, start)
        else:
            fit = self.locator.from_shape(picture, start, last)
        for stage in self.later if whole else self._placing:
            fit = stage.refine(picture, fit)
        return fit

    def read_parts(self, picture: np.ndarray, fit: Fit) -> Fit:
        """The stages that give the outputs beyond points. They may overwrite the fit's arrays."""
        if picture.dtype != _UINT8:
            region, corner = eight_bit_region(picture, fit.square, self._color)
            return self.read_parts(region, fit.moved(-corner)).moved(corner)
        for stage in self._reading:
            fit = stage.refine(picture, fit)
        return fit
