"""Yawns and shouts, which photographs seldom show: a real face, with its jaw drawn down.

The lips part along a slit, and the skin round it moves as it would round a crack that opens. Places are
complex, from the middle of the mouth and in half its width.
"""

import cv2
import numpy as np

from edgealign.models.scheme import Scheme

MOST_GAP = 0.88  # between the lips, in distances between the eyes
LEAST_DROP = 0.15
LIFT = 0.06  # the upper lip's move up, as a share of the jaw's move down
NARROWING = (-0.15, 0.32)
MOST_YAW_DEG = 32


def can_gape(scheme: Scheme) -> bool:
    return bool(
        scheme.left_eye and scheme.right_eye and len(scheme.mouth) >= 4 and len(scheme.mouth) % 2 == 0
    )


def suitability(openness: np.ndarray, yaws_deg: np.ndarray) -> np.ndarray:
    """Of faces, from their mouths' openness. One whose teeth show gives the more lifelike mouth."""
    return (abs(yaws_deg) < MOST_YAW_DEG) * np.where(openness > 0.1, 1.0, 0.25)


def gaping(
    grey: np.ndarray, points: np.ndarray, scheme: Scheme, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A picture of the same size, with the face upright, and its points."""
    shape, ring = points @ np.array([1, 1j]), np.array(scheme.mouth)
    half, axis = len(ring) // 2, shape[list(scheme.left_eye)].mean() - shape[list(scheme.right_eye)].mean()
    gap = abs(shape[ring[1:half]] - shape[ring[:half:-1]]).max()
    drop = abs(axis) * random.uniform(LEAST_DROP, max(MOST_GAP - gap / abs(axis), LEAST_DROP))
    matrix = cv2.getRotationMatrix2D(points.mean(axis=0).tolist(), np.angle(axis, deg=True), 1)
    matrix[1, 2] -= drop / 2
    grey = cv2.warpAffine(grey, matrix, grey.shape[::-1], None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
    shape = (points @ matrix[:, :2].T + matrix[:, 2]) @ np.array([1, 1j])
    grey, shape = _parted(grey, shape, ring, drop, random)
    grey, shape = _narrowed(grey, shape, ring, random.uniform(*NARROWING) * min(2 * drop / abs(axis), 1))
    return grey, np.column_stack([shape.real, shape.imag]).astype(np.float32)


def _fall(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The share of the jaw's move at each place. It jumps by about 1 across the slit, where `y` is 0."""

    def opening(z: np.ndarray) -> np.ndarray:
        return (np.sqrt(z - 1) * np.sqrt(z + 1) - z).imag / 2

    in_the_middle = 0.5 + np.sign(y) / 2 - opening(1j * y)
    return (in_the_middle + (1 + 2 * LIFT) * opening(x + 1j * y)) * (y / 1.2 + 1.6).clip(0, 1)


def _parted(
    grey: np.ndarray, shape: np.ndarray, ring: np.ndarray, drop: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    half, (rows, columns) = len(ring) // 2, map(np.arange, grey.shape)
    one, other = shape[ring[: half + 1]], shape[np.r_[ring[0], ring[: half - 1 : -1]]]
    upper, lower = (one, other) if (one - other).imag.sum() <= 0 else (other, one)
    centre, reach = (one[0].real + one[-1].real) / 2, max(abs(one[0].real - one[-1].real) / 2, 1)

    # The slit runs where the mouth is darkest, which is under the upper teeth.
    slits = [np.sort(upper + share * (lower - upper)) for share in (0.4, 0.55, 0.7, 0.85)]
    heights = np.array([np.interp(columns, slit.real, slit.imag) for slit in slits])
    x = (columns - centre) / reach
    along = grey[heights.round().astype(int).clip(0, len(grey) - 1), columns]
    slit = heights[along[:, abs(x) < 0.7].sum(axis=1).argmin()]

    y = (rows[:, None] - slit + 1e-3) / reach
    moved = np.maximum.accumulate(rows[:, None] + drop * _fall(x, y), axis=0)
    sources = np.array([np.interp(rows, column, rows) for column in moved.T], np.float32).T
    across = np.broadcast_to(columns, grey.shape).astype(np.float32)
    pixels = cv2.remap(grey, across, np.ascontiguousarray(sources), cv2.INTER_LINEAR).astype(np.float32)

    top, bottom = (slit + drop * _fall(x, np.full_like(x, side)) for side in (-1e-6, 1e-6))
    inside = (np.minimum(rows[:, None] - top, bottom - rows[:, None]) / (0.08 * reach)).clip(0, 1)
    skin = np.average(grey, weights=np.exp(-(x * x + y * y) / 2) + 1e-12)
    depth = (rows[:, None] - top) / (bottom - top).max()
    pixels += inside * (skin * _inside_of_mouth(x, depth, drop / reach, random) - pixels)

    # The lips' inner points may have crossed, so each goes with its own lip.
    below = (shape.imag - np.interp(shape.real, columns, slit)) / reach
    side = np.zeros(len(shape))
    side[ring[1:half]], side[ring[half + 1 :]] = (-1, 1) if upper is one else (1, -1)
    below = np.where(side, side * np.maximum(side * below, 1e-6), below)
    fall = _fall((shape.real - centre) / reach, below + 1e-9)
    return pixels.clip(0, 255).astype(np.uint8), shape + 1j * drop * fall


def _inside_of_mouth(
    x: np.ndarray, depth: np.ndarray, height: float, random: np.random.Generator
) -> np.ndarray:
    """Its brightness against the skin's: a throat, mostly a tongue, and at times a row of teeth."""
    uniform = random.uniform
    throat, tongue = uniform(0.03, 0.45), uniform(0.25, 1.05) * (random.random() < 0.85)
    from_tongue = np.hypot((x - uniform(-0.15, 0.15)) / uniform(0.6, 1.3), (1 - depth) / uniform(0.3, 1))
    shade = throat + max(tongue - throat, 0) * ((1 - from_tongue) / uniform(0.1, 0.6)).clip(0, 1)
    grain = cv2.GaussianBlur(random.standard_normal(shade.shape, np.float32), (0, 0), uniform(1, 4))
    shade *= np.exp(grain * uniform(0.03, 0.18) / grain.std())
    for edge, chance in ((0, 0.4), (1, 0.3)):
        arch = abs(depth - edge) - (0.5 - 0.5 * np.sqrt((1 - x * x).clip(0))) * uniform(0, 1)
        teeth = ((uniform(0.1, 0.28) - arch * height) / 0.05).clip(0, 1) * (1 - (x / 0.8) ** 4).clip(0)
        shade += teeth * (random.random() < chance) * (uniform(0.6, 1.4) - shade)
    return shade


def _narrowed(
    grey: np.ndarray, shape: np.ndarray, ring: np.ndarray, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """A dropped jaw draws the mouth's corners in."""
    centre, reach = shape[ring].mean(), 1.1 * max(np.ptp(shape[ring].real), 1)

    def outwards(places: np.ndarray) -> np.ndarray:
        return share * (places - centre).real * np.exp(-(abs((places - centre) / reach) ** 2))

    y, x = np.mgrid[: grey.shape[0], : grey.shape[1]].astype(np.float32)
    moved = shape
    for _ in range(6):
        moved = shape - outwards(moved)
    across = (x + outwards(x + 1j * y)).astype(np.float32)
    return cv2.remap(grey, across, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT), moved
