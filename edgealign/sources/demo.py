"""A source that needs no camera: an animated photograph.

The photograph is NASA's portrait of the astronaut Eileen Collins, which is in the public domain.
It is scikit-image's `data.astronaut`, saved as a JPEG.
"""

from pathlib import Path

import numpy as np

from edgealign.picture import read_image

PORTRAIT_BOX = (178.0, 84.0, 272.0, 178.0)


def portrait() -> np.ndarray:
    """The photograph, 512 x 512, BGR. Its one face lies in `PORTRAIT_BOX`, as (x0, y0, x1, y1)."""
    return read_image(Path(__file__).with_name("portrait.jpg"))
