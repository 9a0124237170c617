"""A whole model in PyTorch, fed by the device's own crop: what the backends are held against."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import typeof, types
from torch import Tensor

from edgealign.kernels.compile import entry_point
from edgealign.kernels.crop import PICTURE, crop_view, make_canvas, view_of_shape
from edgealign.models.layout import RefinerLayout, View
from edgealign_tools.train.cascade_network import CascadeNetwork

_VIEW = types.UniTuple(types.float64, 4)
_crop = entry_point(
    lambda: types.void(PICTURE, types.boolean, _VIEW, types.int64, types.boolean, typeof(make_canvas(16)))
)(crop_view.py_func)
device_view = entry_point(lambda: _VIEW(types.float32[::1], types.float32[::1], types.int64, types.float64))(
    view_of_shape.py_func
)


def device_crop(picture: np.ndarray, view: list[float], size: int, rough: bool = False) -> np.ndarray:
    canvas = make_canvas(size)
    _crop(np.atleast_3d(picture), False, tuple(view), size, rough, canvas)
    return canvas.crop[: size * size].reshape(size, size)


class TorchModel(NamedTuple):
    cascade: CascadeNetwork
    refiners: list[Any]

    @torch.no_grad()
    def layer_shapes(self, pictures: list[np.ndarray], boxes: np.ndarray) -> np.ndarray:
        """`(faces, steps, P, 2)`, as `Aligner.layer_shapes` gives for each 8-bit picture and its box."""

        views = self.cascade.layout.views

        def crops(placed: list[Any], size: int, rough: bool = False) -> Tensor:
            pairs = zip(pictures, placed, strict=True)
            return torch.from_numpy(np.stack([device_crop(*pair, size, rough) for pair in pairs])).float()

        def camera(placed: Tensor, view: View, shapes: Tensor) -> Tensor:
            follows = view.follows_shape and view is not views[0]
            exact = _device_views(shapes, self.cascade.mean_shape, view) if follows else placed.tolist()
            return crops(exact, view.size, view.size < views[-1].size)

        low, high = torch.tensor(boxes, dtype=torch.float32).split(2, 1)
        side = (high - low).prod(1, keepdim=True).sqrt()
        shapes = self.cascade(camera, torch.cat([(low + high) / 2, side, 0 * side], 1)).shapes
        for refiner in self.refiners:
            seen = crops(_device_views(shapes[-1], refiner.mean_shape, refiner.layout), refiner.layout.size)
            shapes.append(refiner.refine(lambda *_, seen=seen: seen, shapes[-1]))
        return torch.stack(shapes, 1).numpy()


def _device_views(shapes: Tensor, mean_shape: Tensor, layout: View | RefinerLayout) -> list[Any]:
    """The device's views, to the last bit, so that both sides' crops round alike."""
    placing = mean_shape.numpy().ravel(), layout.size, layout.span
    return [device_view(shape.numpy().ravel(), *placing) for shape in shapes]
