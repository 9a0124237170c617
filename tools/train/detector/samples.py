"""Training batches for the proposer and for the verifier."""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from edgealign.kernels.contrast import even_contrast
from edgealign.models.convnet import to_values
from edgealign.models.detector import CELL, CROP, VERIFIED_FACE
from edgealign_tools.train.detector.pool import HEIGHT, ROLL, WIDTH, Pool, Role, X, Y
from edgealign_tools.train.detector.spoil import spoil
from edgealign_tools.train.detector.views import Spot, View, any_roll, anywhere, show_background, show_face

PATCH, SMALL_PATCH = 66, 34  # sides of the proposer's samples; a small one is like a coarse octave
PROPOSED_HEIGHTS = (12.0, 36.0)  # the faces that it must find: an octave, and some overlap
MAX_FACES = 16  # in a patch; a more crowded one is no background
UNKNOWN_ROLL_WEIGHT = 0.5  # of a face that has no points, and is taken to be upright
LEARNABLE, ROLL_WEIGHT = 5, 6  # a patch's faces have these two columns more


class Patches(NamedTuple):
    values: np.ndarray  # (batch, 1, side, side)
    faces: np.ndarray  # (batch, MAX_FACES, 7), all zero where there is none
    complete: np.ndarray  # (batch,) bool: what is not a face is background


class Crops(NamedTuple):
    """The faces come first."""

    values: np.ndarray  # (batch, 1, CROP, CROP)
    targets: np.ndarray  # (faces, 6): the verifier's outputs after its logit
    weights: np.ndarray  # (faces, 6)
    subjects: list[int]  # each face's number in the pool


def draw_patches(
    pool: Pool, count: int, mistakes: list[list[float]], random: Random, side: int = PATCH
) -> Patches:
    """One for each mistake, and of the rest most show a face."""
    greys, spots = [], []
    faces, complete = np.zeros((count, MAX_FACES, 7), np.float32), np.zeros(count, bool)
    for index in range(count):
        height = PROPOSED_HEIGHTS[0] * (PROPOSED_HEIGHTS[1] / PROPOSED_HEIGHTS[0]) ** random.random()
        reach = max(side / 2 - random.uniform(0.1, 0.7) * height, 3.0)
        spot = Spot(random.uniform(-reach, reach), random.uniform(-reach, reach), height, any_roll(random))
        behind = None
        if index < len(mistakes):
            view = _view_of_mistake(pool, mistakes[index], spot, random)
            grey = view.render(side)
        elif random.random() < 0.15:
            view = anywhere(pool, side, random)
            grey = view.render(side)
        else:
            grey, view, _, behind = show_face(pool, pool.subjects.draw(random), spot, side, random)
        seen = _faces_in(view, side)
        if behind is not None:
            others = _faces_in(behind, side)
            others[:, LEARNABLE] = 0  # the crop may hide them
            seen = np.vstack([seen, others])
        faces[index, : len(seen)] = seen[:MAX_FACES]
        complete[index] = (behind or view).held.role is Role.SCENE and len(seen) <= MAX_FACES
        greys.append(grey)
        spots.append(spot)
    return Patches(_finish(greys, spots, random), faces, complete)


def draw_crops(pool: Pool, count: int, mistakes: list[list[float]], random: Random) -> Crops:
    """`count` faces, placed as loosely as proposals are, and then the mistakes."""
    greys, spots, targets, weights = [], [], [], []
    subjects = [pool.subjects.draw(random) for _ in range(count)]
    for subject in subjects:
        slack = random.choice((0.4, 1.0, 1.3))
        dx, dy = (random.gauss(0, 0.075 * slack * VERIFIED_FACE) for _ in "xy")
        log_height = random.gauss(0, 0.13 * slack)
        roll = random.gauss(0, 0.24 * slack) if random.random() < 0.94 else random.uniform(-math.pi, math.pi)
        spot = Spot(dx, dy, VERIFIED_FACE * math.exp(log_height), roll)
        grey, view, row, _ = show_face(pool, subject, spot, CROP, random)
        face = view.held.faces[row].tolist()
        log_width = math.log(
            max(face[WIDTH], 0.4 * face[HEIGHT]) / view.step / abs(view.stretch) / VERIFIED_FACE
        )
        targets.append((dx / CELL, dy / CELL, log_height, math.cos(roll), math.sin(roll), log_width))
        trust = UNKNOWN_ROLL_WEIGHT if math.isnan(face[ROLL]) else 1.0
        placed = trust if view.held.role is Role.CROP else 1.0  # a crop with no points has a rough box
        weights.append((placed, placed, placed, trust, trust, placed))
        greys.append(grey)
        spots.append(spot)
    for mistake in mistakes:
        dx, dy, log_height, roll = (random.gauss(0, spread) for spread in (1.2, 1.2, 0.07, 0.15))
        spot = Spot(dx, dy, VERIFIED_FACE * math.exp(log_height), roll)
        greys.append(show_background(pool, _view_of_mistake(pool, mistake, spot, random), spot, CROP, random))
        spots.append(spot)
    values = _finish(greys, spots, random, shaded=True)
    return Crops(values, np.array(targets, np.float32), np.array(weights, np.float32), subjects)


def _view_of_mistake(pool: Pool, mistake: list[float], spot: Spot, random: Random) -> View:
    return View.placing(pool.scenes[int(mistake[0])], mistake[1:], spot, random)


def _faces_in(view: View, side: int) -> np.ndarray:
    """Those that reach into a patch and are large enough to matter, counted from its corner."""
    faces = view.faces()
    known = ~np.isnan(view.held.faces[:, ROLL])
    seen = (np.abs(faces[:, [X, Y]]).max(axis=1) < (side + faces[:, HEIGHT]) / 2) & (faces[:, HEIGHT] > 6)
    faces[:, [X, Y]] += side / 2
    return np.column_stack([faces, view.held.learnable, np.maximum(known, UNKNOWN_ROLL_WEIGHT)])[seen]


_NOISE = np.random.default_rng(0).standard_normal((256, 256), np.float32)


def _finish(greys: list[np.ndarray], spots: list[Spot], random: Random, shaded: bool = False) -> np.ndarray:
    side, spoiled = len(greys[0]), []
    for grey, spot in zip(greys, spots, strict=True):
        top, left = random.randrange(len(_NOISE) - side), random.randrange(len(_NOISE) - side)
        noise = _NOISE[top : top + side, left : left + side]
        spoiled.append(spoil(grey, spot, random.choice(greys).T, noise, random))
    return to_values(even_contrast(np.array(spoiled), shaded))[:, None]
