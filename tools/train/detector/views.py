"""Square views of the pool's pictures, and where their faces then lie."""

import math
from random import Random
from typing import NamedTuple

import cv2
import numpy as np

from edgealign.detector.pyramid import Pyramid
from edgealign_tools.train.detector.pool import HEIGHT, ROLL, Held, Pool, Role, X, Y

UNPASTED = 0.3  # the share of crops that are shown with their edge repeated, as a tight picture is


class Spot(NamedTuple):
    """Where a face is to lie in a sample: its offset from the middle, its height and its roll."""

    dx: float
    dy: float
    height: float
    roll_rad: float


class View(NamedTuple):
    """The arguments of `Pyramid.view`."""

    held: Held
    x: float
    y: float
    step: float
    roll_rad: float
    stretch: float

    @staticmethod
    def placing(held: Held, face: list[float], spot: Spot, random: Random) -> "View":
        """The view, mirrored or not, that puts `face` at `spot`. A face of unknown roll counts as upright."""
        side = random.choice((-1, 1))
        step, stretch = face[HEIGHT] / spot.height, side * math.exp(random.uniform(-0.1, 0.1))
        roll = (0.0 if math.isnan(face[ROLL]) else face[ROLL]) - side * spot.roll_rad
        cos, sin, dx = step * math.cos(roll), step * math.sin(roll), spot.dx * stretch
        return View(
            held, face[X] - cos * dx + sin * spot.dy, face[Y] - sin * dx - cos * spot.dy, step, roll, stretch
        )

    def render(self, width: int, height: int | None = None) -> np.ndarray:
        size = (width, height or width)
        return self.held.pyramid.view(self.x, self.y, self.step, self.roll_rad, size, self.stretch)

    def faces(self) -> np.ndarray:
        """The picture's faces, with their centres counted from the view's."""
        cos, sin = math.cos(self.roll_rad) / self.step, math.sin(self.roll_rad) / self.step
        matrix = np.diag(
            (0, 0, 1 / self.step / abs(self.stretch), 1 / self.step, math.copysign(1, self.stretch))
        )
        matrix[:2, :2] = (cos / self.stretch, -sin), (sin / self.stretch, cos)
        return (np.nan_to_num(self.held.faces) - (self.x, self.y, 0, 0, self.roll_rad)) @ matrix


def any_roll(random: Random) -> float:
    """Most heads are near upright, and some lie down or hang upside down."""
    return random.gauss(0, 0.25) if random.random() < 0.55 else random.gauss(0, 2.0)


def anywhere(pool: Pool, side: int, random: Random) -> View:
    """Of a scene, from its own scale down to all of it."""
    held = random.choice(pool.scenes)
    width, height = held.pyramid.width, held.pyramid.height
    step = 0.9 * max(1.5 * min(width, height) / side, 1.0) ** random.random()
    margin = 0.35 * step * side
    x, y = (random.uniform(min(margin, n / 2), max(n - margin, n / 2)) for n in (width, height))
    return View(held, x, y, step, any_roll(random), random.choice((-1, 1)))


def whole(pool: Pool, side: int, random: Random) -> tuple[View, int, int]:
    """Nearly all of a scene, as a search meets it, and the width and height that hold it."""
    held = random.choice(pool.scenes)
    width, height = held.pyramid.width, held.pyramid.height
    step, shares = max(width, height) / side * random.uniform(0.7, 1.3), random.uniform(0.8, 1)
    x, y = (n * (0.5 + random.uniform(-0.5, 0.5) * (1 - shares)) for n in (width, height))
    view = View(held, x, y, step, random.gauss(0, 0.05), random.choice((-1, 1)))
    return view, math.ceil(width * shares / step), math.ceil(height * shares / step)


def _opacity(roundness: float, reach: tuple[float, float], fade: float) -> Pyramid:
    y, x = np.abs(np.mgrid[-1:1:27j, -1:1:27j])
    distance = ((x / reach[0]) ** roundness + (y / reach[1]) ** roundness) ** (1 / roundness)
    return Pyramid(((1 - distance) / fade).clip(0, 1).astype(np.float32), 1.0)


_WHOLE_CROP = (_opacity(5, (1, 1), 0.12), _opacity(3, (1, 1), 0.3), _opacity(2.4, (0.85, 1), 0.1))
_FACE_ALONE = _opacity(2.3, (0.86, 1), 0.3)


def paste(crop: np.ndarray, view: View, ground: np.ndarray, on_head: bool, random: Random) -> np.ndarray:
    """Fade a rendered crop into `ground`. On another's head, it takes that head's brightness."""
    opacity = _FACE_ALONE if on_head else random.choice(_WHOLE_CROP)
    pyramid = view.held.pyramid
    x, y = view.x * opacity.width / pyramid.width, view.y * opacity.height / pyramid.height
    step = view.step * opacity.height / pyramid.height
    weights = opacity.view(x, y, step, view.roll_rad, crop.shape, view.stretch)
    if on_head:
        inside = (weights > 0.9).view(np.uint8)
        gain = (cv2.mean(ground, inside)[0] + 4) / (cv2.mean(crop, inside)[0] + 4)
        crop = cv2.convertScaleAbs(crop, alpha=min(gain, 1.6) ** 0.85)
    return cv2.blendLinear(crop, ground, weights, 1 - weights)


def show_face(
    pool: Pool, subject: int, spot: Spot, side: int, random: Random
) -> tuple[np.ndarray, View, int, View | None]:
    """A sample with that face at `spot`; the view of the face and its row; and any view behind it."""
    held, row = pool.subjects.places[subject]
    view = View.placing(held, held.faces[row].tolist(), spot, random)
    pixels, chance = view.render(side), random.random()
    if held.role is not Role.CROP or chance < UNPASTED:
        return pixels, view, row, None
    if on_head := chance < 0.72 and bool(pool.hosts.places):
        host, host_row = pool.hosts.places[pool.hosts.draw(random)]
        behind = View.placing(host, host.faces[host_row].tolist(), spot, random)
    else:
        behind = anywhere(pool, side, random)
    return paste(pixels, view, behind.render(side), on_head, random), view, row, behind


def show_background(pool: Pool, view: View, spot: Spot, side: int, random: Random) -> np.ndarray:
    """Sometimes with the seam of a pasted crop round `spot`, so that a seam is no sign of a face."""
    pixels = view.render(side)
    if len(pool.hosts.places) == len(pool.subjects.places) or random.random() > 0.15:
        return pixels
    held, row = pool.subjects.places[pool.subjects.draw(random)]
    if held.role is not Role.CROP:
        return pixels
    seam = View.placing(held, held.faces[row].tolist(), spot, random)
    return paste(pixels, seam, anywhere(pool, side, random).render(side), False, random)
