"""Sparing the model: while a face does not change, its last fit is carried along with its pixels."""

import cmath

import numpy as np

from edgealign.aligner import Aligner
from edgealign.fit import Fit, named
from edgealign.geometry import Square
from edgealign.kernels import anchor as kernel
from edgealign.picture import eight_bit_region

CHECK_FRAMES, CHECK_S = 16, 1.0  # the longest that a fit is carried before the model looks again
CLEARLY_BETTER = 0.05  # in quality
_UINT8 = np.dtype(np.uint8)


def make_bench(aligner: Aligner) -> kernel.Bench:
    mean_shape, depths = aligner.mean_shape, np.zeros(aligner.scheme.count)
    if aligner.scheme.shape_3d:
        head = np.array(aligner.scheme.shape_3d)
        depths = head[:, 2] * mean_shape.std(axis=0).sum() / (head[:, :2].std(axis=0).sum() + 1e-9)
    return kernel.make_bench(mean_shape, depths)


class Anchor:
    """One face's last fit by the model, before the eyes and the mouth were read."""

    def __init__(self, bench: kernel.Bench, rgb: bool) -> None:
        self._bench, self._rgb, self._key = bench, rgb, kernel.make_key(len(bench.depths))
        self._set_key, self._carry = kernel.set_key.unchecked(), kernel.carry.unchecked()
        self._fit: Fit | None = None
        self._key_quality, self._frames, self._seconds = 0.0, 0, 0.0

    @property
    def is_due(self) -> bool:
        """Whether the model should check the carried fit."""
        return self._frames >= CHECK_FRAMES or self._seconds >= CHECK_S

    def carry(self, picture: np.ndarray, elapsed_s: float) -> Fit | None:
        """The fit as it lies in this frame. None if there is none, or if the face has changed."""
        if (fit := self._fit) is None:
            return None
        points, trust = np.empty_like(fit.points), np.empty_like(fit.point_confidence)
        region, corner = self._region(picture, fit)
        square = self._carry(self._bench, self._key, region, self._rgb, corner, points, trust)
        if not square[2]:
            return None
        self._frames, self._seconds = self._frames + 1, self._seconds + elapsed_s
        return named(Fit, (points, trust, fit.confidence, named(Square, square), fit.quality, {}, fit.expert))

    def hold(self, picture: np.ndarray, fit: Fit, carried: Fit | None) -> Fit:
        """Take in the model's `fit`, and return the one to go on with.

        If the face has not changed, the model's new points differ from the `carried` ones only by its noise.
        So those stay, with the new confidences, unless the model has clearly done better this time.
        """
        points, trust, _, (x, y, side, roll), quality, _, expert = fit
        self._fit, self._frames, self._seconds = fit, 0, 0.0
        if carried is not None and quality < self._key_quality + CLEARLY_BETTER:
            self._key.trust[:] = trust
            return fit._replace(points=carried.points, square=carried.square)
        self._key_quality = quality
        region, corner = self._region(picture, fit)
        square = complex(x, y), cmath.rect(side, roll)
        self._set_key(self._bench, self._key, region, self._rgb, corner, points, trust, *square, not expert)
        return fit

    def _region(self, picture: np.ndarray, fit: Fit) -> tuple[np.ndarray, complex]:
        if picture.dtype == _UINT8:
            return picture, 0j
        region, corner = eight_bit_region(picture, fit.square, "rgb" if self._rgb else "bgr")
        return region, complex(*corner)
