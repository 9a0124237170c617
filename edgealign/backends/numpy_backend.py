"""The networks in plain float32: slow, and easy to check by eye."""

from collections.abc import Callable

import numpy as np

from edgealign.backends.stepped import Regressor, stepped_cascade
from edgealign.models.weights import CascadeWeights, RegressorWeights


def cascade(weights: CascadeWeights) -> Callable[..., float]:
    return stepped_cascade([_regressor(regressor) for regressor in weights.regressors])


def _regressor(weights: RegressorWeights) -> Regressor:
    projection, hidden, output = ((layer.as_float(), layer.bias) if layer else None for layer in weights)
    inputs = (weights.hidden or weights.output).weight.shape[1]
    assert output is not None

    def regress(descriptors: np.ndarray, shape: np.ndarray) -> np.ndarray:
        values = descriptors.ravel()
        if projection:
            matrices = projection[0].reshape(len(descriptors), -1, descriptors.shape[1])
            values = np.maximum((matrices @ descriptors[:, :, None]).ravel() + projection[1], 0)
        values = np.concatenate([values, shape])[:inputs]
        if hidden:
            values = np.maximum(hidden[0] @ values + hidden[1], 0)
        return output[0] @ values + output[1]

    return regress
