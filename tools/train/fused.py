"""torch.compile where it pays: on a GPU, for the training batch."""

import functools
from collections.abc import Callable
from typing import Any

import torch

_fusing = False


def fuse_from_now(on: bool) -> None:
    """The loop turns this on for training steps on a GPU. Other batch sizes would each compile again."""
    global _fusing
    _fusing = on


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.cache
    def compiled() -> Callable[..., Any]:
        torch._dynamo.config.recompile_limit = 64
        return torch.compile(function, dynamic=False)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return (compiled() if _fusing else function)(*arguments)

    return call
