"""A labelled picture, whichever format it came from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True, slots=True)
class LabelledFace:
    """Coordinates are pixels of the upright picture, with the first pixel's centre at 0."""

    box: np.ndarray  # (4,) float32: x0, y0, x1, y1; tight around the points if the file gives none
    points: np.ndarray | None  # (P, 2) float32, NaN where a point is missing; None for a box alone


@dataclass(frozen=True, slots=True)
class LabelledPicture:
    path: Path
    faces: tuple[LabelledFace, ...]  # empty for a picture with no face
