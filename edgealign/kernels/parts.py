"""A close look at each eye and at the mouth: cutting the patches, and acting on the networks' answers.

Parts count 0 for the left eye, 1 for the right and 2 for the mouth. Places are complex, and lengths are in
units of `face_axis`. The right eye's patch is mirrored, so that one network serves both.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32, int32, uint8

from edgealign.kernels.compile import entry_point, inner
from edgealign.kernels.convnet import convolve
from edgealign.kernels.crop import PICTURE, Canvas, clamp, crop_view, make_canvas
from edgealign.kernels.rings import corners, length, openness, point
from edgealign.kernels.vector import aligned, convert, load, maximum, minimum, splat, store, take, total

MOUTH = 2
MOUTH_DROP = 0.9  # the distance between the eyes, over that from the eyes to the mouth
COLUMNS, EYE_ROWS, MOUTH_ROWS = 32, 20, 24
EYE_DENSITY, MOUTH_DENSITY = 36.0, 19.0  # pixels of a patch to a unit
SPREAD_FLOOR, SPREAD_SHARE = 1.0, 0.04  # added to a patch's spread: grey levels, and a share of the brightest

# A network's outputs. The mouth's has only the first three; the rest of each help with the blendshapes.
HIDDEN, MIDDLE, GAP, SHUT, IRIS, LOOK = 0, 1, 2, 3, 4, 6
EYE_OUTPUTS, MOUTH_OUTPUTS = 9, 8
STRIDE = 16  # from one part's outputs to the next
EYE_LENGTH, MOUTH_LENGTH = 0.05, 0.1  # units, for an output of 1

# Where each head starts among the values. The summary network gives the last two.
CLOSURE_AT, HIDDEN_AT, IRIS_AT, LOOK_AT, BLENDSHAPES_AT = 0, 2, 5, 9, 13
SUMMARY = 32  # that network's width, and the most outputs that it has
CARRY, PART_SIDE, COVERED = 0, 1, 2  # a point's row of `follow`
# The entries of `mixing`; `models.parts.Mixing` describes them.
SHUT_BIAS, EYE_HIDDEN_BIAS, MOUTH_HIDDEN_BIAS, OTHER_SHUT, OTHER_HIDDEN = range(5)
OWN_LIDS, FOUND_LIDS, OWN_DOUBT, LIDS, WIDE_FROM, WIDE_GAIN = range(5, 11)

SHUT_OPENNESS = 0.15
SMALLEST_UNIT = 8.0  # pixels; the eyes and mouth of a smaller face count as hidden
# The nose's tip passes an eye's outer corner by this much at a yaw of about 55 degrees, and hides that eye.
FAR_EYE, FAR_EYE_SLOPE = 0.15, 30.0
NARROWEST_MOUTH = 0.6  # units; a mouth that is seen from the side is taken to be this wide
LOOK_AGAIN = 0.08  # units by which a mouth was widened
_SURE = 30.0  # a logit


class Shaping(NamedTuple):
    """What ties the stage to one aligner's points."""

    rings: np.ndarray  # as `kernels/rings.py` has them
    members: np.ndarray  # likewise, the points that move with each part
    # (P, 3): a point's share of its part's move down, its share of the widening, and 1 if a cover hides it
    follow: np.ndarray
    nose: int  # the point of the nose's tip, or -1
    mixing: np.ndarray
    summary: np.ndarray


class Scratch(NamedTuple):
    canvas: Canvas
    greys: np.ndarray  # each patch, then their means, then their spreads
    eyes: np.ndarray  # the networks' inputs
    mouth: np.ndarray
    outputs: np.ndarray  # the networks' answers, then the points in the face's frame: the summary's inputs


class Packed(NamedTuple):
    """A network, as `convolve` takes it."""

    plan: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray
    factors: np.ndarray


def summary_inputs(point_count: int) -> int:
    return 2 * STRIDE + MOUTH_OUTPUTS + 2 * point_count


def make_scratch(point_count: int) -> Scratch:
    return Scratch(
        make_canvas(COLUMNS),
        aligned(3 * MOUTH_ROWS * COLUMNS + 6, np.float32),
        np.zeros((2, EYE_ROWS, COLUMNS), np.uint8),
        np.zeros((1, MOUTH_ROWS, COLUMNS), np.uint8),
        aligned(summary_inputs(point_count) + SUMMARY, np.float32),
    )


@inner
def face_axis(left_eye: complex, right_eye: complex, mouth: complex) -> complex:
    """From the person's right to their left, as long as the eyes would lie apart if they faced us."""
    across, down = left_eye - right_eye, mouth - (left_eye + right_eye) / 2
    direction = across - 1j * down + 1e-6
    return direction * (max(length(across), MOUTH_DROP * length(down), 1e-3) / (length(direction) + 1e-12))


@inner(apart=True)
def _placing(points: np.ndarray, rings: np.ndarray) -> tuple[tuple[complex, complex, complex], complex]:
    """The centre of each patch, and the face's axis. The lids play no part, as they may be wrong."""
    (a, b), (c, d) = corners(points, rings, 0), corners(points, rings, 1)
    e, f = corners(points, rings, MOUTH)
    lips = 0j
    for i in range(rings[MOUTH, 0]):
        lips += point(points, rings[MOUTH, 1 + i])
    left, right = (a + b) * 0.5, (c + d) * 0.5
    return (left, right, lips * (1 / rings[MOUTH, 0])), face_axis(left, right, (e + f) * 0.5)


@inner
def _cut(shaping: Shaping, scratch: Scratch, picture: np.ndarray, rgb: bool, points: np.ndarray) -> None:
    """Fill the networks' inputs.

    Each patch is standardised, then lowered by how much darker it is than the brightest of the three. That
    is what gives dark glasses away.
    """
    canvas, greys, eyes, mouth, _ = scratch
    centres, axis = _placing(points, shaping.rings)
    size, brightest = COLUMNS * MOUTH_ROWS, float32(0)
    for part in range(3):
        rows, step = (MOUTH_ROWS, axis / MOUTH_DENSITY) if part == MOUTH else (EYE_ROWS, axis / EYE_DENSITY)
        view = centres[part].real, centres[part].imag, step.real, step.imag
        crop_view(picture, rgb, view, COLUMNS, rows, part == MOUTH, canvas)
        sums = squares = splat(float32(0), 16)
        for at in range(0, rows * COLUMNS, 16):
            grey = convert(load(canvas.crop, at, 16), float32) * 0.5
            sums, squares = sums + grey, squares + grey * grey
            store(greys, part * size + at, grey)
        mean = total(sums) / (rows * COLUMNS)
        greys[3 * size + part] = mean
        greys[3 * size + 3 + part] = math.sqrt(max(total(squares) / (rows * COLUMNS) - mean * mean, 0.0))
        brightest = max(brightest, float32(mean + SPREAD_FLOOR))
    for part in range(3):
        mean = greys[3 * size + part]
        gain = 16 / (greys[3 * size + 3 + part] + SPREAD_FLOOR + SPREAD_SHARE * brightest)
        offset = 64.5 + 16 * (mean / brightest - 1) - gain * mean
        levels, start = (mouth, 0) if part == MOUTH else (eyes, part * EYE_ROWS * COLUMNS)
        for at in range(0, (MOUTH_ROWS if part == MOUTH else EYE_ROWS) * COLUMNS, COLUMNS):
            scaled = convert(load(greys, part * size + at, COLUMNS) * gain + offset, int32)
            row = convert(minimum(maximum(scaled, 0), 127), uint8)
            store(levels, start + at, take(row, 31, -1, COLUMNS) if part == 1 else row)


@inner(apart=True)
def _sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-clamp(logit, -_SURE, _SURE)))


@inner
def _ramp(value: float, low: float, high: float) -> float:
    return clamp((value - low) / (high - low), 0.0, 1.0)


@inner
def _opening(
    points: np.ndarray, rings: np.ndarray, part: int, follow: np.ndarray, centre: complex, inverse: complex
) -> tuple[float, float]:
    """How far below `centre` the middle of a ring's opening lies, and its height there, by least squares."""
    count, middle, gap, weight = rings[part, 0], 0.0, 0.0, 1e-9
    for i in range((count - 1) // 2):
        one, other = rings[part, 2 + i], rings[part, count - i]
        a = ((point(points, one) - centre) * inverse).imag
        b = ((point(points, other) - centre) * inverse).imag
        side = (follow[other, PART_SIDE] - follow[one, PART_SIDE]) / 2
        middle, gap, weight = middle + side * side * (a + b) / 2, gap + side * (b - a), weight + side * side
    return middle / weight, gap / weight


@inner
def _set_openness(points: np.ndarray, rings: np.ndarray, eye: int, closure: float) -> None:
    """Make the eye's openness pass `SHUT_OPENNESS` just as its closure passes a half."""
    now = openness(points, rings, eye)
    if closure > 0.5:
        wanted = min(now, SHUT_OPENNESS - 0.001 - 0.18 * (closure - 0.5))
    else:
        wanted = clamp(now, SHUT_OPENNESS + 0.001, 0.001 + SHUT_OPENNESS / (2 * closure + 1e-6))
    change, count = (wanted / max(now, 1e-3) - 1) / 2, rings[eye, 0]
    for i in range((count - 1) // 2):
        one, other = rings[eye, 2 + i], rings[eye, count - i]
        for xy in range(2):
            step = change * (points[one, xy] - points[other, xy])
            points[one, xy] += step
            points[other, xy] -= step


@inner
def _closure(shaping: Shaping, outputs: np.ndarray, points: np.ndarray, eye: int, unit: float) -> float:
    """Eyes mostly do the same, so each sways the other, but by too little to hide a wink."""
    mixing, own, other = shaping.mixing, eye * STRIDE, (1 - eye) * STRIDE
    first, second = corners(points, shaping.rings, eye)
    found = EYE_LENGTH * outputs[own + GAP] * unit / (length(second - first) + 1e-6)
    logit = outputs[own + SHUT] + mixing[SHUT_BIAS]
    logit += (
        mixing[OTHER_SHUT] * _sigmoid(-outputs[other + HIDDEN]) * clamp(outputs[other + SHUT] / 3, -1.0, 1.0)
    )
    logit += mixing[OWN_LIDS] * clamp((0.2 - openness(points, shaping.rings, eye)) / 0.1, -1.0, 1.0)
    return _sigmoid(logit + mixing[FOUND_LIDS] * clamp((SHUT_OPENNESS - found) / 0.1, -2.0, 1.0))


@inner
def _hidden_logit(
    shaping: Shaping,
    outputs: np.ndarray,
    points: np.ndarray,
    point_confidence: np.ndarray,
    part: int,
    inverse: complex,
) -> float:
    rings, mixing, logit = shaping.rings, shaping.mixing, float(outputs[part * STRIDE + HIDDEN])
    if part == MOUTH:
        trust = 0.0
        for i in range(rings[part, 0]):
            trust += point_confidence[rings[part, 1 + i]]
        return logit + mixing[MOUTH_HIDDEN_BIAS] + mixing[OWN_DOUBT] * (1 - trust / rings[part, 0])
    other_hidden = _sigmoid(outputs[(1 - part) * STRIDE + HIDDEN])
    logit += mixing[EYE_HIDDEN_BIAS] + mixing[OTHER_HIDDEN] * (2 * other_hidden - 1)
    if shaping.nose < 0:
        return logit
    first, second = corners(points, rings, part)
    nose, outwards = point(points, shaping.nose), inverse * (1 - 2 * part)
    past = min(((nose - first) * outwards).real, ((nose - second) * outwards).real)
    return max(logit, FAR_EYE_SLOPE * (past - FAR_EYE))


@inner
def _conclude(
    shaping: Shaping,
    outputs: np.ndarray,
    picture: np.ndarray,
    points: np.ndarray,
    point_confidence: np.ndarray,
    values: np.ndarray,
) -> bool:
    """Move the lids and lips, doubt hidden points, and fill `values`.

    Returns whether the mouth moved so far that its patch was badly placed.
    """
    rings, members, follow, _, mixing, summary = shaping
    centres, axis = _placing(points, rings)
    inverse = axis.conjugate() * (1 / (axis * axis.conjugate()).real)
    for part in range(3):
        centre = centres[part]
        hidden = _hidden_logit(shaping, outputs, points, point_confidence, part, inverse)
        inside = 0 <= centre.real <= picture.shape[1] - 1 and 0 <= centre.imag <= picture.shape[0] - 1
        values[HIDDEN_AT + part] = _sigmoid(hidden if inside and length(axis) >= SMALLEST_UNIT else _SURE)
        if part != MOUTH:
            values[CLOSURE_AT + part] = _closure(shaping, outputs, points, part, length(axis))

    wider = 0.0
    for part in range(3):
        at, centre, seen = part * STRIDE, centres[part], 1 - values[HIDDEN_AT + part]
        unit = MOUTH_LENGTH if part == MOUTH else EYE_LENGTH
        middle, gap = _opening(points, rings, part, follow, centre, inverse)
        found_middle, found_gap = unit * outputs[at + MIDDLE], unit * max(outputs[at + GAP], 0.0)
        first, second = corners(points, rings, part)
        width = length((second - first) * inverse)
        if part == MOUTH:  # an aligner is the better judge of all but a mouth that is wider than it thinks
            found_gap *= mixing[WIDE_GAIN]
            wide = _ramp(found_gap / max(width, NARROWEST_MOUTH) - mixing[WIDE_FROM], 0.0, 0.15)
            share = wide * _ramp(found_gap - gap, 0.0, 0.05)
        else:
            closure = values[CLOSURE_AT + part]
            least = SHUT_OPENNESS * width * _ramp(closure, 0.7, 0.5)
            found_gap = max(found_gap, least)
            at_odds = max(_ramp(abs(found_gap - gap), 0.04, 0.08), _ramp(gap, least + 1e-6, 0.0))
            share = max(mixing[LIDS], closure, at_odds)
            iris = complex(outputs[at + IRIS] * (1 - 2 * part), outputs[at + IRIS + 1]) * unit * axis
            iris *= (second - first).conjugate() * (1 / (length(second - first) ** 2 + 1e-6))
            values[IRIS_AT + 2 * part], values[IRIS_AT + 2 * part + 1] = iris.real, iris.imag
        share *= _ramp(seen, 0.3, 0.6)
        lower, wider = share * (found_middle - middle), share * (found_gap - gap) / 2
        for member in range(members[part, 0]):
            i = members[part, 1 + member]
            move = 1j * axis * (follow[i, CARRY] * lower + follow[i, PART_SIDE] * wider)
            points[i, 0] += move.real
            points[i, 1] += move.imag
            point_confidence[i] = min(point_confidence[i], 1 - follow[i, COVERED] * (1 - seen))
        if part != MOUTH and seen >= 0.5:
            _set_openness(points, rings, part, values[CLOSURE_AT + part])
        store(outputs, at, load(outputs, at, STRIDE) * seen)

    origin, at = (centres[0] + centres[1]) * 0.5, 2 * STRIDE + MOUTH_OUTPUTS
    for i in range(len(points)):
        place = (point(points, i) - origin) * inverse
        outputs[at + 2 * i], outputs[at + 2 * i + 1] = place.real, place.imag
    _summarise(summary, outputs, values)
    return 2 * wider > LOOK_AGAIN


@inner
def _summarise(summary: np.ndarray, inputs: np.ndarray, values: np.ndarray) -> None:
    """Two dense layers, each stored as its bias and then a row for each input. `inputs` ends in scratch."""
    count = len(inputs) - SUMMARY
    sums = load(summary, 0, SUMMARY)
    for i in range(count):
        sums += load(summary, (1 + i) * SUMMARY, SUMMARY) * inputs[i]
    store(inputs, count, maximum(sums, 0.0))
    sums = load(summary, (1 + count) * SUMMARY, SUMMARY)
    for i in range(SUMMARY):
        sums += load(summary, (2 + count + i) * SUMMARY, SUMMARY) * inputs[count + i]
    store(inputs, count, sums)
    for i in range(LOOK_AT, len(values)):
        value = inputs[count + i - LOOK_AT]
        values[i] = clamp(value, -1.0, 1.0) if i < BLENDSHAPES_AT else clamp(value, 0.0, 1.0)


def _types(*names: str) -> list[Any]:
    floats, table, bytes_ = np.zeros(1, np.float32), np.zeros((1, 1), np.float32), np.zeros(1, np.uint8)
    rings = table.astype(np.int32)
    examples = {
        "shaping": Shaping(rings, rings, table, 0, floats, floats),
        "network": Packed(table.astype(np.int64), floats.astype(np.uint32), floats.astype(np.int8), floats),
        **{"scratch": make_scratch(1), "bytes": bytes_, "flag": False, "points": table, "floats": floats},
    }
    return [PICTURE if name == "picture" else numba.typeof(examples[name]) for name in names]


_FIT = "picture", "flag", "points", "floats", "floats"


@entry_point(lambda: numba.boolean(*_types("network", "network", "bytes", "shaping", "scratch", *_FIT)))
def run_parts(
    eye: Packed,
    mouth: Packed,
    maps: np.ndarray,
    shaping: Shaping,
    scratch: Scratch,
    picture: np.ndarray,
    rgb: bool,
    points: np.ndarray,
    point_confidence: np.ndarray,
    values: np.ndarray,
) -> bool:
    _cut(shaping, scratch, picture, rgb, points)
    outputs = scratch.outputs
    for net, levels, at in (eye, scratch.eyes, np.int64(0)), (mouth, scratch.mouth, np.int64(MOUTH * STRIDE)):
        convolve(net.plan, net.offsets, net.weights, net.factors, levels, maps, outputs[at:])
    return _conclude(shaping, outputs, picture, points, point_confidence, values)


@entry_point(lambda: numba.boolean(*_types("flag", "shaping", "scratch", *_FIT)))
def step_parts(
    answered: bool,
    shaping: Shaping,
    scratch: Scratch,
    picture: np.ndarray,
    rgb: bool,
    points: np.ndarray,
    point_confidence: np.ndarray,
    values: np.ndarray,
) -> bool:
    """`run_parts` before the networks, or after them, for backends that run those themselves."""
    if answered:
        return _conclude(shaping, scratch.outputs, picture, points, point_confidence, values)
    _cut(shaping, scratch, picture, rgb, points)
    return False
