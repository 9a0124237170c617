"""Upright tiles of eyes and mouths, each with what is known about it.

Lengths are in units of `face_axis`, from the tile's centre. A right eye is mirrored, so that every eye's
outer corner lies to the right. What is not known is NaN.
"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from edgealign.errors import InputError
from edgealign.kernels.parts import face_axis
from edgealign.models.scheme import load_scheme
from edgealign_tools.data.sheet import read_grey
from edgealign_tools.train.faces import gape
from edgealign_tools.train.parts.faces import EYE_RINGS, MOUTH_RING, SIDES, Faces, as_complex, gap, width

EYE_SHAPES = ("eyeSquint",)
MOUTH_SHAPES = ("jawOpen", "mouthPucker", "mouthSmile", "mouthUpperUp", "mouthLowerDown")


class Tiling(NamedTuple):
    width: int
    height: int
    density: float  # pixels to a unit


EYE_TILE, MOUTH_TILE = Tiling(64, 48, 44.0), Tiling(64, 56, 24.0)


class Tiles(NamedTuple):
    pixels: np.ndarray  # (N, height, width) uint8
    ring: np.ndarray  # (N, 6 or 8) complex
    brightness: np.ndarray  # (N,): the mean of the brightest other part of the face
    hidden: np.ndarray
    shut: np.ndarray  # the rest are NaN for a mouth
    iris: np.ndarray  # (N,) complex
    look: np.ndarray  # (N,) complex: outwards and down, in degrees
    shapes: np.ndarray  # (N, K): `EYE_SHAPES` or `MOUTH_SHAPES`

    def take(self, chosen: np.ndarray) -> "Tiles":
        return Tiles(*(field[chosen] for field in self))


def joined(groups: Iterable[Tiles]) -> Tiles:
    return Tiles(*map(np.concatenate, zip(*groups, strict=True)))


def sharpness(pixels: np.ndarray) -> np.ndarray:
    """How much of each tile's change from row to row is fine detail: under 0.5 blurred, over 0.8 crisp."""
    steps = np.diff(pixels[:, 12:-12, 16:-16:2].astype(np.int16), axis=1)
    return abs(np.diff(steps, axis=1)).mean((1, 2)) / (abs(steps).mean((1, 2)) + 1)


def gaping_mouths(faces: Faces, count: int) -> tuple[Tiles, np.ndarray]:
    """The mouths of some of `faces` with their jaws drawn down, and which of them are held out."""
    scheme, random = load_scheme("ibug68"), np.random.default_rng(0)
    rings = as_complex(faces.points)[:, MOUTH_RING]
    odds = gape.suitability(gap(rings) / width(rings), np.nan_to_num(faces.pose[:, 0])) * (
        faces.hidden[:, 2] == 0
    )
    if not odds.any():
        raise InputError("`gaping` needs frontal faces whose mouths show")
    chosen, mouths = random.choice(len(odds), count, p=odds / odds.sum()), []
    for rows in np.array_split(chosen, -(-count // 256)):
        made = (gape.gaping(read_grey(faces.paths[i]), faces.points[i], scheme, random) for i in rows)
        greys, points = zip(*made, strict=True)
        kept = {name: getattr(faces, name)[rows] for name in ("shut", "hidden", "iris", "look")}
        mouths.append(cut_tiles(faces._replace(points=np.array(points), blendshapes={}, **kept), greys)[1])
    return joined(mouths), faces.held_out[chosen]


def cut_tiles(faces: Faces, greys: Iterable[np.ndarray] = ()) -> tuple[Tiles, Tiles]:
    """The eyes, with face `i` in rows `2 i` and `2 i + 1`, and the mouths. `greys` replace the files."""
    points, count = as_complex(faces.points), len(faces.points)
    eyes, mouths = points[:, np.array(EYE_RINGS)], points[:, MOUTH_RING]
    centres = np.column_stack([eyes[:, :, [0, 3]].mean(2), mouths[:, [0, 4]].mean(1)])
    axes = np.array([face_axis.py_func(*row) for row in centres.tolist()], np.complex64)
    centres[:, 2] = mouths.mean(1)
    eye_pixels = np.empty((count, 2, EYE_TILE.height, EYE_TILE.width), np.uint8)
    mouth_pixels = np.empty((count, MOUTH_TILE.height, MOUTH_TILE.width), np.uint8)
    for i, grey in enumerate(greys or map(read_grey, faces.paths)):
        eye_pixels[i, 0] = _cut(grey, centres[i, 0], axes[i], EYE_TILE)
        eye_pixels[i, 1] = _cut(grey, centres[i, 1], axes[i], EYE_TILE)[:, ::-1]
        mouth_pixels[i] = _cut(grey, centres[i, 2], axes[i], MOUTH_TILE)

    def in_eye_tiles(places: np.ndarray) -> np.ndarray:
        places = (places - centres[:, :2, None]) / axes[:, None, None]
        places[:, 1] = -places[:, 1].conj()
        return places.reshape(2 * count, -1)

    means = np.column_stack(
        [eye_pixels[:, :, 12:-12, 12:-12].mean((2, 3)), mouth_pixels[:, 16:-16, 16:-16].mean((1, 2))]
    )
    unknown = np.full(count, np.nan, np.float32)
    shapes = dict(faces.blendshapes)
    for name in EYE_SHAPES + MOUTH_SHAPES:
        for side in SIDES:
            shapes.setdefault(name + side, shapes.get(name, unknown))
    by_side = np.array(
        [[shapes[name + side] for name in EYE_SHAPES + MOUTH_SHAPES] for side in SIDES], np.float32
    )
    eye_tiles = Tiles(
        eye_pixels.reshape(-1, *eye_pixels.shape[2:]),
        in_eye_tiles(eyes),
        np.maximum(means[:, 1::-1], means[:, 2:]).ravel().astype(np.float32),
        faces.hidden[:, :2].ravel().astype(np.float32),
        faces.shut.ravel().astype(np.float32),
        in_eye_tiles(as_complex(faces.iris)[:, :, None])[:, 0],
        as_complex(faces.look * [(-1, -1), (1, -1)]).ravel(),
        by_side[:, : len(EYE_SHAPES)].transpose(2, 0, 1).reshape(2 * count, -1),
    )
    mouth_tiles = Tiles(
        mouth_pixels,
        (mouths - centres[:, 2:]) / axes[:, None],
        means[:, :2].max(1).astype(np.float32),
        faces.hidden[:, 2].astype(np.float32),
        unknown,
        unknown.astype(np.complex64),
        unknown.astype(np.complex64),
        by_side[:, len(EYE_SHAPES) :].mean(0).T,
    )
    return eye_tiles, mouth_tiles


def _cut(grey: np.ndarray, centre: complex, axis: complex, tiling: Tiling) -> np.ndarray:
    """Sampled at a multiple of the size and then shrunk, so that a large face does not alias."""
    factor = max(1, round(abs(axis) / tiling.density))
    size = tiling.width * factor, tiling.height * factor
    step = axis / (tiling.density * factor)
    origin = centre - step * complex(size[0] - 1, size[1] - 1) / 2
    matrix = np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    large = cv2.warpAffine(grey, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(large, tiling[:2], interpolation=cv2.INTER_AREA)
