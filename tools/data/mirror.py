"""Which point becomes which when a face is mirrored."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from edgealign.errors import InputError

_TILTS_DEG = sorted(range(-40, 41, 4), key=abs)
_TOLERANCE = 0.15  # of the shape's RMS radius, for the worst point


def derive_mirror(mean_shape: np.ndarray) -> tuple[int, ...]:
    """The index of each point's mirror twin; a point on the midline is its own.

    The `(P, 2)` shape may lean by up to 40 degrees and be seen a little from one side.
    Raises InputError if it is not symmetric.
    """
    shape = np.asarray(mean_shape, np.float64)
    if shape.ndim != 2 or shape.shape[1] != 2 or len(shape) < 2:
        raise InputError(f"expected a mean shape of (P, 2) with at least 2 points, got {shape.shape}")
    if (unlabelled := ~np.isfinite(shape).all(axis=1)).any():
        raise InputError(f"point {unlabelled.argmax()} is labelled on no face, so its mirror twin is unknown")
    shape = shape - shape.mean(axis=0)
    shape /= np.sqrt((shape**2).sum(axis=1).mean()) or 1.0

    # Each extra degree of lean must pay for itself, or a shape with two axes could flip about the wrong one.
    tries = {tilt: _match(shape, _reflected(shape, tilt)) for tilt in _TILTS_DEG}
    twins, misses = tries[min(tries, key=lambda tilt: tries[tilt][1].mean() + 1e-4 * abs(tilt))]
    if len(shape) > 4:  # Fewer points fit any linear map.
        for _ in range(3):  # A linear map also takes up the shear of a turned head.
            twins, misses = _match(shape, shape @ np.linalg.lstsq(shape, shape[twins], rcond=None)[0])
    unpaired = (twins[twins] != np.arange(len(twins))) | (misses > _TOLERANCE)
    if unpaired.any():
        worst = np.where(unpaired, misses, -1).argmax()
        raise InputError(
            f"the mean shape is not symmetric: point {worst} has no mirror twin; "
            "list the pairs as `mirror` in the scheme"
        )
    return tuple(twins.tolist())


def _reflected(shape: np.ndarray, tilt_deg: float) -> np.ndarray:
    across = np.array([np.cos(np.radians(tilt_deg)), np.sin(np.radians(tilt_deg))])
    return shape - 2 * np.outer(shape @ across, across)


def _match(shape: np.ndarray, mirrored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each mirrored point, the point that it lands on and by how far it misses."""
    squared = ((mirrored[:, None] - shape[None]) ** 2).sum(axis=2)
    rows, twins = linear_sum_assignment(squared + squared.T)
    return twins, np.sqrt(squared[rows, twins])
