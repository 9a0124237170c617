"""One run of the cascade's kernel, which both papers' locators are built on."""

import threading

import numpy as np

from edgealign.backends import RunCascade
from edgealign.fit import Fit, named
from edgealign.geometry import Square
from edgealign.kernels.cascade import ANY_EXPERT, Net, Scratch, Shape, Start, make_scratch

NO_TRACE = np.zeros((0, 0, 2), np.float32)
_NO_SQUARE = Square(0.0, 0.0, 0.0)


class _ThreadScratch(threading.local):
    scratch: Scratch

    def __init__(self, net: Net) -> None:
        self.scratch = make_scratch(net.plan, len(net.mean_shape) // 2)


class Runner:
    """Threads may share it."""

    def __init__(self, net: Net, rgb: bool) -> None:
        self.net, self._rgb, self._thread = net, rgb, _ThreadScratch(net)

    def square_start(self, square: Square, mirrored: bool = False) -> Start:
        return Start(self._rgb, mirrored, True, square, 0, ANY_EXPERT)

    def shape_start(self, layer: int, expert: int = ANY_EXPERT) -> Start:
        return Start(self._rgb, False, False, _NO_SQUARE, layer, expert)

    def new_points(self) -> np.ndarray:
        return np.empty((len(self.net.mean_shape) // 2, 2), np.float32)

    def fit(
        self,
        run: RunCascade,
        picture: np.ndarray,
        start: Start,
        points: np.ndarray,
        trace: np.ndarray = NO_TRACE,
    ) -> tuple[Fit, float]:
        """The fit, which takes over `points`, and its rough yaw in degrees."""
        trust = np.empty(len(points), np.float32)
        _, expert, confidence, quality, turn, x, y, side, roll = run(
            self.net, self._thread.scratch, picture, start, named(Shape, (points, trust, trace))
        )
        square = named(Square, (x, y, side, roll))
        return named(Fit, (points, trust, confidence, square, quality, {}, expert)), turn
