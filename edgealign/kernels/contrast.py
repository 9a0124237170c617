"""Local contrast normalisation, which lets the detector see a dark face beside a bright window.

Grey levels are put on a logarithmic scale. Each then loses the mean of the 8 x 8 pixels around it, and is
divided by the mean size of those differences. Past a picture's edge, the edge repeats.

That loses the broad shading, which is all that a blurred face has. So a crop that is centred on a face can be
given some back: its logarithms, less the mean of its middle, over their mean distance from it there.
"""

from typing import Any

import numpy as np
from numpy import float32, int16, int32, uint8, uint16, uint64

from edgealign.kernels.compile import entry_point, inner
from edgealign.kernels.vector import convert, load, maximum, minimum, reinterpret, splat, store

_LANES = 16
_BEFORE, _AFTER = 4, 3  # the window's reach
_STEPS_PER_OCTAVE = 128  # the sum of 64 logarithms still fits in 16 bits
_BLACK = 3  # grey levels added before the logarithm, below which a sensor gives only noise
_FLOOR = 9  # steps added to the divisor, so that a plain wall stays plain
_GAIN, _ZERO, _TOP = 20, 64, 127  # a network's input levels
_EVEN_SHARE, _SHADING_GAIN, _MOST_SHADING = 0.6, 7.7, 29.0  # with shading; the last two are in levels
_MIDDLE = 0.3  # of a crop's sides, left out at each edge
_LOGARITHMS = np.rint(_STEPS_PER_OCTAVE * np.log2(1 + np.arange(256) / _BLACK)).astype(np.uint16)


def even_contrast(greys: np.ndarray, shaded: bool = False) -> np.ndarray:
    """A convolution network's input levels for `(pictures, H, W)` uint8."""
    _, height, width = greys.shape
    levels = np.empty(greys.size + _LANES, np.uint8)
    scratch = np.empty((3 * height + 4) * (width + _LANES), np.uint16)
    even_levels(np.ascontiguousarray(greys), _LOGARITHMS, shaded, scratch, levels)
    return levels[:-_LANES].reshape(greys.shape)


@inner
def _add_rows(scratch: np.ndarray, plane: int, y: int, height: int, width: int, line: int) -> None:
    """Bring the sums of each column of the window down to row `y`. They are at `line`, ends repeated."""
    pitch = width + _LANES
    for row in range(y + _AFTER if y else -_BEFORE, y + _AFTER + 1):
        new = plane + min(max(row, 0), height - 1) * pitch
        old = plane + max(row - _BEFORE - _AFTER - 1, 0) * pitch
        kept, dropped = uint16(0xFFFF if row > -_BEFORE else 0), uint16(0xFFFF if y else 0)
        for x in range(0, width, _LANES):
            sums = (load(scratch, line + x, _LANES) & kept) - (load(scratch, old + x, _LANES) & dropped)
            store(scratch, line + x, sums + load(scratch, new + x, _LANES))
    store(scratch, line - _BEFORE, splat(scratch[uint64(line)], _BEFORE))
    store(scratch, line + width, splat(scratch[uint64(line + width - 1)], _BEFORE))


@inner(forceinline=True)
def _window_sums(scratch: np.ndarray, at: int) -> Any:
    sums = load(scratch, at + _AFTER, _LANES)
    for shift in range(-_BEFORE, _AFTER):
        sums += load(scratch, at + shift, _LANES)
    return sums


@inner
def _mean_distance(scratch: np.ndarray, height: int, width: int, centre: int) -> int:
    """Of the logarithms in a picture's middle, from `centre`."""
    top, left, total = int(_MIDDLE * height), int(_MIDDLE * width), 0
    for y in range(top, height - top):
        for x in range(left, width - left):
            total += abs(int32(scratch[uint64(y * (width + _LANES) + x)]) - centre)
    return total // ((height - 2 * top) * (width - 2 * left))


@entry_point("void(Array(uint8, 3, 'C', readonly=True), uint16[::1], boolean, uint16[::1], uint8[::1])")
def even_levels(
    greys: np.ndarray, logarithms: np.ndarray, shaded: bool, scratch: np.ndarray, levels: np.ndarray
) -> None:
    count, height, width = greys.shape
    pitch = width + _LANES
    differences, sizes, line = height * pitch, 2 * height * pitch, (3 * height + 1) * pitch
    gain, middle, slope = float32(64 * _GAIN * (_EVEN_SHARE if shaded else 1)), 0, 0.0
    for picture in range(count):
        for y in range(height):
            for x in range(width):
                scratch[uint64(y * pitch + x)] = logarithms[greys[picture, y, uint64(x)]]
        if shaded:
            middle = _mean_distance(scratch, height, width, 0)
            slope = _SHADING_GAIN / (_mean_distance(scratch, height, width, middle) + _FLOOR)
        for y in range(height):
            _add_rows(scratch, 0, y, height, width, line)
            for x in range(0, width, _LANES):
                at = y * pitch + x
                above = load(scratch, at, _LANES) - ((_window_sums(scratch, line + x) + 32) >> 6)
                store(scratch, differences + at, above)
                store(scratch, sizes + at, minimum(above, (above ^ 0xFFFF) + 1))
        for y in range(height):
            _add_rows(scratch, sizes, y, height, width, line)
            for x in range(0, width, _LANES):
                signed = reinterpret(load(scratch, differences + y * pitch + x, _LANES), int16)
                divisor = convert(_window_sums(scratch, line + x) + 64 * _FLOOR, float32)
                level = convert(signed, float32) / divisor * gain + (_ZERO + 0.5)
                if shaded:
                    shading = (convert(load(scratch, y * pitch + x, _LANES), float32) - middle) * slope
                    level += minimum(maximum(shading, -_MOST_SHADING), _MOST_SHADING)
                level = minimum(maximum(convert(convert(level, int32), int16), 0), _TOP)
                store(levels, (picture * height + y) * width + x, convert(level, uint8))
