"""A locator that also looks at the picture's mirror image, and takes the mean of both fits."""

from collections.abc import Callable, Sequence

import numpy as np

from edgealign.fit import Fit, Locator
from edgealign.geometry import Square


class MirrorAverage:
    def __init__(
        self, locator: Locator, in_mirror: Callable[[np.ndarray, Square], Fit], twins: Sequence[int]
    ) -> None:
        """`in_mirror` fits the mirror image of a picture, in that image's coordinates."""
        self._locator, self._in_mirror, self._twins = locator, in_mirror, np.array(twins)
        self.layer_shapes = locator.layer_shapes

    def from_square(self, picture: np.ndarray, square: Square) -> Fit:
        return self._average(picture, self._locator.from_square(picture, square))

    def from_shape(self, picture: np.ndarray, points: np.ndarray, last: Fit | None = None) -> Fit:
        return self._average(picture, self._locator.from_shape(picture, points, last))

    def _average(self, picture: np.ndarray, fit: Fit) -> Fit:
        (x, y, side, roll), right = fit.square, picture.shape[1] - 1
        other = self._in_mirror(picture, Square(right - x, y, side, -roll))
        other.points[:, 0] = right - other.points[:, 0]
        return fit._replace(
            points=(fit.points + other.points.take(self._twins, 0)) / 2,
            point_confidence=(fit.point_confidence + other.point_confidence.take(self._twins)) / 2,
            # The mirror image gets no second look, so it cannot overrule the doubt that one has raised.
            confidence=min((fit.confidence + other.confidence) / 2, fit.confidence),
            quality=(fit.quality + other.quality) / 2,
        )
