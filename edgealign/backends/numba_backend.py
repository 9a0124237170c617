"""The default backend: int8 and packed bits, in one compiled call for each stage."""

import functools
from collections.abc import Callable

import numpy as np

from edgealign.backends.plan import padded
from edgealign.kernels.cascade import aligned, run_cascade
from edgealign.kernels.dense import LANES
from edgealign.kernels.features import ONE
from edgealign.models.weights import CascadeWeights, Dense


def cascade(weights: CascadeWeights) -> Callable[..., float]:
    parts = []
    for (_, layer), regressor in zip(weights.layout.layers(), weights.regressors, strict=True):
        if regressor.projection:
            weight, scale, bias = regressor.projection
            blocks = weight.reshape(-1, LANES, weight.shape[1]).transpose(0, 2, 1)
            parts.append((blocks, np.concatenate([scale / ONE, bias])))
        if regressor.hidden:
            parts.append(pack_dense(regressor.hidden))
        parts.append(pack_dense(regressor.output, padded(layer.hidden) - layer.hidden))
    matrices, factors = zip(*parts, strict=True)
    return functools.partial(run_cascade.compiled(), joined(matrices, np.int8), joined(factors, np.float32))


def pack_dense(layer: Dense, extra_inputs: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The weights and factors of `kernels.dense.dense`."""
    extra = padded(len(layer.bias)) - len(layer.bias)
    matrix = np.pad(layer.weight, ((0, extra), (0, extra_inputs))).T
    return matrix, np.pad(np.stack([layer.scale, layer.bias]), ((0, 0), (0, extra)))


def joined(arrays: tuple[np.ndarray, ...] | list[np.ndarray], dtype: type) -> np.ndarray:
    result = aligned(sum(array.size for array in arrays), dtype)
    return np.concatenate([array.ravel() for array in arrays], out=result)
