"""The Deep Regression cascade (eq. 1-4) as one compiled call, and its steps for the other backends."""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numpy import float32, uint32

from edgealign.kernels.compile import entry_point, inner
from edgealign.kernels.crop import PICTURE, Canvas, crop_view, make_canvas, view_of_shape
from edgealign.kernels.dense import LANES, dense, project
from edgealign.kernels.features import (
    ONE,
    block_centres,
    blur_maps,
    integral_maps,
    integral_sift,
    maps_length,
    unsigned_hog,
)
from edgealign.kernels.vector import aligned, load, store, take

MIN_SHOWN = 0.25  # with fewer of its points inside the picture, a face has no confidence
SHAPE_GAIN = 16.0  # a regressor sees the shape's distance from the mean shape, in face sides times this

# One row of a plan. `kept`, `hidden` and `outputs` are padded to LANES; 0 means that there is no such layer.
_COUNTS = "opens_view follows_shape size blur hog_bins cells cell_px groups values kept inputs hidden outputs"
_OFFSETS = "weights_at factors_at"
LAYER = np.dtype([*((name, np.int64) for name in f"{_COUNTS} {_OFFSETS}".split()), ("span", np.float64)])


class Scratch(NamedTuple):
    """One thread's working memory."""

    canvas: Canvas
    maps: np.ndarray
    descriptors: np.ndarray
    integers: np.ndarray
    values: np.ndarray  # a regressor's inputs, then its outputs
    centres: np.ndarray
    shapes: np.ndarray  # (layers + 1, 2 P) in the picture's pixels: the start, then each layer's result
    frame: np.ndarray  # the current view; in the end, the result's square and its points' mean confidence


def make_scratch(plan: np.ndarray, point_count: int) -> Scratch:
    size, groups = int(plan["size"].max()), int(plan["groups"].max())
    widths = (plan["groups"] * (plan["values"] + 1), plan["inputs"], plan["hidden"], plan["outputs"])
    length = int(np.max(widths)) + 2 * point_count + 2 * LANES
    return Scratch(
        canvas=make_canvas(size),
        maps=aligned(maps_length(size), np.uint16),
        descriptors=aligned(length, np.int16),
        integers=aligned(2 * length, np.int32),
        values=aligned(length, np.float32),
        centres=aligned(2 * max(groups, point_count), np.float32),
        shapes=np.zeros((len(plan) + 1, 2 * point_count), np.float32),
        frame=np.zeros(5),
    )


def _shared_arguments() -> tuple[Any, ...]:
    plan = np.zeros(1, LAYER)
    model = numba.typeof(plan), types.float32[::1], numba.typeof(make_scratch(plan, 1))
    start = PICTURE, types.boolean, types.int64, types.boolean, *[types.float64] * 4
    return *model, *start, types.float32[:, ::1], types.float32[::1]


@inner
def _begin(
    plan: np.ndarray, mean_shape: np.ndarray, scratch: Scratch, x: float, y: float, side: float, roll: float
) -> None:
    """Start from the mean shape in a square box that is turned clockwise by `roll` radians."""
    a, b, pixels = side * math.cos(roll), side * math.sin(roll), plan[0].size * plan[0].span
    scratch.frame[0], scratch.frame[1], scratch.frame[2], scratch.frame[3] = x, y, a / pixels, b / pixels
    for i in range(0, len(mean_shape), 2):
        scratch.shapes[0, i] = x + a * mean_shape[i] - b * mean_shape[i + 1]
        scratch.shapes[0, i + 1] = y + b * mean_shape[i] + a * mean_shape[i + 1]


@inner
def _look(
    plan: np.ndarray,
    mean_shape: np.ndarray,
    scratch: Scratch,
    image: np.ndarray,
    rgb: bool,
    t: int,
    fresh: bool,
    mirrored: bool,
) -> None:
    """Make the crop and maps of layer `t`. A `fresh` view, or one that follows, is placed by the shape."""
    layer, held = plan[t], scratch.frame
    if fresh or layer.follows_shape:
        held[0], held[1], held[2], held[3] = view_of_shape(
            scratch.shapes[t], mean_shape, layer.size, layer.span
        )
    elif t:
        zoom = plan[t - 1].size * plan[t - 1].span / (layer.size * layer.span)
        held[2], held[3] = held[2] * zoom, held[3] * zoom
    rough = layer.size < plan[len(plan) - 1].size
    x, b = (image.shape[1] - 1 - held[0], -held[3]) if mirrored else (held[0], held[3])
    crop_view(image, rgb, (x, held[1], held[2], b), layer.size, rough, scratch.canvas)
    if mirrored:
        _flip(scratch.canvas.crop, layer.size)
    integral_maps(scratch.canvas.crop, layer.size, scratch.canvas.line, scratch.maps)
    if layer.blur:
        blur_maps(scratch.maps, layer.size, layer.blur)


@inner
def _flip(crop: np.ndarray, size: int) -> None:
    for row in range(0, size * size, size):
        for x in range(0, size // 2, 8):
            left, right = load(crop, row + x, 8), load(crop, row + size - 8 - x, 8)
            store(crop, row + x, take(right, 7, -1, 8))
            store(crop, row + size - 8 - x, take(left, 7, -1, 8))


@inner
def _describe(plan: np.ndarray, scratch: Scratch, t: int) -> None:
    """phi_t of eq. 1 and 3, into `scratch.descriptors`."""
    layer, centres = plan[t], scratch.centres[: 2 * plan[t].groups]
    if layer.hog_bins:
        block_centres(layer.size, layer.cell_px, centres)
    else:
        _shape_in_view(scratch, t, (layer.size - 1) / 2, 1.0, centres)
    if layer.hog_bins == 0 or layer.hog_bins == 8:
        sums, descriptors = scratch.values, scratch.descriptors
        integral_sift(scratch.maps, layer.size, centres, layer.cells, layer.cell_px, sums, descriptors)
    else:
        unsigned_hog(
            scratch.canvas.crop,
            layer.size,
            layer.hog_bins,
            layer.cell_px,
            scratch.values,
            scratch.descriptors,
        )


@inner
def _shape_in_view(scratch: Scratch, t: int, origin: float, gain: float, result: np.ndarray) -> None:
    shape, view = scratch.shapes[t], scratch.frame
    gain /= view[2] * view[2] + view[3] * view[3]
    x, y, a, b = view[0], view[1], view[2] * gain, view[3] * gain
    for i in range(0, len(shape), 2):
        dx, dy = shape[uint32(i)] - x, shape[uint32(i + 1)] - y
        result[uint32(i)], result[uint32(i + 1)] = a * dx + b * dy + origin, a * dy - b * dx + origin


@inner
def _append_shape(plan: np.ndarray, mean_shape: np.ndarray, scratch: Scratch, t: int, at: int) -> None:
    result = scratch.values[at:]
    _shape_in_view(scratch, t, 0.0, SHAPE_GAIN / (plan[t].size * plan[t].span), result)
    for i in range(len(mean_shape)):
        result[i] -= float32(SHAPE_GAIN) * mean_shape[i]


@inner
def _unpack_descriptors(scratch: Scratch, count: int) -> None:
    for i in range(count):
        scratch.values[i] = scratch.descriptors[i] * float32(1 / ONE)


@inner
def _regress(
    plan: np.ndarray,
    mean_shape: np.ndarray,
    scratch: Scratch,
    t: int,
    weights: np.ndarray,
    factors: np.ndarray,
) -> None:
    """r_t of eq. 4, from `scratch.descriptors` into `scratch.values`."""
    layer, values = plan[t], scratch.values
    weights, factors = weights[layer.weights_at :], factors[layer.factors_at :]
    count = layer.groups * (layer.kept if layer.kept else layer.values)
    if layer.kept:
        project(scratch.descriptors, layer.groups, layer.values, layer.kept, weights, factors, values)
        weights, factors = weights[count * layer.values :], factors[2 * count :]
    else:
        _unpack_descriptors(scratch, count)
    if layer.inputs > count:
        _append_shape(plan, mean_shape, scratch, t, count)
    count = layer.inputs
    for last in range(0 if layer.hidden else 1, 2):
        outputs = layer.outputs if last else layer.hidden
        dense(values, count, outputs, not last, weights, factors, scratch.descriptors, scratch.integers)
        weights, factors, count = weights[count * outputs :], factors[2 * outputs :], outputs


@inner
def _advance(plan: np.ndarray, scratch: Scratch, t: int) -> None:
    """s_t = s_(t-1) + r_t of eq. 2. A regressor answers in cells."""
    a, b = scratch.frame[2] * plan[t].cell_px, scratch.frame[3] * plan[t].cell_px
    before, after, values = scratch.shapes[t], scratch.shapes[t + 1], scratch.values
    for i in range(0, len(before), 2):
        x, y = uint32(i), uint32(i + 1)
        after[x] = before[x] + a * values[x] - b * values[y]
        after[y] = before[y] + b * values[x] + a * values[y]


@inner
def _finish(
    mean_shape: np.ndarray,
    scratch: Scratch,
    image: np.ndarray,
    points: np.ndarray,
    point_confidence: np.ndarray,
) -> float:
    """After its shape, the last regressor gives a logit for each point and then one for the face."""
    count, shape = len(points), scratch.shapes[len(scratch.shapes) - 1]
    for i in range(count):
        points[i, 0], points[i, 1] = shape[2 * i], shape[2 * i + 1]
    held = scratch.frame
    held[0], held[1], held[2], held[3] = view_of_shape(shape, mean_shape, 1, 1.0)
    shown = believe(scratch.values[2 * count :], points, image, point_confidence)
    held[4] = 0
    for i in range(count):
        held[4] += point_confidence[i] / count
    return 1 / (1 + math.exp(-scratch.values[3 * count])) if shown >= MIN_SHOWN * count else 0.0


@inner
def believe(logits: np.ndarray, points: np.ndarray, image: np.ndarray, point_confidence: np.ndarray) -> int:
    """Turn logits into confidences, which are 0 outside the picture, and count the points inside."""
    shown = 0
    for i in range(len(points)):
        x, y = points[i, 0] + 0.5, points[i, 1] + 0.5
        inside = 0 <= x <= image.shape[1] and 0 <= y <= image.shape[0]
        point_confidence[i] = float32(inside) / (float32(1) + math.exp(-logits[i]))
        shown += inside
    return shown


@inner
def _observe(
    plan: np.ndarray,
    mean_shape: np.ndarray,
    scratch: Scratch,
    image: np.ndarray,
    rgb: bool,
    first: int,
    mirrored: bool,
    x: float,
    y: float,
    side: float,
    roll: float,
    points: np.ndarray,
    t: int,
) -> None:
    if t == first and side > 0:
        _begin(plan, mean_shape, scratch, x, y, side, roll)
    elif t == first:
        for i in range(len(points)):
            scratch.shapes[t, 2 * i], scratch.shapes[t, 2 * i + 1] = points[i, 0], points[i, 1]
    if t == first or plan[t].opens_view:
        _look(plan, mean_shape, scratch, image, rgb, t, t == first and not side > 0, mirrored)
    _describe(plan, scratch, t)


@entry_point(lambda: types.float64(types.int8[::1], types.float32[::1], *_shared_arguments()))
def run_cascade(
    weights: np.ndarray,
    factors: np.ndarray,
    plan: np.ndarray,
    mean_shape: np.ndarray,
    scratch: Scratch,
    image: np.ndarray,
    rgb: bool,
    first: int,
    mirrored: bool,
    x: float,
    y: float,
    side: float,
    roll: float,
    points: np.ndarray,
    point_confidence: np.ndarray,
) -> float:
    """Run from a box if `side` is positive, else from the shape in `points` and from layer `first`.

    If `mirrored`, it sees the picture's mirror image, and coordinates in and out are that image's.
    """
    for t in range(first, len(plan)):
        _observe(plan, mean_shape, scratch, image, rgb, first, mirrored, x, y, side, roll, points, t)
        _regress(plan, mean_shape, scratch, t, weights, factors)
        _advance(plan, scratch, t)
    return _finish(mean_shape, scratch, image, points, point_confidence)


@entry_point(lambda: types.float64(*_shared_arguments(), types.int64))
def step_cascade(
    plan: np.ndarray,
    mean_shape: np.ndarray,
    scratch: Scratch,
    image: np.ndarray,
    rgb: bool,
    first: int,
    mirrored: bool,
    x: float,
    y: float,
    side: float,
    roll: float,
    points: np.ndarray,
    point_confidence: np.ndarray,
    t: int,
) -> float:
    """`run_cascade` between two regressors, for backends that run those themselves.

    It takes the outputs of layer `t - 1` from `scratch.values` and leaves there the inputs of layer `t`:
    its descriptors and then the shape. Past the last layer, it gives the result.
    """
    if t > first:
        _advance(plan, scratch, t - 1)
    if t == len(plan):
        return _finish(mean_shape, scratch, image, points, point_confidence)
    _observe(plan, mean_shape, scratch, image, rgb, first, mirrored, x, y, side, roll, points, t)
    _unpack_descriptors(scratch, plan[t].groups * plan[t].values)
    _append_shape(plan, mean_shape, scratch, t, plan[t].groups * plan[t].values)
    return 0.0
