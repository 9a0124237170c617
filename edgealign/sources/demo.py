"""A source that needs no camera: an animated photograph.

The photograph is NASA's portrait of the astronaut Eileen Collins, which is in the public domain.
It is scikit-image's `data.astronaut`, saved as a JPEG.
"""

import math
from pathlib import Path

import cv2
import numpy as np

from edgealign.picture import read_image
from edgealign.sources.base import Capture, Frame, Source

PORTRAIT_BOX = (178.0, 84.0, 272.0, 178.0)
FRAME_COUNT = 600
FRAME_SIZE = (640, 480)


def portrait() -> np.ndarray:
    """The photograph, 512 x 512, BGR. Its one face lies in `PORTRAIT_BOX`, as (x0, y0, x1, y1)."""
    return read_image(Path(__file__).with_name("portrait.jpg"))


def portrait_to_frame(index: int) -> np.ndarray:
    """The 2 x 3 matrix that places the portrait in a frame. The last frame leads back to the first."""
    phase = math.tau * index / FRAME_COUNT
    x0, y0, x1, y1 = PORTRAIT_BOX
    centre = ((x0 + x1) / 2, (y0 + y1) / 2)
    matrix = cv2.getRotationMatrix2D(centre, 20 * math.sin(5 * phase), 1.9 + 0.3 * math.sin(2 * phase))
    matrix[0, 2] += FRAME_SIZE[0] / 2 - centre[0] + 110 * math.sin(3 * phase)
    matrix[1, 2] += FRAME_SIZE[1] / 2 - centre[1] + 35 * math.sin(4 * phase)
    return matrix


class Demo(Source):
    """Twenty seconds of the portrait drifting, rolling and zooming, as fast as they are asked for."""

    name, fps = "demo", 30.0

    def __init__(self, capture: Capture) -> None:
        self._portrait, self._orientation = portrait(), capture.orientation
        self._index = 0

    def __next__(self) -> Frame:
        if self.stopped or self._index == FRAME_COUNT:
            raise StopIteration
        index, self._index = self._index, self._index + 1
        matrix = portrait_to_frame(index)
        image = cv2.warpAffine(self._portrait, matrix, FRAME_SIZE, borderMode=cv2.BORDER_REPLICATE)
        return Frame(self._orientation.apply(image), index / self.fps)
