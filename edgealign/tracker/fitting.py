"""Fitting a face from where it was or from the detector's square, and judging whether it is a face."""

import math

import numpy as np

from edgealign.aligner import Aligner
from edgealign.fit import Fit
from edgealign.geometry import Square
from edgealign.kernels import motion
from edgealign.kernels.anchor import carry, set_key
from edgealign.picture import check_image
from edgealign.tracker.anchor import Anchor, make_bench
from edgealign.tracker.track import Track

# A fit that moves further, in face sizes, or keeps less of its quality, is checked and not just believed.
STEADY_MOVE, STEADY_QUALITY = 0.05, 0.8
# As shares of `min_confidence`. Clutter can pass for a face, but few of its points are then sure.
QUALITY_TO_START, QUALITY_TO_KEEP = 0.5, 0.2
REFITS, WORTH_REFITTING = 3, 0.4
MOST_DOUBT = 0.01  # over `min_confidence`, which gives 0.02 by default
SUREST_SCORE = 0.995


class Fitter:
    def __init__(self, aligner: Aligner, min_confidence: float) -> None:
        self._aligner, self._min_confidence = aligner, min_confidence
        self._bench = make_bench(aligner)
        self._mean_shape = np.ascontiguousarray(aligner.mean_shape, np.float32)
        self._moved, self._next_start = motion.moved.unchecked(), motion.next_start.unchecked()
        for kernel in motion.advance, set_key, carry:
            kernel.compiled()  # now, rather than stall the frame in which a face first shows
        if aligner.head_names:
            motion.mean_of_run.compiled()

    def follow(self, frame: np.ndarray, track: Track, elapsed_s: float) -> tuple[Fit, bool, bool]:
        """The track's face in this frame, whether that fit is steady, and whether the first try was."""
        pipeline, anchor, picture = self._aligner.pipeline, track.anchor, check_image(frame)
        carried = anchor.carry(picture, elapsed_s) if anchor else None
        if anchor and carried and not anchor.is_due:
            return pipeline.read_parts(picture, carried), True, True
        first = pipeline.fit(picture, track.start.copy(), track.fit, False)
        moved = self._moved(track.start, first.points, self._mean_shape)
        if moved < STEADY_MOVE and self._holds(track, first):
            track.anchor = anchor or Anchor(self._bench, self._aligner.color == "rgb")
            return pipeline.read_parts(picture, track.anchor.hold(picture, first, carried)), True, True
        track.anchor, first = None, pipeline.read_parts(picture, first)
        again, settled = self._refitted(frame, first)
        if settled and self._holds(track, again):
            return again, True, False
        tries = (again, settled), self.from_square(frame, track.expected(elapsed_s)), (first, False)
        best, settled = max(tries, key=lambda tried: tried[0].quality)
        return best, settled and self._holds(track, best), False

    def from_square(self, frame: np.ndarray, square: Square) -> tuple[Fit, bool]:
        """The fit, and whether it has stopped moving."""
        fit = self._aligner.fit_square(frame, square)
        if fit.confidence < WORTH_REFITTING * self._min_confidence:
            return fit, False  # fitting again and again would talk the model into a face
        return self._refitted(frame, fit)

    def is_face(self, fit: Fit, quality_share: float) -> bool:
        least = self._min_confidence
        return fit.confidence >= least and fit.quality >= quality_share * least

    def doubt(self, fit: Fit, score: float) -> float:
        """How likely it is that the aligner and the detector are both wrong. Up to 1 passes for a face.

        A real face has some points that are all but certain, even in profile or behind a mask, and a pattern
        that looks like a face has none. So the aligner is heard through the best quarter of its points.
        """
        best = np.sort(fit.point_confidence)[-math.ceil(len(fit.points) / 4) :]
        unsure = 1 - float(best.sum()) / len(best)
        return unsure * math.sqrt(1 - min(score, SUREST_SCORE)) * self._min_confidence / MOST_DOUBT

    def _holds(self, track: Track, fit: Fit) -> bool:
        return fit.quality >= STEADY_QUALITY * track.fit.quality and self.is_face(fit, QUALITY_TO_KEEP)

    def _refitted(self, frame: np.ndarray, fit: Fit) -> tuple[Fit, bool]:
        """Fit again from `fit` until it stops moving, so that the next frame does not jump."""
        start = np.empty_like(self._mean_shape)
        for _ in range(REFITS):
            self._next_start(fit.points, self._mean_shape, start)
            fit = self._aligner.fit_shape(frame, start)
            if self._moved(start, fit.points, self._mean_shape) < STEADY_MOVE:
                return fit, True
        return fit, False
