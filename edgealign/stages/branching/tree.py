"""Branching cascaded regression (branching paper, section 3.3) as a locator.

It is a cascade whose regressors are the nodes of a binary tree, and it always starts from a shape.
"""

import cmath
import functools
import threading
from typing import NamedTuple

import numpy as np

from edgealign.backends import Backend, RunCascade
from edgealign.backends.packing import joined, pack_projection
from edgealign.backends.plan import make_net
from edgealign.backends.stepped import stepped_cascade
from edgealign.fit import Fit
from edgealign.geometry import Square
from edgealign.kernels.branching import describe_node, update_state
from edgealign.kernels.cascade import SHAPE_GAIN
from edgealign.models.branching_weights import BranchingWeights
from edgealign.stages.branching.fiducials import Fiducials
from edgealign.stages.branching.reconstruction import Reconstruction
from edgealign.stages.context import Context
from edgealign.stages.runner import Runner


class _Route(NamedTuple):
    """What each level hands to the next, beside the shape."""

    nodes: list[int]
    visibilities: np.ndarray


class _ThreadScratch(threading.local):
    def __init__(self, descriptor_values: int, inputs: int, point_count: int) -> None:
        self.arrays = (
            np.zeros(descriptor_values, np.int16),
            np.zeros((1, inputs), np.float32),
            np.zeros(3 * point_count + 1, np.float32),
        )


class _Level:
    def __init__(self, weights: BranchingWeights, t: int, backend: Backend) -> None:
        view, level = [(view, level) for view in weights.layout.views for level in view.levels][t]
        (projection, nodes), count = weights.levels[t], len(weights.mean_shape)
        self._t, self._branches = t, level.branches
        self._trust = weights.trust.T.copy() if t == len(weights.levels) - 1 else None
        self._gain = view.size * view.span / (SHAPE_GAIN * level.cell_px)  # from a state's units to cells
        self._state = slice(count * level.kept, count * (level.kept + 3))
        packed = [joined([part], part.dtype.type) for part in pack_projection(projection)]
        self._nodes = [
            ((*packed, *node.trees), backend.matrix(node.ridge), (node.mean, node.basis, node.basis.T.copy()))
            for node in nodes
        ]
        self._describe, self._update = describe_node.compiled(), update_state.compiled()
        self._thread = _ThreadScratch(count * projection.weight.shape[1], level.inputs(count), count)

    def regress(self, route: _Route, descriptors: np.ndarray, shape: np.ndarray) -> np.ndarray:
        t, (nodes, visibilities) = self._t, route
        (features, ridge, model), (levels, d, outputs) = self._nodes[nodes[t]], self._thread.arrays
        self._describe(descriptors, shape, visibilities[t], *features, levels, d)
        regressed = ridge(d)
        self._update(d[0, self._state], regressed, *model, self._gain, outputs, visibilities[t + 1])
        gate = regressed.item(-1)
        nodes[t + 1] = 2 * nodes[t] + (gate >= 0) if self._branches else nodes[t]
        if self._trust is not None:
            outputs[len(shape) : -1] = (
                self._trust[0] * visibilities[t + 1] + self._trust[1] * gate + self._trust[2]
            )
            outputs[-1] = gate
        return outputs


class Branching:
    def __init__(self, weights: BranchingWeights, context: Context) -> None:
        backend, self._count, self._rgb = context.backend, context.scheme.count, context.rgb
        net = make_net(weights.layout.crops(), weights.mean_shape, weights.shape_in_box)
        self._runner = Runner(net, context.rgb)
        self._levels = [_Level(weights, t, backend).regress for t in range(len(weights.levels))]
        self._root = self._runner.shape_start(0)  # only the root knows the way down
        self._shape_in_box = weights.shape_in_box
        reconstruction = Reconstruction(weights.reconstruction, backend) if weights.reconstruction else None
        self._fiducials = Fiducials(weights.fiducials, reconstruction, backend) if weights.fiducials else None
        self._new_descent()  # loads the kernel now, and not at the first face

    def from_square(self, picture: np.ndarray, square: Square) -> Fit:
        return self.from_shape(picture, self._start(picture, square))

    def from_shape(self, picture: np.ndarray, points: np.ndarray, last: Fit | None = None) -> Fit:
        return self._runner.fit(self._new_descent(), picture, self._root, points)[0]

    def layer_shapes(self, picture: np.ndarray, square: Square, starts: np.ndarray | None) -> np.ndarray:
        """The starting shape, then each level's."""
        runner, descent = self._runner, self._new_descent()
        shapes = np.empty((len(self._levels) + 1, self._count, 2), np.float32)
        shapes[0] = self._start(picture, square)
        runner.fit(descent, picture, self._root, shapes[0].copy(), shapes[1:])
        if starts is not None:
            for t in np.flatnonzero(runner.net.plan["opens_view"]).tolist():
                runner.fit(descent, picture, runner.shape_start(t), starts[t].copy(), shapes[1:])
        return shapes

    def _new_descent(self) -> RunCascade:
        steps = len(self._levels) + 1
        route = _Route([0] * steps, np.zeros((steps, self._count), np.float32))
        return stepped_cascade([functools.partial(level, route) for level in self._levels])

    def _start(self, picture: np.ndarray, square: Square) -> np.ndarray:
        (x, y, side, roll), fiducials = square, self._fiducials
        shape = fiducials.shape_in_box(picture, self._rgb, square) if fiducials else self._shape_in_box
        return (shape.view(np.complex64) * cmath.rect(side, roll) + complex(x, y)).view(np.float32)
