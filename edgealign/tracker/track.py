"""One followed face."""

import math

import numpy as np

from edgealign.fit import Fit
from edgealign.geometry import Square
from edgealign.kernels import motion
from edgealign.tracker.anchor import Anchor
from edgealign.tracker.appearance import Appearance
from edgealign.tracker.belief import Belief
from edgealign.tracker.heads import History, SmoothedHeads

COAST_S = 0.7  # the time in which a hidden face is thought to slow down
SAME_HEAD = 0.6  # in face sizes


class Track:
    """What is remembered of one face. It is reported only while it is seen and holds one of the places."""

    def __init__(self, fit: Fit, belief: Belief, image: np.ndarray, mean_shape: np.ndarray) -> None:
        self.id: int | None = None  # given when the caller first meets this face
        self.fit = fit  # the last in which it was seen
        self.belief = belief
        self.appearance = Appearance(image, fit)
        self.start = fit.points.copy()  # where the next frame's fit begins
        self.anchor: Anchor | None = None  # the fitter makes it, and drops it at a sudden change
        self.has_place = self.dropped = False
        self.hidden_s = 0.0  # which runs slowly while there is reason to think that it is still there
        self.turned_away = False  # it is hidden, but the detector sees a head in its place
        self._velocity = self._coasted = 0j  # in pixels, as `x + iy`
        self._filter: np.ndarray | None = None  # dropped at a break, so that no smoothing reaches across
        self._history: History = ()
        self._has_heads = bool(fit.heads)
        self._mean_shape = np.ascontiguousarray(mean_shape, np.float32)
        self._advance = motion.advance.unchecked()

    def advance(self, fit: Fit, elapsed_s: float, smooth: bool) -> Fit:
        """Move on to this frame's `fit`, and return it as it is reported. Smoothing overwrites its points."""
        if self._filter is None:
            self._filter, self._history = motion.new_filter(fit.points), ()
            self.hidden_s, self._coasted, self.turned_away = 0.0, 0j, False
        self.fit = fit
        self._velocity = self._advance(
            self._filter, self.start, self._mean_shape, fit.points, elapsed_s, self._velocity, smooth
        )
        if not (self._has_heads and smooth):
            return fit
        heads = SmoothedHeads(fit.heads, elapsed_s, self._history)
        self._history = heads.history
        return fit.with_heads(heads)

    def coast(self, elapsed_s: float, ageing: float) -> None:
        """Pass a frame unseen, of which the share `ageing` counts towards being forgotten."""
        self._coasted = self._travel(elapsed_s)
        self._velocity *= math.exp(-elapsed_s / COAST_S)
        self.hidden_s += ageing * elapsed_s
        self._filter = self.anchor = None

    def note_heads(self, heads: list[Square]) -> None:
        """While it is hidden: keep up with the head in its place, if the detector's `heads` hold one."""
        expected = self.expected(0)
        head = min(heads, key=expected.distance, default=None)
        self.turned_away = head is not None and head.distance(expected) < SAME_HEAD
        if head is not None and self.turned_away:
            self._coasted = complex(head.x - self.fit.square.x, head.y - self.fit.square.y)
            self._velocity = 0j

    def expected(self, elapsed_s: float) -> Square:
        travel = self._travel(elapsed_s)
        return self.fit.square.moved(travel.real, travel.imag)

    def _travel(self, elapsed_s: float) -> complex:
        return self._coasted + self._velocity * COAST_S * -math.expm1(-elapsed_s / COAST_S)


Seen = dict[Track, Fit]
