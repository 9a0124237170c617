"""The Deep Regression cascade (eq. 1-4) as one compiled call, and its steps for the other backends.

The last view may have two experts: the frontal layers, and layers for a head that is turned one way.
For a head that is turned the other way, the crop and the shape are mirrored while those run.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32, uint32

from edgealign.kernels.compile import entry_point, inner
from edgealign.kernels.crop import PICTURE, Canvas, View, crop_view, is_inside, make_canvas, view_of_shape
from edgealign.kernels.dense import COARSE, FINE, LANES, dense, project, project_levels
from edgealign.kernels.features import (
    ONE,
    block_centres,
    blur_maps,
    integral_maps,
    integral_sift,
    maps_length,
    to_levels,
    unsigned_hog,
)
from edgealign.kernels.vector import aligned, load, store, take

MIN_SHOWN = 0.25  # with fewer of its points inside the picture, a face has no confidence
SHAPE_GAIN = 16.0  # a regressor sees the shape's distance from the mean shape, in face sides times this
ANY_EXPERT = 2  # the shape's turn chooses
TURNED_QUALITY = 1.6  # in profile many points are hidden, and their low confidence is no fault of the fit
DONE = -1

# One row of a plan. `kept`, `hidden` and `outputs` are padded to LANES; 0 means that there is no such layer.
# `turned_row` is the row that stands in for this one on a turned head, or 0 if there is none.
_FLOW = "step opens_view follows_shape rough is_last turned_row"
_COUNTS = "size blur hog_bins cells cell_px groups values kept inputs hidden outputs"
_PLACES = "weights_at factors_at points_at"
LAYER = np.dtype([*((n, np.int64) for n in f"{_FLOW} {_COUNTS} {_PLACES}".split()), ("span", np.float64)])


class Net(NamedTuple):
    """A cascade, less its regressors. Shapes are flat: `x0, y0, x1, ...`."""

    plan: np.ndarray  # the layers in order, then the turned expert's
    read: np.ndarray  # the points that the local layers read, each layer's from its `points_at`
    mean_shape: np.ndarray
    turn: np.ndarray  # its dot product with a shape in the shape's own frame is a rough yaw in degrees
    mirror: np.ndarray  # each point's twin
    turned_deg: float
    usual: tuple[float, float, float]  # the centre and the longer side of the mean face in a box of side 1


class Regressors(NamedTuple):
    weights: np.ndarray
    factors: np.ndarray
    coarse: bool  # activations have 7 bits


class Scratch(NamedTuple):
    """One thread's working memory. It holds nothing from one run to the next."""

    canvas: Canvas
    maps: np.ndarray
    descriptors: np.ndarray
    levels: np.ndarray
    integers: np.ndarray
    values: np.ndarray  # a regressor's inputs, then its outputs
    centres: np.ndarray
    shapes: np.ndarray  # (2, 2 P): the shape so far, and room to mirror it
    state: np.ndarray  # the view, then the expert


class Start(NamedTuple):
    """Where a run begins."""

    rgb: bool
    mirrored: bool  # it sees the picture's mirror image, and coordinates in and out are that image's
    from_square: bool  # else from the shape in `Shape.points`
    square: tuple[float, float, float, float]
    layer: int
    expert: int


class Shape(NamedTuple):
    """What a run writes."""

    points: np.ndarray
    point_confidence: np.ndarray
    trace: np.ndarray  # (layers, P, 2) for each layer's points, or with no rows


# The next row to regress or DONE; then the expert, confidence, quality and turn; and the face's own square.
Result = tuple[int, int, float, float, float, float, float, float, float]
_EXPERT = 4


def make_scratch(plan: np.ndarray, point_count: int) -> Scratch:
    size, groups = int(plan["size"].max()), int(plan["groups"].max())
    widths = (plan["groups"] * (plan["values"] + 2), plan["inputs"], plan["hidden"], plan["outputs"])
    length = int(np.max(widths)) + 2 * point_count + 2 * LANES
    return Scratch(
        canvas=make_canvas(size),
        maps=aligned(maps_length(size), np.uint16),
        descriptors=aligned(length, np.int16),
        levels=aligned(length, np.int8),
        integers=aligned(2 * length, np.int32),
        values=aligned(length, np.float32),
        centres=aligned(2 * max(groups, point_count), np.float32),
        shapes=np.zeros((2, 2 * point_count), np.float32),
        state=np.zeros(5),
    )


def _signature(before: tuple[Any, ...] = (), after: tuple[Any, ...] = ()) -> Any:
    plan, floats = np.zeros(1, LAYER), np.zeros(1, np.float32)
    net = Net(plan, np.zeros(1, np.uint32), floats, floats, np.zeros(1, np.int32), 0.0, (0.0, 0.0, 0.0))
    start = Start(False, False, False, (0.0, 0.0, 0.0, 0.0), 0, 0)
    shape = Shape(np.zeros((1, 2), np.float32), floats, np.zeros((1, 1, 2), np.float32))
    model = map(numba.typeof, (*before, net, make_scratch(plan, 1)))
    return (*model, PICTURE, *map(numba.typeof, (start, shape, *after)))


@inner
def _place(mean_shape: np.ndarray, square: View, pixels: float, shape: np.ndarray) -> View:
    """Put the mean shape in a square, and return the view in which that is `pixels` wide."""
    x, y, side, roll = square
    a, b = side * math.cos(roll), side * math.sin(roll)
    for i in range(0, len(mean_shape), 2):
        shape[i] = x + a * mean_shape[i] - b * mean_shape[i + 1]
        shape[i + 1] = y + b * mean_shape[i] + a * mean_shape[i + 1]
    return x, y, a / pixels, b / pixels


@inner
def _turn_of(shape: np.ndarray, turn: np.ndarray, view: View, pixels: float) -> float:
    """`view` is the shape's own, and the shape is `pixels` wide in it."""
    x, y, a, b = view
    along = across = 0.0
    for i in range(0, len(turn), 2):
        dx, dy = shape[uint32(i)] - x, shape[uint32(i + 1)] - y
        along += turn[uint32(i)] * dx + turn[uint32(i + 1)] * dy
        across += turn[uint32(i)] * dy - turn[uint32(i + 1)] * dx
    return (a * along + b * across) / ((a * a + b * b) * pixels)


@inner
def _copy_shape(shape: np.ndarray, mirror: np.ndarray, mirrored: bool, result: np.ndarray) -> None:
    """If `mirrored`, about x = 0, and each point changes places with its twin."""
    if mirrored:
        for i in range(len(mirror)):
            twin = uint32(2 * mirror[i])
            result[2 * i], result[2 * i + 1] = -shape[twin], shape[twin + uint32(1)]
    else:
        for i in range(len(shape)):
            result[i] = shape[i]


@inner
def _flip(crop: np.ndarray, size: int) -> None:
    for row in range(0, size * size, size):
        for x in range(0, size // 2, 8):
            left, right = load(crop, row + x, 8), load(crop, row + size - 8 - x, 8)
            store(crop, row + x, take(right, 7, -1, 8))
            store(crop, row + size - 8 - x, take(left, 7, -1, 8))


@inner
def _look(net: Net, scratch: Scratch, image: np.ndarray, start: Start, t: int, fresh: bool) -> int:
    """Make the crop and maps of row `t`, and return the row of the expert that reads them.

    A `fresh` view is the run's first. One that follows the shape is placed by the shape so far.
    """
    layer, shape, state = net.plan[t], scratch.shapes[0], scratch.state
    pixels = layer.size * layer.span
    if fresh and start.from_square:
        view = _place(net.mean_shape, start.square, pixels, shape)
    elif fresh or layer.follows_shape:
        view = view_of_shape(shape, net.mean_shape, layer.size, layer.span)
    else:
        zoom = net.plan[t - 1].size * net.plan[t - 1].span / pixels
        view = state[0], state[1], state[2] * zoom, state[3] * zoom
    expert = start.expert if layer.turned_row else 0
    if expert == ANY_EXPERT:
        turn = _turn_of(shape, net.turn, view, pixels)
        expert = int(turn > net.turned_deg) - int(turn < -net.turned_deg)
    x, y, a, b = view
    seen = (image.shape[1] - 1 - x, y, a, -b) if start.mirrored else view
    crop_view(image, start.rgb, seen, layer.size, layer.size, layer.rough > 0, scratch.canvas)
    if start.mirrored != (expert < 0):
        _flip(scratch.canvas.crop, layer.size)
    integral_maps(scratch.canvas.crop, layer.size, scratch.maps)
    if layer.blur:
        blur_maps(scratch.maps, layer.size, layer.blur)
    _copy_shape(shape, net.mirror, expert < 0, scratch.shapes[1])
    _copy_shape(scratch.shapes[1], net.mirror, False, shape)
    state[0], state[1], state[2], state[3] = (-x, y, a, -b) if expert < 0 else view
    state[_EXPERT] = expert
    return layer.turned_row if expert else t


@inner
def _points_in_view(
    layer: Any, net: Net, scratch: Scratch, origin: float, gain: float, pull: float, result: np.ndarray
) -> None:
    """Those that the layer reads, less `pull` times the mean shape's."""
    shape, view, read, mean = scratch.shapes[0], scratch.state, net.read[layer.points_at :], net.mean_shape
    gain /= view[2] * view[2] + view[3] * view[3]
    x, y, a, b = view[0], view[1], view[2] * gain, view[3] * gain
    for group in range(layer.groups):
        i, j = uint32(2 * read[group]), uint32(2 * read[group] + 1)
        dx, dy = shape[i] - x, shape[j] - y
        result[2 * group] = float32(a * dx + b * dy + origin) - float32(pull) * mean[i]
        result[2 * group + 1] = float32(a * dy - b * dx + origin) - float32(pull) * mean[j]


@inner
def _describe(layer: Any, net: Net, scratch: Scratch) -> None:
    """phi_t of eq. 1 and 3, into `scratch.descriptors`."""
    centres, sums, descriptors = scratch.centres[: 2 * layer.groups], scratch.values, scratch.descriptors
    if layer.hog_bins:
        block_centres(layer.size, layer.cell_px, centres)
    else:
        _points_in_view(layer, net, scratch, (layer.size - 1) / 2, 1.0, 0.0, centres)
    if layer.hog_bins == 0 or layer.hog_bins == 8:
        integral_sift(scratch.maps, layer.size, centres, layer.cells, layer.cell_px, sums, descriptors)
    else:
        unsigned_hog(scratch.canvas.crop, layer.size, layer.hog_bins, layer.cell_px, sums, descriptors)


@inner
def _shape_input(layer: Any, net: Net, scratch: Scratch, result: np.ndarray) -> None:
    if not layer.hog_bins:
        _points_in_view(layer, net, scratch, 0.0, SHAPE_GAIN / (layer.size * layer.span), SHAPE_GAIN, result)


@inner
def _unpack_descriptors(descriptors: np.ndarray, count: int, values: np.ndarray) -> None:
    for i in range(count):
        values[i] = descriptors[i] * float32(1 / ONE)


@inner
def _regress(layer: Any, regressors: Regressors, net: Net, scratch: Scratch) -> None:
    """r_t of eq. 4, from `scratch.descriptors` into `scratch.values`."""
    values = scratch.values
    weights, factors = regressors.weights[layer.weights_at :], regressors.factors[layer.factors_at :]
    count = layer.groups * (layer.kept if layer.kept else layer.values)
    if layer.kept:
        if regressors.coarse and layer.values % 8 == 0:
            to_levels(scratch.descriptors, layer.groups * layer.values, scratch.levels)
            project_levels(scratch.levels, layer.groups, layer.values, layer.kept, weights, factors, values)
        else:
            project(scratch.descriptors, layer.groups, layer.values, layer.kept, weights, factors, values)
        weights, factors = weights[count * layer.values :], factors[2 * count :]
    else:
        _unpack_descriptors(scratch.descriptors, count, values)
    if layer.inputs > count:
        _shape_input(layer, net, scratch, values[count:])
    count, highest = layer.inputs, COARSE if regressors.coarse else FINE
    for last in range(0 if layer.hidden else 1, 2):
        outputs = layer.outputs if last else layer.hidden
        dense(
            values, count, outputs, not last, highest, weights, factors, scratch.descriptors, scratch.integers
        )
        weights, factors, count = weights[count * outputs :], factors[2 * outputs :], outputs


@inner
def _advance(moves: np.ndarray, a: float, b: float, shape: np.ndarray) -> None:
    """s_t = s_(t-1) + r_t of eq. 2. A regressor answers in cells, and `a, b` is a cell's top edge."""
    for i in range(0, len(shape), 2):
        x, y = uint32(i), uint32(i + 1)
        shape[x], shape[y] = shape[x] + a * moves[x] - b * moves[y], shape[y] + b * moves[x] + a * moves[y]


@inner
def believe(
    logits: np.ndarray, points: np.ndarray, image: np.ndarray, point_confidence: np.ndarray
) -> tuple[int, float]:
    """Turn logits into confidences, which are 0 outside the picture. Count the points inside, and give the
    confidences' mean."""
    shown, summed = 0, 0.0
    for i in range(len(points)):
        inside = is_inside(image, points[i, 0], points[i, 1])
        point_confidence[i] = float32(inside) / (float32(1) + math.exp(-logits[i]))
        shown, summed = shown + inside, summed + point_confidence[i]
    return shown, summed / len(points)


@inner
def quality_of(mean_confidence: float, expert: int) -> float:
    return min(TURNED_QUALITY * mean_confidence, 1.0) if expert else mean_confidence


@inner
def _finish(net: Net, scratch: Scratch, image: np.ndarray, out: Shape) -> Result:
    """After its shape, the last regressor gives a logit for each point and then one for the face."""
    count, expert, values, shape = (
        len(out.points),
        int(scratch.state[_EXPERT]),
        scratch.values,
        scratch.centres,
    )
    _copy_shape(scratch.shapes[0], net.mirror, expert < 0, shape)
    for i in range(count):
        out.points[i, 0], out.points[i, 1] = shape[2 * i], shape[2 * i + 1]
        values[i] = values[uint32(2 * count + (net.mirror[i] if expert < 0 else i))]
    shown, quality = believe(values, out.points, image, out.point_confidence)
    confidence = 1 / (1 + math.exp(-values[3 * count])) if shown >= MIN_SHOWN * count else 0.0
    quality = quality_of(quality, expert)
    frame = view_of_shape(shape, net.mean_shape, 1, 1.0)
    u, v, side = net.usual
    a, b = frame[2] / side, frame[3] / side
    x, y, turn = frame[0] - (a * u - b * v), frame[1] - (a * v + b * u), _turn_of(shape, net.turn, frame, 1.0)
    return DONE, expert, confidence, quality, turn, x, y, math.sqrt(a * a + b * b), math.atan2(b, a)


@inner
def _step(net: Net, scratch: Scratch, image: np.ndarray, start: Start, out: Shape, done: int) -> Result:
    """From the outputs of row `done`, or from the start if that is negative, to the next descriptors."""
    shape, state, t = scratch.shapes[0], scratch.state, done + 1
    if done < 0:
        t = start.layer
        for i in range(len(out.points)):
            shape[2 * i], shape[2 * i + 1] = out.points[i, 0], out.points[i, 1]
    else:
        layer = net.plan[done]
        _advance(scratch.values, state[2] * layer.cell_px, state[3] * layer.cell_px, shape)
        if len(out.trace):
            _copy_shape(shape, net.mirror, state[_EXPERT] < 0, scratch.centres)
            for i in range(len(shape)):
                out.trace[layer.step, i // 2, i % 2] = scratch.centres[i]
        if layer.is_last:
            return _finish(net, scratch, image, out)
    if done < 0 or net.plan[t].opens_view:
        t = _look(net, scratch, image, start, t, done < 0)
    _describe(net.plan[t], net, scratch)
    return t, 0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0


@entry_point(lambda: _signature(before=(Regressors(np.zeros(1, np.int8), np.zeros(1, np.float32), False),)))
def run_cascade(
    regressors: Regressors, net: Net, scratch: Scratch, image: np.ndarray, start: Start, out: Shape
) -> Result:
    t = np.int64(-1)
    while True:
        result = _step(net, scratch, image, start, out, t)
        t = result[0]
        if t == DONE:
            return result
        _regress(net.plan[t], regressors, net, scratch)


@entry_point(lambda: _signature(after=(0,)))
def step_cascade(
    net: Net, scratch: Scratch, image: np.ndarray, start: Start, out: Shape, done: int
) -> Result:
    """`run_cascade` between two regressors, for backends that run those themselves.

    It takes the outputs of row `done` from `scratch.values`, and leaves there the inputs of the row that it
    names: the descriptors and then the shape.
    """
    result = _step(net, scratch, image, start, out, done)
    if result[0] != DONE:
        layer = net.plan[result[0]]
        count = layer.groups * layer.values
        _unpack_descriptors(scratch.descriptors, count, scratch.values)
        _shape_input(layer, net, scratch, scratch.values[count:])
    return result
