"""Batches of patches as an aligner's imperfect points would cut them, with the networks' right answers."""

from typing import NamedTuple

import cv2
import numpy as np

from edgealign.kernels import parts as kernel
from edgealign_tools.train.parts.faces import HIDDEN_OVER, SEEN_UNDER, decided, gap, width
from edgealign_tools.train.parts.tiles import EYE_TILE, MOUTH_TILE, Tiles, Tiling

LOOK_DEG = 20.0  # for an output of 1
MAX_BATCH = 512  # OpenCV maps pictures of up to 32,767 rows


class Part(NamedTuple):
    tiling: Tiling
    rows: int
    density: float
    length: float  # units, for an output of 1
    miss: float  # how far an aligner's points usually are from the centre, in units


EYE = Part(EYE_TILE, kernel.EYE_ROWS, kernel.EYE_DENSITY, kernel.EYE_LENGTH, 0.022)
MOUTH = Part(MOUTH_TILE, kernel.MOUTH_ROWS, kernel.MOUTH_DENSITY, kernel.MOUTH_LENGTH, 0.04)


class Batch(NamedTuple):
    patches: np.ndarray  # (N, rows, columns) grey levels, 0..255
    brightness: np.ndarray  # (N,): the mean of the face's brightest other patch
    targets: np.ndarray  # (N, outputs), NaN where no answer is wrong


def draw_batch(
    part: Part, tiles: Tiles, covers: np.ndarray, covered: float, random: np.random.Generator
) -> Batch:
    """One patch from each of `tiles`. The share `covered` gets one of `covers`."""
    count, ring, shut = len(tiles.ring), tiles.ring.copy(), tiles.shut.copy()
    centre, across, down = _placings(part, ring, random)
    x, y = (np.arange(n, dtype=np.float32) - (n - 1) / 2 for n in (kernel.COLUMNS, part.rows))
    x, y = x / part.density, y[:, None] / part.density
    u, v = (
        _column(of(centre)) + _column(of(across)) * x + _column(of(down)) * y for of in (np.real, np.imag)
    )

    shown, half, chosen = v.copy(), ring.shape[1] // 2, np.zeros(0, int)
    if part is EYE:
        chosen = np.flatnonzero(
            (shut < 0.5) & (tiles.hidden < 0.5) & (gap(ring) > 0.09) & (random.random(count) < 0.08)
        )
        shown[chosen] = _with_lid_down(ring[chosen], u[chosen], v[chosen], random)
        ring[chosen, 1:half], shut[chosen] = ring[chosen, :half:-1], 1
    patches = _sampled(tiles.pixels, part.tiling, u, shown)

    hidden, brightness = tiles.hidden.copy(), tiles.brightness.copy()
    under = np.flatnonzero(random.random(count) < covered)
    if len(under):
        drawn = covers[random.integers(len(covers), size=len(under))]
        cover = _sampled(drawn, part.tiling, u[under], v[under])
        patches[under] += (
            cover[..., 0] * _column(brightness[under] / 100) - cover[..., 1] / 255 * patches[under]
        )
        share = (
            _sampled(drawn, part.tiling, ring[under, None].real, ring[under, None].imag)[..., 1].mean((1, 2))
            / 255
        )
        hidden[under] = np.where(hidden[under] == 0, decided(share, SEEN_UNDER, HIDDEN_OVER), hidden[under])

    def in_patch(places: np.ndarray) -> np.ndarray:
        area, places = (across.conj() * down).imag[:, None], places - centre[:, None]
        return (
            ((places.conj() * down[:, None]).imag + 1j * (across[:, None].conj() * places).imag)
            / area
            / part.length
        )

    ring = in_patch(ring)
    columns = [hidden, np.delete(ring, [0, half], axis=1).imag.mean(1), gap(ring).clip(0)]
    if part is EYE:
        iris, look = (
            np.where(shut < 0.5, value, complex(np.nan, np.nan))
            for value in (in_patch(tiles.iris[:, None])[:, 0], tiles.look / LOOK_DEG)
        )
        columns += [shut, iris.real, iris.imag, look.real, look.imag]
    shapes = 4 * tiles.shapes
    shapes[chosen] = np.nan
    targets = np.column_stack([*columns, shapes]).astype(np.float32)
    targets[~(hidden < 0.5), kernel.HIDDEN + 1 :] = np.nan
    return Batch(*_photographed(patches, brightness, random), targets)


def _column(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)[:, None, None]


def _placings(part: Part, ring: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Each patch's centre in its tile, and the steps of one unit along its rows and down its columns."""
    count = len(ring)
    noise = random.standard_t(5, (6, count)).clip(-6, 6)
    centre = part.miss * (1.2 * noise[0] + 1j * noise[1])
    turn = np.exp(0.06 * noise[2] + 0.06j * noise[3])
    across = (
        turn
        * np.exp(0.04 * noise[4])
        / np.where(random.random(count) < 0.1, random.uniform(0.6, 1, count), 1)
    )
    down = 1j * turn * np.exp(0.04j * noise[5])
    if part is MOUTH:  # an aligner that misses a wide mouth puts it too high, and mouths are symmetric
        centre -= 1j * gap(ring) * random.uniform(0, 0.7, count) ** 2
        across *= random.choice([-1, 1], count)
    return centre, across, down


def _profile(ring: np.ndarray, u: np.ndarray) -> np.ndarray:
    """1 in the middle of a ring, falling to 0 at its corners."""
    return (1 - (u / _column(width(ring) / 2)) ** 2).clip(0)


def _with_lid_down(ring: np.ndarray, u: np.ndarray, v: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Where to read, so that the skin under the brow is drawn down until the lashes meet the lower lid."""
    profile = _profile(ring, u) / 0.89
    slope = (ring[:, 3] - ring[:, 0]).imag / width(ring)
    above = _column(slope) * u + _column(ring[:, 4:].imag.mean(1)) * profile - v
    height = _column(gap(ring)) * profile
    lashes, skin = (_column(random.uniform(*span, len(ring))) for span in ((0.02, 0.05), (0.08, 0.16)))
    return v - height * (above / 0.02).clip(0, 1) * (1 - (above - lashes) / (height + skin)).clip(0, 1)


def _sampled(pixels: np.ndarray, tiling: Tiling, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """`pixels[i]` at the places `u[i], v[i]`, by one call on the tiles stacked into a tall picture."""
    x = (u * tiling.density + (tiling.width - 1) / 2).astype(np.float32, copy=False)
    y = (
        (v * tiling.density + (tiling.height - 1) / 2)
        .clip(0, tiling.height - 1)
        .astype(np.float32, copy=False)
    )
    y += _column(np.arange(len(pixels)) * tiling.height)
    map_x, map_y = (places.reshape(-1, places.shape[2]) for places in (x, y))
    tall = cv2.remap(
        pixels.reshape(-1, *pixels.shape[2:]), map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    return tall.reshape(*x.shape, *pixels.shape[3:]).astype(np.float32)


def _photographed(
    patches: np.ndarray, brightness: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Other focus, light, tone curves and noise."""
    count, rows, columns = patches.shape

    def sometimes(share: float, low: float, high: float) -> np.ndarray:
        return _column(np.where(random.random(count) < share, random.uniform(low, high, count), 0))

    padded = np.pad(patches, [(0, 0), (2, 2), (0, 0)], "edge")
    blurred = cv2.GaussianBlur(padded.reshape(-1, columns), (5, 5), 1.1).reshape(padded.shape)[:, 2:-2]
    patches = patches + sometimes(0.5, -1, 1) * (patches - blurred)
    x, y = np.linspace(-1, 1, columns, dtype=np.float32), np.linspace(-1, 1, rows, dtype=np.float32)[:, None]
    patches *= 1 + sometimes(0.4, -0.3, 0.3) * x + sometimes(0.3, -0.2, 0.2) * y
    gamma, gain, haze = (
        np.exp(sometimes(0.6, -0.5, 0.5)),
        np.exp(sometimes(0.4, -1.2, 0.4)),
        sometimes(0.15, 0, 70),
    )
    patches, brightness = (
        (gain * 255 * np.exp(gamma * np.log(levels.clip(1) / 255))).clip(0, 255 - haze) + haze
        for levels in (patches, _column(brightness))
    )
    noise = random.integers(-128, 128, patches.shape, np.int8)
    patches += sometimes(0.4, 0, 0.26) ** 2 * noise
    return patches, (brightness * np.exp(sometimes(0.3, -0.4, 0.5))).ravel()
