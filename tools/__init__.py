"""Host tools that train, export, verify and score edgealign models."""

import importlib.util

from edgealign.errors import EdgealignError


def require_host_extra() -> None:
    if importlib.util.find_spec("torch") is None:
        raise EdgealignError("this needs PyTorch: in a clone of edgealign, run pip install '.[host]'")
