"""From a face's region in any 8-bit picture to a small, turned, grey crop.

A view `(x, y, a, b)` places a crop of `size` pixels: its pixel `(u, v)`, counted from the crop's centre,
lies at `(x + a u - b v, y + b u + a v)` in the picture. The region is first shrunk by a power of two
with a box filter, so that large faces do not alias, and then sampled bilinearly. Past the picture's
edge, the edge repeats. A crop runs from 0 to 510: one bit finer than the picture.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy import float32, int16, uint16, uint32, uint64

from edgealign.kernels.compile import inner
from edgealign.kernels.sizes import MAX_SIDE
from edgealign.kernels.vector import (
    aligned,
    convert,
    interleave,
    lane_numbers,
    load,
    maximum,
    minimum,
    prefetch,
    reinterpret,
    store,
    take,
)

View = tuple[float, float, float, float]

WHITE = 510
CONTRAST_FLOOR = 4.0  # added to a crop's standard deviation
MAX_STEP = 1.6  # the most that bilinear sampling is left to shrink
MAX_SHIFT = 14
PICTURE = types.Array(types.uint8, 3, "A", readonly=True)


class Canvas(NamedTuple):
    """One thread's memory for making crops."""

    line: np.ndarray
    pairs: np.ndarray  # the shrunk region: each entry holds a pixel and, in its high byte, the one below
    pair_bytes: np.ndarray  # the same memory
    indices: np.ndarray
    crop: np.ndarray  # flat, with some entries to spare


def make_canvas(size: int) -> Canvas:
    pairs = aligned((math.ceil(size * MAX_STEP * math.sqrt(2)) + 40) ** 2, np.uint16)
    return Canvas(
        line=aligned(4 * MAX_SIDE + 2**MAX_SHIFT + 256, np.uint16),
        pairs=pairs,
        pair_bytes=pairs.view(np.uint8),
        indices=aligned(size, np.uint32),
        crop=aligned(size * size + 16, np.int16),
    )


@inner(apart=True)
def view_of_shape(points: np.ndarray, mean_shape: np.ndarray, size: int, span: float) -> View:
    """The view in which a shape is upright and its longer side covers `span` of the crop.

    Both shapes are flat, `x0, y0, x1, ...`, and the mean shape's points sum to zero.
    """
    along, across = 1e-9, 0.0
    for point in range(len(mean_shape) // 2):
        i, j = uint32(2 * point), uint32(2 * point + 1)
        x, y = points[i] - points[0], points[j] - points[1]
        along += mean_shape[i] * x + mean_shape[j] * y
        across += mean_shape[i] * y - mean_shape[j] * x
    length = math.sqrt(along * along + across * across)
    cos, sin = along / length, across / length
    left, top, right, bottom = math.inf, math.inf, -math.inf, -math.inf
    for point in range(len(mean_shape) // 2):
        x, y = points[uint32(2 * point)], points[uint32(2 * point + 1)]
        u, v = cos * x + sin * y, cos * y - sin * x
        left, right = u if u < left else left, u if u > right else right
        top, bottom = v if v < top else top, v if v > bottom else bottom
    u, v = (left + right) / 2, (top + bottom) / 2
    step = (max(right - left, bottom - top) + 1e-6) / (size * span)
    return cos * u - sin * v, sin * u + cos * v, cos * step, sin * step


@inner
def clamp(value: float, low: float, high: float) -> float:
    """NaN becomes `low`."""
    value = value if value > low else low
    return value if value < high else high


@inner
def is_inside(image: np.ndarray, x: float, y: float) -> bool:
    return 0 <= x + 0.5 <= image.shape[1] and 0 <= y + 0.5 <= image.shape[0]


@inner(apart=True)
def crop_view(
    image: np.ndarray, rgb: bool, view: View, size: int, rows: int, rough: bool, canvas: Canvas
) -> None:
    """Fill `canvas.crop` with `rows` rows, at most `size`, of `size` pixels, a multiple of 16.

    A `rough` crop reads half as many of the picture's rows.
    """
    line, pairs, (x, y, a, b) = canvas.line, canvas.pairs, view
    step, shift = math.sqrt(a * a + b * b), 0
    while step > MAX_STEP * (1 << shift) and shift < MAX_SHIFT:
        shift += 1
    shrink = 1.0 / (1 << shift)
    # Blocks lie on the picture's own grid, so a view that moves a little sees the same shrunk pixels.
    x, y, a, b = (x + 0.5) * shrink - 0.5, (y + 0.5) * shrink - 0.5, a * shrink, b * shrink
    a, b = clamp(a, -MAX_STEP, MAX_STEP), clamp(b, -MAX_STEP, MAX_STEP)
    half, half_down = (size - 1) / 2, (rows - 1) / 2
    furthest = MAX_STEP * math.sqrt(2) * half
    reach = min(abs(a) * half + abs(b) * half_down, furthest)
    reach_down = min(abs(b) * half + abs(a) * half_down, furthest)
    last_x, last_y = float((image.shape[1] - 1) >> shift), float((image.shape[0] - 1) >> shift)
    left, top = int(clamp(x - reach, 0.0, last_x)), int(clamp(y - reach_down, 0.0, last_y))
    width = int(clamp(x + reach + 1, 0.0, last_x)) - left + 1
    height = int(clamp(y + reach_down + 1, 0.0, last_y)) - top + 1
    pitch = (width + 16) // 16 * 16
    rows_shift = max(min(shift, 3) - rough, 0)
    channels, spare = image.shape[2], image.shape[1] - ((left + pitch) << shift)
    packed = image.strides[1] == channels and (channels == 1 or image.strides[2] == 1)
    in_one_pass = packed and channels <= 3 and rows_shift <= 1 and spare >= 0
    for row in range(height):
        if in_one_pass:
            y0, gap = (top + row) << shift, (1 << shift) - 1 if rows_shift else 0
            one, other = image[y0, left << shift :], image[min(y0 + gap, image.shape[0] - 1), left << shift :]
            ahead = 8 * image.strides[0]
            for i in range(0, pitch, 16):
                _keep_row(_shrunk(one, other, i << shift, shift, rgb, ahead), pairs, row * pitch + i, pitch)
        else:
            _shrink_row(
                image, rgb, left << shift, (top + row) << shift, width, shift, rows_shift, packed, line
            )
            for i in range(0, pitch, 16):
                _keep_row(load(line, i, 16), pairs, row * pitch + i, pitch)
    x = clamp(x - left - (a * half - b * half_down), -4096.0, 4096.0)
    y = clamp(y - top - (b * half + a * half_down), -4096.0, 4096.0)
    _sample(canvas, pitch, width, height, (x, y, a, b), size, rows)


@inner(forceinline=True)
def _keep_row(fine: Any, pairs: np.ndarray, at: int, pitch: int) -> None:
    """Round grey times 256, and store it both in its own row and under the row above."""
    rounded = fine + 128
    store(pairs, at + pitch, rounded >> 8)
    store(pairs, at, load(pairs, at, 16) | (rounded & 0xFF00))


@inner(forceinline=True)
def _shrunk(row: np.ndarray, other: np.ndarray, x: int, shift: int, rgb: bool, ahead: int) -> Any:
    """What `_shrink_row` gives for 16 blocks of up to 4 pixels, of which two rows are read."""
    prefetch(row, ahead + x * row.shape[1])
    prefetch(other, ahead + x * row.shape[1])
    grey = _grey(row, other, x, rgb)
    if shift:
        grey = _halve(interleave(grey, _grey(row, other, x + 16, rgb), 16))
    if shift > 1:
        further = interleave(_grey(row, other, x + 32, rgb), _grey(row, other, x + 48, rgb), 16)
        grey = _halve(interleave(grey, _halve(further), 16))
    return grey


@inner(forceinline=True)
def _grey(row: np.ndarray, other: np.ndarray, x: int, rgb: bool) -> Any:
    if row.shape[1] == 1:
        return _sum(load(row, x, 16), load(other, x, 16)) << 7
    p, q = load(row, 3 * x, 48), load(other, 3 * x, 48)
    one, green = _sum(take(p, 0, 3, 16), take(q, 0, 3, 16)), _sum(take(p, 1, 3, 16), take(q, 1, 3, 16))
    return _mix(one, green, _sum(take(p, 2, 3, 16), take(q, 2, 3, 16)), rgb, 1)


@inner(forceinline=True)
def _sum(first: Any, second: Any) -> Any:
    return convert(first, uint16) + convert(second, uint16)


@inner(forceinline=True)
def _halve(values: Any) -> Any:
    """The means of neighbours, from 32 lanes to 16."""
    halves = values >> 1
    return take(halves, 0, 2, 16) + take(halves, 1, 2, 16)


@inner
def standardise(crop: np.ndarray, size: int, pixels: np.ndarray) -> None:
    """Write the crop, with no mean and unit spread, into the middle of `pixels`."""
    summed = squared = 0
    for i in range(size * size):
        summed, squared = summed + crop[i], squared + crop[i] * crop[i]
    mean, border = summed / size**2, (len(pixels) - size) // 2
    gain = 1 / (math.sqrt(max(squared / size**2 - mean * mean, 0.0)) + CONTRAST_FLOOR)
    for y in range(size):
        row = pixels[y + border, border:]
        for x in range(size):
            row[x] = (crop[uint32(y * size + x)] - float32(mean)) * float32(gain)


@inner
def _shrink_row(
    image: np.ndarray,
    rgb: bool,
    x: int,
    y: int,
    width: int,
    shift: int,
    rows_shift: int,
    packed: bool,
    line: np.ndarray,
) -> None:
    """Average `width` blocks of `1 << shift` pixels a side into `line`, as grey times 256.

    Of a tall block, `1 << rows_shift` rows are read, staggered so that fine stripes cancel.
    """
    channels = image.shape[2]
    count = min(width << shift, image.shape[1] - x)
    length = count * channels
    gap = 1 << (shift - rows_shift)
    ahead = image.strides[0] * max(8, 2 << shift)
    for j in range(0, 1 << rows_shift, 2):
        k, keep = min(j + 1, (1 << rows_shift) - 1), uint16(0xFFFF if j else 0)
        row = image[min(y + j * gap + (j * (j + 1) // 2 & (gap - 1)), image.shape[0] - 1), x:]
        other = image[min(y + k * gap + (k * (k + 1) // 2 & (gap - 1)), image.shape[0] - 1), x:]
        if packed and length >= 32:
            tail = (load(line, length - 32, 32) & keep) + _both(row, other, length - 32)
            for i in range(0, length - 31, 32):
                prefetch(row, ahead + i)
                prefetch(other, ahead + i)
                store(
                    line, i, (load(line, i, 32) & keep) + _both(row, other, i) if j else _both(row, other, i)
                )
            store(line, length - 32, tail)
        else:
            for i in range(count):
                for channel in range(channels):
                    at, pixel = uint32(i * channels + channel), (uint32(i), uint32(channel))
                    line[at] = (line[at] & keep) + row[pixel] + other[pixel]
    _to_grey(line, count, channels, rgb, max(rows_shift, 1))
    for i in range(count, width << shift):
        line[i] = line[count - 1]
    for level in range(shift - 1, -1, -1):
        for i in range(0, width << level, 16):
            store(line, i, _halve(load(line, 2 * i, 32)))


@inner
def _both(row: np.ndarray, other: np.ndarray, at: int) -> Any:
    return _sum(load(row, at, 32), load(other, at, 32))


@inner
def _to_grey(line: np.ndarray, count: int, channels: int, rgb: bool, rows_shift: int) -> None:
    """In place, from sums of rows to grey times 256, with the weights of ITU-R BT.601."""
    if channels == 1:
        for i in range(0, count, 32):
            store(line, i, load(line, i, 32) << (8 - rows_shift))
    elif channels == 3:
        for i in range(0, count, 16):
            p = load(line, 3 * i, 48)
            store(line, i, _mix(take(p, 0, 3, 16), take(p, 1, 3, 16), take(p, 2, 3, 16), rgb, rows_shift))
    else:
        for i in range(0, count, 16):
            q = load(line, 4 * i, 64)
            store(line, i, _mix(take(q, 0, 4, 16), take(q, 1, 4, 16), take(q, 2, 4, 16), rgb, rows_shift))


@inner
def _mix(one: Any, green: Any, three: Any, rgb: bool, shift: int) -> Any:
    """The weights sum to 128, which leaves room for the sum of two rows."""
    if shift > 1:
        one, green, three = one >> (shift - 1), green >> (shift - 1), three >> (shift - 1)
    return one * (38 if rgb else 15) + green * 75 + three * (15 if rgb else 38)


@inner(apart=True)
def _sample(canvas: Canvas, pitch: int, width: int, height: int, corner: View, size: int, rows: int) -> None:
    """Bilinear sampling, with positions in 16.16 fixed point and weights of 7 bits.

    NEON has no gather, so each row takes three loops: positions, one scalar load a pixel, blending.
    """
    line, indices, pairs = canvas.line, canvas.indices, canvas.pair_bytes[2 * pitch :]
    x, y = int(corner[0] * 65536) + 256, int(corner[1] * 65536) + 256
    a, b = int(corner[2] * 65536), int(corner[3] * 65536)
    last_x, last_y = (width - 1) << 16, (height - 1) << 16
    for v in range(rows):
        x0, y0 = x - b * v, y + a * v
        x1, y1 = x0 + a * (size - 1), y0 + b * (size - 1)
        if min(x0, x1, y0, y1, last_x - max(x0, x1), last_y - max(y0, y1)) >= 0:
            _row_places(x0, y0, a, b, size, pitch, None, line, indices)
        else:
            _row_places(x0, y0, a, b, size, pitch, (last_x, last_y), line, indices)
        for u in range(0, size, 16):
            for lane in range(0, 16, 2):  # in twos, so that NEON's loads and stores of pairs serve
                first, second = indices[uint64(u + lane)], indices[uint64(u + lane + 1)]
                one, other = load(pairs, first, 4), load(pairs, second, 4)
                store(line, 2 * (u + lane), reinterpret(one, uint16))
                store(line, 2 * (u + lane + 1), reinterpret(other, uint16))
        for u in range(0, size, 16):
            quads, right, down = (
                load(line, 2 * u, 32),
                load(line, 2 * size + u, 16),
                load(line, 3 * size + u, 16),
            )
            near, far = _between_rows(take(quads, 0, 2, 16), down), _between_rows(take(quads, 1, 2, 16), down)
            store(canvas.crop, v * size + u, convert(((near << 7) + (far - near) * right + 63) >> 7, int16))


@inner(forceinline=True)
def _row_places(
    x: int,
    y: int,
    a: int,
    b: int,
    size: int,
    pitch: int,
    last: tuple[int, int] | None,
    line: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Each pixel's byte in the shrunk region, and its weights. Positions are clamped if `last` is given."""
    xs, ys = lane_numbers(16) * a + x, lane_numbers(16) * b + y
    for u in range(0, size, 16):
        at_x, at_y = xs, ys
        if last is not None:
            at_x, at_y = minimum(maximum(xs, 0), last[0]), minimum(maximum(ys, 0), last[1])
        store(line, 2 * size + u, convert(at_x, uint16) >> 9)
        store(line, 3 * size + u, convert(at_y, uint16) >> 9)
        store(indices, u, convert(((at_y >> 16) * pitch + (at_x >> 16)) << 1, uint32))
        xs, ys = xs + 16 * a, ys + 16 * b


@inner
def _between_rows(pair: Any, down: Any) -> Any:
    upper = pair & 255
    return ((upper << 7) + ((pair >> 8) - upper) * down + 32) >> 6
