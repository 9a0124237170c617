"""Carrying a fitted shape to later frames, by aligning a small crop of the face with the one that was fitted.

This is Lucas and Kanade's method. The crop's change is explained as a sum of `PLANES` pictures: what a shift,
a growth, a roll, a little yaw and pitch, and another exposure would each do to it. What is left over says
whether the face has changed in any other way. Places are complex, and lengths are in the crop's pixels.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32

from edgealign.kernels.compile import entry_point, inner
from edgealign.kernels.crop import MAX_STEP, PICTURE, Canvas, crop_view, is_inside, make_canvas
from edgealign.kernels.motion import at, fitted_square, squared, times, turn_between
from edgealign.kernels.vector import aligned, convert, load, splat, store, total

SIDE, SPAN = 32, 0.9  # the crop's pixels, and the face sides that it covers: the jaw's edge stays outside
AREA, BLOCK = SIDE * SIDE, 8
BLOCKS = (SIDE // BLOCK) ** 2
RIGHT, DOWN, GROWTH, ROLL, YAW, PITCH, GAIN, LIGHT, PLANES = range(9)
ARM = SIDE / 2  # a growth or roll of 1 moves a pixel so far from the centre by one pixel
TURN_RAD = 0.1  # for a yaw or pitch of 1
TURN_RIDGE = 0.02  # against a shift: a face is too flat to show a turn surely
TRIES, SETTLED = 2, 0.15
# What is left over in any block may be what this move would leave there, and over the whole crop, twice that.
MOST_LEFT = 0.3
MOST_GAIN = 0.25

MASK, DEPTH, ACROSS, ALONG = range(4)  # `Bench.maps`; the last two are each pixel's place
# `Key.pose`: the view, whose axis is 0 at first; its last change; and the face's square in the crop.
CENTRE, AXIS, STEP, TURN, SQUARE_CENTRE, SQUARE_AXIS = range(6)


class Bench(NamedTuple):
    """What the faces of one stream share."""

    canvas: Canvas
    maps: np.ndarray
    mean_shape: np.ndarray  # about its own mean
    depths: np.ndarray  # each point's move for a yaw or pitch of 1
    work: np.ndarray  # a smoothed crop, then the weights of the planes
    blocks: np.ndarray  # (2, BLOCKS): the pixels that count in each, and what was left over there


class Key(NamedTuple):
    """One face as it was fitted."""

    planes: np.ndarray  # that of `GAIN` is the crop itself
    inverse: np.ndarray  # of the planes' products with each other
    slopes: np.ndarray  # for each block, what a move of 1 would leave there
    shape: np.ndarray  # the points in the crop, then their depths
    trust: np.ndarray  # their confidences
    pose: np.ndarray


def make_bench(mean_shape: np.ndarray, depths: np.ndarray) -> Bench:
    """`depths` are in the units of `mean_shape`."""
    shape = np.ascontiguousarray(mean_shape - mean_shape.mean(axis=0), np.float32)
    along, across = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
    mask = np.abs(across / 13.6) ** 3 + np.abs(along / 14.1) ** 3 < 1
    x, y = shape.T * (SIDE / SPAN)
    nearness = np.exp(-((across[..., None] - x) ** 2 + (along[..., None] - y) ** 2) / 18) + 1e-9
    depths = depths * (SIDE / SPAN * TURN_RAD)
    surface = nearness @ depths / nearness.sum(axis=2)
    middle, maps = surface[mask].mean(), aligned(4 * AREA, np.float32)
    maps[:] = np.ravel([mask, surface - middle, across / ARM, along / ARM])
    counts = mask.reshape(-1, BLOCK, SIDE // BLOCK, BLOCK).sum(axis=(1, 3)).ravel()
    work = aligned(AREA + PLANES, np.float32)
    return Bench(make_canvas(SIDE), maps, shape, depths - middle, work, np.array([counts, counts], float))


def make_key(point_count: int) -> Key:
    planes, shape = aligned(PLANES * AREA, np.float32), np.zeros((2, point_count), complex)
    trust, pose = np.zeros(point_count, np.float32), np.zeros(6, complex)
    return Key(planes, np.zeros((PLANES, PLANES), np.float32), np.zeros(BLOCKS), shape, trust, pose)


@inner
def _look(bench: Bench, picture: np.ndarray, rgb: bool, centre: complex, axis: complex) -> None:
    """Into `work`, smoothed by 1 2 1 both ways. The pixels at its edge are of no use."""
    rough = squared(axis) > 4 * MAX_STEP * MAX_STEP
    crop_view(picture, rgb, (centre.real, centre.imag, axis.real, axis.imag), SIDE, SIDE, rough, bench.canvas)
    crop = bench.canvas.crop
    above = here = load(crop, 0, SIDE)
    for i in range(0, AREA, SIDE):
        below = (load(crop, i, SIDE) << 1) + load(crop, max(i - 1, 0), SIDE) + load(crop, i + 1, SIDE)
        store(bench.work, max(i - SIDE, 0), convert(above + here + here + below, float32) * (1 / 32))
        above, here = here, below


@inner(apart=True)
def _product(one: np.ndarray, first: int, other: np.ndarray, second: int) -> float:
    sums = splat(float32(0), SIDE)
    for i in range(2 * SIDE, AREA - 2 * SIDE, SIDE):
        sums += load(one, first + i, SIDE) * load(other, second + i, SIDE)
    return total(sums)


@inner(apart=True)
def _block_sums(planes: np.ndarray, first: int, block: int) -> tuple[float, float]:
    """Of the values, and of their squares."""
    sums = squares = splat(float32(0), BLOCK)
    first += block // (SIDE // BLOCK) * BLOCK * SIDE + block % (SIDE // BLOCK) * BLOCK
    for row in range(BLOCK):
        values = load(planes, first + row * SIDE, BLOCK)
        sums, squares = sums + values, squares + values * values
    return total(sums), total(squares)


@inner
def _invert(matrix: np.ndarray) -> None:
    """In place, by Gauss and Jordan. It is positive definite, so no rows need to be swapped."""
    for k in range(PLANES):
        pivot, matrix[k, k] = 1 / matrix[k, k], 1.0
        row = load(matrix, k * PLANES, PLANES) * pivot
        for i in range(PLANES):
            factor, matrix[i, k] = matrix[i, k], 0.0
            store(matrix, i * PLANES, load(matrix, i * PLANES, PLANES) - row * factor)
        store(matrix, k * PLANES, row)


def _signature(*last: Any) -> Any:
    state = map(numba.typeof, (make_bench(np.eye(2), np.zeros(2)), make_key(2)))
    return *state, PICTURE, numba.boolean, numba.complex128, numba.float32[:, ::1], numba.float32[::1], *last


@inner
def _move_to(pose: np.ndarray, centre: complex, axis: complex) -> None:
    if pose[AXIS] != 0:
        pose[STEP] = centre - pose[CENTRE]
        pose[TURN] = turn_between(pose[AXIS], axis)
    pose[CENTRE], pose[AXIS] = centre, axis


@entry_point(lambda: _signature(numba.complex128, numba.complex128, numba.boolean))
def set_key(
    bench: Bench,
    key: Key,
    picture: np.ndarray,
    rgb: bool,
    corner: complex,
    points: np.ndarray,
    trust: np.ndarray,
    square_centre: complex,
    square_axis: complex,
    frontal: bool,
) -> None:
    """`picture` starts at `corner` in the frame. Only a `frontal` face has the depths of the mean face."""
    maps, work, planes, pose = bench.maps, bench.work, key.planes, key.pose
    centre, axis = fitted_square(points, bench.mean_shape)
    axis = times(axis + 1e-6, SPAN / SIDE)
    inverse = times(axis.conjugate(), 1 / squared(axis))
    _move_to(pose, centre, axis)
    pose[SQUARE_CENTRE], pose[SQUARE_AXIS] = (square_centre - centre) * inverse, square_axis * inverse
    for i in range(len(points)):
        key.shape[0, i], key.shape[1, i] = (at(points, i) - centre) * inverse, bench.depths[i] * frontal
        key.trust[i] = trust[i]

    _look(bench, picture, rgb, centre - corner, axis)
    for i in range(2 * SIDE, AREA - 2 * SIDE, SIDE):
        mask, depth = load(maps, MASK * AREA + i, SIDE), load(maps, DEPTH * AREA + i, SIDE) * float32(frontal)
        x, y = load(maps, ACROSS * AREA + i, SIDE), load(maps, ALONG * AREA + i, SIDE)
        right = (load(work, i - 1, SIDE) - load(work, i + 1, SIDE)) * mask * 0.5
        down = (load(work, i - SIDE, SIDE) - load(work, i + SIDE, SIDE)) * mask * 0.5
        grey = load(work, i, SIDE) * mask
        changes = (
            right,
            down,
            right * x + down * y,
            down * x - right * y,
            right * depth,
            down * depth,
            grey,
            mask,
        )
        for plane in range(PLANES):
            store(planes, plane * AREA + i, changes[plane])

    for j in range(PLANES):
        for k in range(j + 1):
            key.inverse[j, k] = key.inverse[k, j] = _product(planes, j * AREA, planes, k * AREA)
        key.inverse[j, j] = 1.00001 * key.inverse[j, j] + 1e-3
    key.inverse[YAW, YAW] += TURN_RIDGE * key.inverse[RIGHT, RIGHT]
    key.inverse[PITCH, PITCH] += TURN_RIDGE * key.inverse[DOWN, DOWN]
    _invert(key.inverse)
    for block in range(BLOCKS):
        right, down = _block_sums(planes, RIGHT * AREA, block), _block_sums(planes, DOWN * AREA, block)
        key.slopes[block] = (right[1] + down[1]) / 2


@inner
def _explain(bench: Bench, key: Key) -> None:
    """Turn the crop in `work` into its change since the key, and write each plane's weight in that."""
    work, weights = bench.work, splat(float32(0), PLANES)
    for i in range(0, AREA, SIDE):
        seen = load(work, i, SIDE) * load(bench.maps, MASK * AREA + i, SIDE)
        store(work, i, seen - load(key.planes, GAIN * AREA + i, SIDE))
    for plane in range(PLANES):
        weights += load(key.inverse, plane * PLANES, PLANES) * _product(key.planes, plane * AREA, work, 0)
    store(work, AREA, weights)


@inner
def _is_explained(bench: Bench, key: Key, weights: np.ndarray) -> bool:
    """The quietest quarter of the blocks shows how much of what is left over is the sensor's noise."""
    work, counts, left = bench.work, bench.blocks[0], bench.blocks[1]
    for i in range(2 * SIDE, AREA - 2 * SIDE, SIDE):
        row = load(work, i, SIDE)
        for plane in range(PLANES):
            row -= load(key.planes, plane * AREA + i, SIDE) * weights[plane]
        store(work, i, row)
    all_left = all_slopes = noise = 0.0
    for block in range(BLOCKS):
        summed, squares = _block_sums(work, 0, block)
        left[block] = (squares - summed * summed / counts[block]) / counts[block]
        all_left, all_slopes = all_left + left[block] * counts[block], all_slopes + key.slopes[block]
    for block in range(BLOCKS):
        quieter = 0
        for other in range(BLOCKS):
            quieter += left[other] < left[block]
        noise = max(noise, left[block]) if quieter < BLOCKS // 4 else noise
    for block in range(BLOCKS):
        allowed = MOST_LEFT**2 * (key.slopes[block] + 0.3 * all_slopes / BLOCKS)
        if (left[block] - 2 * noise) * counts[block] > allowed:
            return False
    return all_left < 4 * MOST_LEFT**2 * all_slopes and abs(weights[GAIN]) < MOST_GAIN


@entry_point(_signature)
def carry(
    bench: Bench,
    key: Key,
    picture: np.ndarray,
    rgb: bool,
    corner: complex,
    points: np.ndarray,
    trust: np.ndarray,
) -> tuple[float, float, float, float]:
    """Write the key's `points` as they lie in this picture, and return the face's square.

    Its side is 0 if the face has changed.
    """
    pose, weights = key.pose, bench.work[AREA:]
    centre, axis = pose[CENTRE] + pose[STEP], pose[AXIS] * (1 + pose[TURN])
    for _ in range(TRIES):
        _look(bench, picture, rgb, centre - corner, axis)
        _explain(bench, key)
        shift, turn = complex(weights[RIGHT], weights[DOWN]), complex(weights[GROWTH], weights[ROLL])
        centre, axis = centre + axis * shift, axis + axis * times(turn, 1 / ARM)
        if squared(shift) + squared(turn) < SETTLED**2:
            break
    if not _is_explained(bench, key, weights):
        return 0.0, 0.0, 0.0, 0.0
    tilt = complex(weights[YAW], weights[PITCH])
    for i in range(len(points)):
        point = centre + axis * (key.shape[0, i] + key.shape[1, i] * tilt)
        points[i, 0], points[i, 1] = point.real, point.imag
        trust[i] = (
            key.trust[i] if is_inside(picture, point.real - corner.real, point.imag - corner.imag) else 0
        )
    _move_to(pose, centre, axis)
    centre, axis = centre + axis * pose[SQUARE_CENTRE], axis * pose[SQUARE_AXIS]
    return centre.real, centre.imag, math.sqrt(squared(axis)), math.atan2(axis.imag, axis.real)
