"""Host tools that train, export, verify and score edgealign models."""

import importlib.util

from edgealign.errors import EdgealignError


def require_host_extra() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "sklearn"))):
        raise EdgealignError(
            "this needs PyTorch and scikit-learn: in a clone of edgealign, run pip install '.[host]'"
        )
