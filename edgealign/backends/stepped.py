"""A cascade whose regressors run outside the kernels, between their steps."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgealign.kernels.cascade import Scratch, step_cascade

# From float32 descriptors, (groups, values), and the flat shape input, to a layer's flat outputs.
Regressor = Callable[[np.ndarray, np.ndarray], np.ndarray]


def stepped_cascade(regressors: Sequence[Regressor]) -> Callable[..., float]:
    step = step_cascade.unchecked()
    return lambda *arguments: _run(step, regressors, *arguments)


def _run(
    step: Any,
    regressors: Sequence[Regressor],
    plan: np.ndarray,
    mean: np.ndarray,
    scratch: Scratch,
    *rest: Any,
) -> float:
    first, values = rest[2], scratch.values
    for t, (groups, length) in list(enumerate(plan[["groups", "values"]].tolist()))[first:]:
        step(plan, mean, scratch, *rest, t)
        count = groups * length
        outputs = regressors[t](values[:count].reshape(groups, length), values[count : count + len(mean)])
        values[: len(outputs)] = outputs
    return step(plan, mean, scratch, *rest, len(plan))
