"""Harder copies of a labelled face, and the looser boxes that another detector would give."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from edgealign.picture import check_image, to_grey
from edgealign_tools.evaluate.errors import box_size

SMALL_BOX_PX = 32
BLUR_SIGMA = 0.025  # of the box's size, as are the patch and the shift
DIM_GAIN, DIM_NOISE_SIGMA = 0.1, 2.0
PATCH_SIDE = 0.4
ROLL_DEG = 45
LOOSE_SHIFT, LOOSE_SCALES, LOOSE_ASPECTS = 0.15, (0.75, 1.4), (0.8, 1.25)
_SURROUNDINGS = 1.25  # kept on each side of the box
_MAX_BOX_PX = 512  # larger faces are shrunk first, which bounds the work


class View(NamedTuple):
    """A grey picture of one face. `to_original` is a 3 x 3 map to the labelled picture's pixels."""

    grey: np.ndarray
    box: np.ndarray
    to_original: np.ndarray

    def in_original(self, points: np.ndarray) -> np.ndarray:
        return points @ self.to_original[:2, :2].T + self.to_original[:2, 2]


def surroundings(image: np.ndarray, box: np.ndarray) -> View:
    """The part of the picture around `box`, which the copies are made from."""
    size, limits = float(box_size(box)), np.array(image.shape[1::-1])
    x0, y0 = np.clip(box[:2] - _SURROUNDINGS * size, 0, limits - 1).astype(int)
    x1, y1 = np.clip(box[2:] + _SURROUNDINGS * size + 1, (x0 + 1, y0 + 1), limits).astype(int)
    grey = to_grey(check_image(image[y0:y1, x0:x1]), "bgr")
    view = View(grey, box - (x0, y0, x0, y0), np.array([[1.0, 0, x0], [0, 1, y0], [0, 0, 1]]))
    return _shrunk(view, _MAX_BOX_PX)


def small(view: View, rng: np.random.Generator) -> View:
    return _shrunk(view, SMALL_BOX_PX)


def blurred(view: View, rng: np.random.Generator) -> View:
    sigma = BLUR_SIGMA * float(box_size(view.box))
    return view._replace(grey=cv2.GaussianBlur(view.grey, (0, 0), sigma))


def dim(view: View, rng: np.random.Generator) -> View:
    noise = DIM_NOISE_SIGMA * rng.standard_normal(view.grey.shape, np.float32)
    return view._replace(grey=(view.grey * DIM_GAIN + noise).round().clip(0, 255).astype(np.uint8))


def occluded(view: View, rng: np.random.Generator) -> View:
    """A square of smooth random shading, somewhere in the box."""
    side = max(1, round(PATCH_SIDE * float(box_size(view.box))))
    corner = view.box[:2] + rng.random(2) * (view.box[2:] - view.box[:2] - side)
    x, y = corner.clip(0).astype(int)
    shading = rng.normal(rng.uniform(40, 215), 25, (4, 4)).clip(0, 255).astype(np.uint8)
    grey = view.grey.copy()
    covered = grey[y : y + side, x : x + side]
    covered[:] = cv2.resize(shading, (side, side))[: covered.shape[0], : covered.shape[1]]
    return view._replace(grey=grey)


def rolled(view: View, rng: np.random.Generator) -> View:
    """Turned either way about the box's centre. The box stays as it is."""
    centre = ((view.box[:2] + view.box[2:]) / 2).tolist()
    back = cv2.getRotationMatrix2D(centre, ROLL_DEG * float(rng.choice([-1, 1])), 1)
    grey = cv2.warpAffine(
        view.grey, back, view.grey.shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
    return View(grey, view.box, view.to_original @ np.vstack([back, (0, 0, 1)]))


COPIES: dict[str, Callable[[View, np.random.Generator], View]] = {
    copy.__name__: copy for copy in (small, blurred, dim, occluded, rolled)
}


def loosened(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shifted in a random direction, scaled and stretched."""
    scale, aspect = (np.exp(rng.uniform(*np.log(limits))) for limits in (LOOSE_SCALES, LOOSE_ASPECTS))
    sides, angle = box[2:] - box[:2], rng.uniform(0, 2 * np.pi)
    centre = (box[:2] + box[2:]) / 2 + LOOSE_SHIFT * sides * (np.cos(angle), np.sin(angle))
    half = sides * scale * aspect ** np.array([0.5, -0.5]) / 2
    return np.concatenate([centre - half, centre + half])


def mirrored(image: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    last = image.shape[1] - 1
    return image[:, ::-1], np.array([last - box[2], box[1], last - box[0], box[3]])


def _shrunk(view: View, box_px: float) -> View:
    height, width = view.grey.shape
    scale = box_px / float(box_size(view.box))
    if scale >= 1:
        return view
    size = max(1, round(width * scale)), max(1, round(height * scale))
    step = np.array([width, height]) / size
    offset = (step - 1) / 2  # pixel centres, not corners, lie on whole numbers
    back = np.array([[step[0], 0, offset[0]], [0, step[1], offset[1]], [0, 0, 1]])
    box = ((view.box.reshape(2, 2) - offset) / step).ravel()
    return View(cv2.resize(view.grey, size, interpolation=cv2.INTER_AREA), box, view.to_original @ back)
