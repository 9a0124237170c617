"""Dense layers to int8, with a scale for each output."""

import numpy as np
from torch import Tensor

from edgealign.models.arrays import Dense


def quantised(weight: Tensor, bias: Tensor) -> Dense:
    rows = weight.detach().flatten(0, -2).numpy()
    scale = np.maximum(np.abs(rows).max(1), 1e-12).astype(np.float32) / 127
    return Dense(np.rint(rows / scale[:, None]).astype(np.int8), scale, bias.detach().numpy().copy())


def dense_arrays(name: str, weight: Tensor, bias: Tensor) -> dict[str, np.ndarray]:
    return {f"{name}.{part}": array for part, array in quantised(weight, bias)._asdict().items()}
