"""Dense layers to int8, with a scale for each output."""

import numpy as np
from torch import Tensor


def dense_arrays(name: str, weight: Tensor, bias: Tensor) -> dict[str, np.ndarray]:
    rows = weight.detach().flatten(0, -2).numpy()
    scale = np.maximum(np.abs(rows).max(1), 1e-12).astype(np.float32) / 127
    return {
        f"{name}.weight": np.rint(rows / scale[:, None]).astype(np.int8),
        f"{name}.scale": scale,
        f"{name}.bias": bias.detach().numpy().copy(),
    }
