"""The Deep Regression cascade as a locator: from a square, or from an earlier shape, to a fit."""

import numpy as np

from edgealign.backends.plan import make_net
from edgealign.fit import Fit
from edgealign.geometry import Square
from edgealign.kernels.cascade import ANY_EXPERT, Start
from edgealign.models.weights import CascadeWeights
from edgealign.stages.context import Context
from edgealign.stages.runner import Runner

# An expert keeps a face until it has turned this far past the border. Both are trained well beyond that.
HYSTERESIS_DEG = 5.0


class Cascade:
    def __init__(self, weights: CascadeWeights, context: Context) -> None:
        layout = weights.layout
        net = make_net(layout.views, weights.mean_shape, weights.shape_in_box, layout.turned)
        if weights.turn is not None:
            mirror = np.array(context.scheme.mirror, np.int32)
            net = net._replace(
                turn=weights.turn.flatten(), mirror=mirror, turned_deg=float(layout.turned_deg)
            )
        self._runner, self._run = Runner(net, context.rgb), context.backend.cascade(weights)
        self._steps, self._entry = len(layout.layers()), layout.first_tracking_layer()
        self._entries = {n: self._runner.shape_start(self._entry, n) for n in (-1, 0, 1, ANY_EXPERT)}
        self._border_deg = layout.turned_deg if layout.turned else None

    def from_square(self, picture: np.ndarray, square: Square, mirrored: bool = False) -> Fit:
        """If `mirrored`, it sees the picture's mirror image, and coordinates in and out are that image's."""
        return self._fit(picture, self._runner.square_start(square, mirrored), self._runner.new_points())

    def from_shape(self, picture: np.ndarray, points: np.ndarray, last: Fit | None = None) -> Fit:
        return self._fit(picture, self._entries[last.expert if last else ANY_EXPERT], points)

    def layer_shapes(self, picture: np.ndarray, square: Square, starts: np.ndarray | None) -> np.ndarray:
        runner = self._runner
        points, plan = runner.new_points(), runner.net.plan[: self._steps]
        trace = np.empty((self._steps, *points.shape), np.float32)
        runner.fit(self._run, picture, runner.square_start(square), points, trace)
        if starts is not None:
            for t in np.flatnonzero(plan["opens_view"] & plan["follows_shape"]).tolist():
                runner.fit(self._run, picture, runner.shape_start(t), starts[t - 1].copy(), trace)
        return trace

    def _fit(self, picture: np.ndarray, start: Start, points: np.ndarray) -> Fit:
        """A face that ends well inside another expert's range is fitted again by that expert."""
        fit, turn = self._runner.fit(self._run, picture, start, points)
        if self._border_deg is None or (other := _expert(turn, fit.expert, self._border_deg)) == fit.expert:
            return fit
        start = self._entries[other]._replace(mirrored=start.mirrored)
        again, turn = self._runner.fit(self._run, picture, start, fit.points.copy())
        disowned = _expert(turn, other, self._border_deg) != other
        return fit if disowned and fit.quality > again.quality else again


def _expert(turn_deg: float, current: int, border_deg: float) -> int:
    side = 1 if turn_deg > 0 else -1
    return (
        side if abs(turn_deg) > border_deg + (-HYSTERESIS_DEG if side == current else HYSTERESIS_DEG) else 0
    )
