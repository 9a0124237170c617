"""What one stage hands to the next."""

from typing import NamedTuple

import numpy as np


class Fit(NamedTuple):
    """A shape in the picture's pixels, and how far to believe it. The caller owns the arrays."""

    points: np.ndarray  # (P, 2) float32
    point_confidence: np.ndarray  # (P,) float32, 0..1
    confidence: float
