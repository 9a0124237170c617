"""What one stage hands to the next, and the two kinds of stage."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from edgealign.geometry import Square

named = tuple.__new__  # makes a named tuple in half the time that its class takes


class Fit(NamedTuple):
    """A shape in the picture's pixels, and how far to believe it. The caller owns the arrays."""

    points: np.ndarray  # (P, 2) float32
    point_confidence: np.ndarray  # (P,) float32, 0..1
    confidence: float
    square: Square = Square(0.0, 0.0, 0.0)  # the box in which the face lies as the mean face does in its own
    quality: float = 1.0  # about the mean of `point_confidence`, raised for a turned head's hidden points
    # The outputs beyond points, by name. They hold no picture coordinates, so they stay true when the
    # points are shifted or smoothed. The mapping may work a value out when it is first read.
    heads: Mapping[str, np.ndarray] = {}
    expert: int = 0  # which layers placed the points: 0 the frontal ones, 1 or -1 those for a turned head

    def with_heads(self, heads: Mapping[str, np.ndarray]) -> "Fit":
        points, point_confidence, confidence, square, quality, _, expert = self
        return named(Fit, (points, point_confidence, confidence, square, quality, heads, expert))

    def moved(self, shift: np.ndarray) -> "Fit":
        return self._replace(points=self.points + shift, square=self.square.moved(*shift.tolist()))


class Trace(NamedTuple):
    """One look at a face, step by step. For many faces, each array has another axis in front."""

    shapes: np.ndarray  # (steps, P, 2)
    heads: Mapping[str, np.ndarray]


class Locator(Protocol):
    """A model's first stage. Pictures are checked `(H, W, channels)` uint8. Threads may share a stage."""

    def from_square(self, picture: np.ndarray, square: Square) -> Fit: ...

    def from_shape(self, picture: np.ndarray, points: np.ndarray, last: Fit | None = None) -> Fit:
        """Takes over `points`, which are packed float32. `last` is this face's fit in the frame before."""

    def layer_shapes(self, picture: np.ndarray, square: Square, starts: np.ndarray | None) -> np.ndarray:
        """Each step's shape in one look. With `starts`, each new crop is placed by the step before there."""


class Stage(Protocol):
    """A later stage: it moves the points, adds heads, or both. Threads may share it."""

    def refine(self, picture: np.ndarray, fit: Fit) -> Fit:
        """May overwrite the fit's arrays."""
