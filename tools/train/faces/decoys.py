"""Things that look like a face and are none. A model's confidence is asked about those, not about walls."""

from collections.abc import Iterator

import numpy as np

from edgealign.detector import Detector
from edgealign.detector.pyramid import Pyramid
from edgealign.errors import InputError
from edgealign_tools.data import LabelledPicture
from edgealign_tools.data.sheet import read_grey
from edgealign_tools.train.faces.tiles import BOX, TILE
from edgealign_tools.train.places import Places

FROM_A_PICTURE = 3
LEAST_SCORE = 0.01
FACES_ACROSS, SMALLEST_FACE = 20, 16


def decoy_tiles(pictures: list[LabelledPicture], detector_name: str, places: Places) -> Iterator[np.ndarray]:
    """An upright tile for each of the detector's best finds in pictures that have no face."""
    if any(picture.unmarked for picture in pictures):
        raise InputError("`decoys` would find real faces in `backgrounds`, which is not marked")
    places.model(detector_name, "detector", role="teacher")
    detector = Detector(places.locate_model(detector_name), LEAST_SCORE)
    for picture in pictures:
        grey = read_grey(picture.path)
        finds = detector.search(grey, min_face=max(max(grey.shape) / FACES_ACROSS, SMALLEST_FACE))
        pyramid = Pyramid(grey, 1.0)
        for (x, y, side, roll), _ in finds[:FROM_A_PICTURE]:
            yield pyramid.view(x + 0.5, y + 0.5, side / BOX, roll, (TILE, TILE))
