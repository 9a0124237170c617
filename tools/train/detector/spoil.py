"""What makes a sample hard: things in front of the face, bad light, blur and noise.

Backgrounds are spoiled exactly as faces are, so that none of this is a sign of a face.
"""

import math
from random import Random

import cv2
import numpy as np

from edgealign_tools.train.detector.views import Spot

_SHIFT = 4  # fractional bits of what OpenCV draws
_GREYS = np.arange(256, dtype=np.float32) / 255
_ROUND = [(math.cos(k * math.tau / 12), math.sin(k * math.tau / 12)) for k in range(12)]

Outline = list[tuple[float, float]]  # in face heights, from the face's centre


def _oval(x: float, y: float, across: float, down: float) -> Outline:
    return [(x + across * cos, y + down * sin) for cos, sin in _ROUND]


def _stencil(side: int, spot: Spot, outlines: list[Outline]) -> np.ndarray:
    """How much of each pixel lies within any of the outlines, from 0 to 1."""
    cos, sin = spot.height * math.cos(spot.roll_rad), spot.height * math.sin(spot.roll_rad)
    stencil, middle = np.zeros((side, side), np.uint8), (side - 1) / 2
    for outline in outlines:
        points = np.array(outline) @ ((cos, sin), (-sin, cos)) + (middle + spot.dx, middle + spot.dy)
        cv2.fillConvexPoly(stencil, (points * 2**_SHIFT).astype(np.int32), (255,), cv2.LINE_AA, _SHIFT)
    return stencil * np.float32(1 / 255)


def _cover(pixels: np.ndarray, spot: Spot, texture: np.ndarray, random: Random) -> np.ndarray:
    """With a face mask, dark glasses, someone who stands in front, or anything else."""
    uniform, kind = random.uniform, random.random()
    grey, grain = uniform(0, 255), uniform(0.05, 0.7)
    if kind < 0.22:
        top, half, x = uniform(-0.04, 0.12), uniform(0.33, 0.42), uniform(-0.12, 0.12)
        rim = [(half, top + 0.06), (0.8 * half, 0.38), (x, 0.53), (-0.8 * half, 0.38), (-half, top + 0.06)]
        outlines, grey, grain = [[(x, top), *rim]], random.choice((grey, uniform(170, 250))), 0.3 * grain
    elif kind < 0.32:
        x, y, down = uniform(-0.05, 0.05), uniform(-0.12, -0.05), uniform(0.06, 0.11)
        outlines = [_oval(x + side, y, 0.15, down) for side in (-0.17, 0.17)]
        grey, grain = uniform(0, 50), 0.2 * grain
    elif kind < 0.68:
        # Seldom from above, and up to the middle of the face. The texture's own face goes to its corners.
        angle, radius = random.gauss(math.pi / 2, 1.4), uniform(0.45, 1.4)
        away = radius + uniform(-0.03, 0.28)
        outlines = [_oval(away * math.cos(angle), away * math.sin(angle), radius, radius)]
        texture, grain = np.roll(texture, len(texture) // 2, (0, 1)), uniform(0.2, 1)
    else:
        angle, away = uniform(0, math.tau), uniform(0.25, 0.65)
        outlines = [
            _oval(away * math.cos(angle), away * math.sin(angle), uniform(0.1, 0.45), uniform(0.1, 0.45))
        ]
    cover = (texture - np.float32(cv2.mean(texture)[0])) * grain + grey
    return pixels + (cover.clip(0, 255) - pixels) * _stencil(len(pixels), spot, outlines)


def _against_light(pixels: np.ndarray, spot: Spot, random: Random) -> np.ndarray:
    """A dark head and shoulders, before a window that may be burnt out."""
    uniform = random.uniform
    head = _oval(uniform(-0.08, 0.08), uniform(-0.15, 0), uniform(0.42, 0.85), uniform(0.58, 0.95))
    top, half = uniform(0.3, 0.7), uniform(0.5, 1.3)
    body = [(0, top), (half, top + uniform(0, 0.4)), (half + 0.3, 4), (-half - 0.3, 4), (-half, top + 0.2)]
    window = pixels * random.choice((0, uniform(0, 0.6))) + uniform(170, 255)
    person = pixels * math.exp(uniform(-3.1, -1)) + random.choice((0, uniform(0, 20)))
    return window + (person - window) * _stencil(len(pixels), spot, [head, body])


def _out_of_focus(pixels: np.ndarray, spot: Spot, random: Random) -> np.ndarray:
    sigma = random.uniform(0.3, 2.5) * spot.height / 30
    return cv2.GaussianBlur(pixels, (11, 11), sigma, None, sigma * random.uniform(0.6, 1.2))


def spoil(grey: np.ndarray, spot: Spot, texture: np.ndarray, noise: np.ndarray, random: Random) -> np.ndarray:
    """`texture` is another sample, and `noise` is standard normal. Both have this one's shape."""
    chance, uniform, side = random.random, random.uniform, len(grey)
    pixels: np.ndarray = cv2.LUT(grey, _GREYS ** math.exp(random.gauss(0, 0.25)) * (255 * uniform(0.6, 1.2)))
    if chance() < 0.1:
        pixels = _out_of_focus(pixels, spot, random)  # behind whatever covers it
    if chance() < 0.23:
        pixels = _cover(pixels, spot, texture, random)
    if chance() < 0.25:
        light = np.exp(noise[:4, :4] * uniform(0.1, 0.6) - 0.2)
        pixels *= cv2.resize(light, (side, side))
    lighting = chance()
    if lighting < 0.08:
        pixels = _against_light(pixels, spot, random)
    elif lighting < 0.14:
        pixels = pixels * uniform(0.06, 0.4)
    elif lighting < 0.22:
        contrast = uniform(0.15, 0.8)
        pixels = pixels * contrast + uniform(0, 200) * (1 - contrast)
    if chance() < 0.1:
        # The picture's edge, past which its last row or column repeats.
        turned = np.rot90(pixels, random.randrange(4))
        edge = round(side / 2 - max(abs(spot.dx), abs(spot.dy)) - uniform(0.05, 0.5) * spot.height)
        turned[: max(edge, 0)] = turned[max(edge, 0)]
    focus = chance()
    if focus < 0.12:
        pixels = _out_of_focus(pixels, spot, random)
    elif focus < 0.5:
        amount = uniform(0, 0.6)
        pixels = cv2.addWeighted(pixels, 1 + amount, cv2.blur(pixels, (3, 3)), -amount, 0)
    spread = uniform(0, 1.2) if chance() < 0.8 else uniform(0, 0.06) * (cv2.mean(pixels)[0] + 20)
    spread = min(spread, 1.5) if lighting < 0.08 else spread
    return cv2.addWeighted(pixels, 1, noise, spread, 0, dtype=cv2.CV_8U)
