"""The arithmetic of following a face from frame to frame: where a shape lies, and smoothing.

A position is the complex number `x + iy`, so a turn with a change of size is one multiplication.

Smoothing splits a frame's change into the head's shift, its turn and growth, and what is left for each
point. Each of these channels is a Kalman filter that measures its own noise. It averages for a long time
while changes look like that noise, and lets go at once when one is too large, or too one-sided, to be noise.
"""

import math

import numpy as np

from edgealign.kernels.compile import entry_point, inner

PULL_TO_MEAN = 0.5
_RADIUS = 0.4  # of a typical point from the centre, in boxes

STILL_AVERAGE_S = 1.0
DRIFT_AVERAGE_S = 0.1
# Squared changes, in units of the noise's variance, beyond which a change counts as motion.
JUMP_GATE = 9.0
DRIFT_GATE = 1.2
# Noise as a share of the face's size. The ceilings bound how far smoothing can ever trail.
NOISE_FLOOR = 0.0003
HEAD_NOISE_CEILING = 0.003
POINT_NOISE_CEILING = 0.007
NOISE_RATE = 0.06

SPEED_AVERAGE_S = 0.15

HEAD_ROWS = 3  # after the points' rows: the head's shift, its turn and growth, and its unsmoothed path
_SHAPE, _LAG, _STEP, _DRIFT, _UNCERTAINTY, _NOISE = range(6)
_CENTRE, _AXIS, _TURN = _SHAPE, _LAG, _DRIFT  # in the path's row

_READ_POINTS = "Array(float32, 2, 'C', readonly=True)"
_POINTS = "float32[:, ::1]"


def new_filter(points: np.ndarray) -> np.ndarray:
    """The state of `advance` for a face first seen at `points`."""
    state = np.zeros((len(points) + HEAD_ROWS, 6), np.complex128)
    state[:-HEAD_ROWS, _SHAPE] = points @ np.array([1, 1j])
    state[:, _UNCERTAINTY] = 1
    state[:-HEAD_ROWS, _NOISE] = (POINT_NOISE_CEILING / 2) ** 2
    state[-HEAD_ROWS:, _NOISE] = (HEAD_NOISE_CEILING / 2) ** 2
    return state


@inner
def at(points: np.ndarray, index: int) -> complex:
    return complex(np.float64(points[index, 0]), np.float64(points[index, 1]))


@inner
def squared(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@inner
def times(z: complex, factor: float) -> complex:
    return complex(z.real * factor, z.imag * factor)


@inner
def turn_between(old_axis: complex, axis: complex) -> complex:
    """The turn and growth by which `axis` is `old_axis * (1 + turn)`."""
    return times((axis - old_axis) * old_axis.conjugate(), 1 / squared(old_axis))


@inner
def fitted_square(points: np.ndarray, mean_shape: np.ndarray) -> tuple[complex, complex]:
    """The least-squares `centre + axis * mean_shape` through `points`."""
    count = len(points)
    middle = mean_middle = axis = 0j
    spread = 0.0
    for i in range(count):
        point, mean = at(points, i), at(mean_shape, i)
        middle += point
        mean_middle += mean
        axis += point * mean.conjugate()
        spread += squared(mean)
    middle, mean_middle = times(middle, 1 / count), times(mean_middle, 1 / count)
    axis -= times(middle * mean_middle.conjugate(), count)
    axis = times(axis, 1 / max(spread - count * squared(mean_middle), 1e-12))
    return middle - axis * mean_middle, axis


@entry_point(f"float64({_READ_POINTS}, {_READ_POINTS}, {_READ_POINTS})")
def moved(before: np.ndarray, points: np.ndarray, mean_shape: np.ndarray) -> float:
    """How far the face as a whole has shifted, turned and grown from `before`, in face sizes."""
    centre, axis = fitted_square(points, mean_shape)
    old_centre, old_axis = fitted_square(before, mean_shape)
    move = squared(centre - old_centre) + squared(times(axis - old_axis, _RADIUS))
    return math.sqrt(move / max(squared(axis), 1e-12))


@inner
def _draw_in(points: np.ndarray, shape: np.ndarray, step: complex, turn: complex, start: np.ndarray) -> None:
    """`points`, drawn towards `shape`, moved by `step`, and turned and grown by the factor `1 + turn`.

    Local features cannot see a point slide along an edge, so a shape fed back whole would come apart.
    """
    centre, axis = fitted_square(points, shape)
    middle = 0j
    for i in range(len(points)):
        middle += at(points, i)
    middle = times(middle, 1 / len(points))
    for i in range(len(points)):
        point = at(points, i)
        point += times(centre + axis * at(shape, i) - point, PULL_TO_MEAN)
        point += step + turn * (point - middle)
        start[i, 0], start[i, 1] = point.real, point.imag


@inner
def _expected(change: complex, last: complex) -> complex:
    """Only a change made twice running is expected again: a single jump is as likely to stop."""
    return change if 4 * squared(change - last) < squared(change + last) else 0j


@entry_point(f"void({_READ_POINTS}, {_READ_POINTS}, {_POINTS})")
def next_start(points: np.ndarray, mean_shape: np.ndarray, start: np.ndarray) -> None:
    """Write where another fit in the same frame should `start`."""
    _draw_in(points, mean_shape, 0j, 0j, start)


@inner
def _gain(channel: np.ndarray, change: complex, ceiling: float, wander: float, drift_rate: float) -> float:
    """The share of `change`, which is in face sizes, that one channel follows."""
    noise = channel[_NOISE].real
    drift = channel[_DRIFT] + times(change - channel[_DRIFT], drift_rate)
    jump_excess = max(squared(change) / noise - JUMP_GATE, 0.0)
    drift_excess = max(squared(drift) / noise - DRIFT_GATE * max(1.0, 3.5 * drift_rate), 0.0)
    uncertainty = channel[_UNCERTAINTY].real + wander + jump_excess + drift_excess
    gain = uncertainty / (uncertainty + 1)

    # Steady motion has no second difference; that of white noise has six times its variance.
    step = change - channel[_LAG]
    sample = min(squared(step - channel[_STEP]) / 6, 4 * noise)
    channel[_NOISE] = min(max(noise + NOISE_RATE * (sample - noise), NOISE_FLOOR**2), ceiling**2)
    channel[_STEP] = step
    channel[_LAG] = times(change, 1 - gain)
    channel[_DRIFT] = times(drift, 1 - gain * gain)
    channel[_UNCERTAINTY] = gain
    return gain


@inner
def smooth(
    state: np.ndarray, points: np.ndarray, size: float, elapsed_s: float, smoothed: np.ndarray
) -> None:
    """Take in a frame's `points`, and write the `smoothed` shape, which may be the same array."""
    count = len(points)
    middle = shift = turn = 0j
    for i in range(count):
        middle += state[i, _SHAPE]
        shift += at(points, i) - state[i, _SHAPE]
    middle, shift = times(middle, 1 / count), times(shift, 1 / count)
    spread = 1e-12
    for i in range(count):
        arm = state[i, _SHAPE] - middle
        turn += (at(points, i) - state[i, _SHAPE]) * arm.conjugate()
        spread += squared(arm)
    turn = times(turn, 1 / spread)

    per_size = 1 / max(size, 1e-6)
    wander = (elapsed_s / STILL_AVERAGE_S) ** 2
    drift_rate = 1 - math.exp(-elapsed_s / DRIFT_AVERAGE_S)
    swing = times(turn, math.sqrt(spread / count) * per_size)
    shift_gain = _gain(state[count], times(shift, per_size), HEAD_NOISE_CEILING, wander, drift_rate)
    turn_gain = _gain(state[count + 1], swing, HEAD_NOISE_CEILING, wander, drift_rate)
    for i in range(count):
        old = state[i, _SHAPE]
        turned = turn * (old - middle)
        own = at(points, i) - old - shift - turned
        own_gain = _gain(state[i], times(own, per_size), POINT_NOISE_CEILING, wander, drift_rate)
        new = old + times(shift, shift_gain) + times(turned, turn_gain) + times(own, own_gain)
        state[i, _SHAPE] = new
        smoothed[i, 0], smoothed[i, 1] = new.real, new.imag


@entry_point(
    f"complex128(complex128[:, ::1], {_POINTS}, {_READ_POINTS}, {_POINTS}, float64, complex128, boolean)"
)
def advance(
    state: np.ndarray,
    start: np.ndarray,
    mean_shape: np.ndarray,
    points: np.ndarray,
    elapsed_s: float,
    velocity: complex,
    smoothing: bool,
) -> complex:
    """Take in a frame's `points`, smooth them in place, and write where the next fit should `start`.

    It returns the new `velocity`, in pixels a second.
    """
    centre, axis = fitted_square(points, mean_shape)
    size, path = math.sqrt(squared(axis)), state[len(state) - 1]
    step = turn = 0j
    if squared(path[_AXIS]) > 1e-12:
        step = centre - path[_CENTRE]
        turn = turn_between(path[_AXIS], axis)
    next_step, next_turn = _expected(step, path[_STEP]), _expected(turn, path[_TURN])
    path[_CENTRE], path[_AXIS], path[_STEP], path[_TURN] = centre, axis, step, turn

    smoothed = points if smoothing else start
    smooth(state, points, size, elapsed_s, smoothed)
    _draw_in(smoothed, mean_shape, next_step, next_turn, start)
    velocity += times(next_step - times(velocity, elapsed_s), 1 / (elapsed_s + SPEED_AVERAGE_S))
    return velocity


@entry_point("void(float32[:, ::1], float64, float32[::1])")
def mean_of_run(rows: np.ndarray, noise: float, means: np.ndarray) -> None:
    """For each column, the mean from the first row down to the last of those within `noise` of it."""
    for column in range(len(means)):
        total, count = rows[0, column], 1
        while count < len(rows) and abs(rows[count, column] - rows[0, column]) <= noise:
            total += rows[count, column]
            count += 1
        means[column] = total / count
