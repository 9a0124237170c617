"""The Deep Regression network (section III) in PyTorch."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from edgealign.models.layout import CascadeLayout, Layer, Sizes, View
from edgealign_tools.networks.features import LocalFeatures, Maps
from edgealign_tools.networks.fused import fused, half_precision
from edgealign_tools.networks.geometry import (
    Camera,
    Shot,
    frame_of_shape,
    from_view,
    place,
    shape_input,
    to_view,
    view_of_frame,
)

OVERLAP_DEG = 7  # noise on the yaw that chooses an expert in training, so each learns past its border


class Pass(NamedTuple):
    shapes: list[Tensor]  # each layer's, in the picture's pixels
    point_logits: Tensor
    face_logits: Tensor
    activity: Tensor  # for each layer, about what share of its projection's outputs are not zero
    turned: Tensor  # which faces went to the expert for turned heads


class Regressor(nn.Module):
    """r_t of eq. 4, after a small matrix and a ReLU for each descriptor."""

    def __init__(self, layer: Layer, sizes: Sizes) -> None:
        super().__init__()
        self.kept, self.sees_shape = layer.kept, layer.sees_shape and not layer.hog_bins
        if layer.kept:
            weight = torch.randn(sizes.groups, layer.kept, sizes.values) * (2 / sizes.values) ** 0.5
            self.projection = nn.ParameterDict(
                {"weight": weight, "bias": torch.full((sizes.groups * layer.kept,), -0.2)}
            )
        self.hidden = nn.Linear(sizes.inputs, layer.hidden) if layer.hidden else None
        self.output = nn.Linear(layer.hidden or sizes.inputs, sizes.outputs)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, descriptors: Tensor, shape: Tensor, dropped: float) -> tuple[Tensor, Tensor]:
        values = dropout(descriptors, dropped) if dropped else descriptors
        activity = values.new_zeros(())
        if self.kept:
            values = torch.einsum("ngv,gkv->ngk", values, self.projection["weight"]).flatten(1)
            values = values + self.projection["bias"]
            activity = torch.sigmoid(values * (8 / values.std())).mean()
            values = values.relu()
        values = torch.cat([values.flatten(1), shape.flatten(1)], 1) if self.sees_shape else values.flatten(1)
        if self.hidden:
            with half_precision(values.device, self.training):
                values = self.hidden(values).relu()
        return self.output(values.float()), activity


_frame_of_shape = fused(frame_of_shape)


class _Reordered(torch.autograd.Function):
    """`batch[order]` for a permutation, whose gradient needs no sums and so is several times as quick."""

    @staticmethod
    def forward(ctx: Any, batch: Tensor, order: Tensor) -> Tensor:
        ctx.save_for_backward(order)
        return batch.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient.index_select(0, ctx.saved_tensors[0].argsort()), None


class Route(NamedTuple):
    """Which faces go to the expert for turned heads. It sees those that turn the other way mirrored."""

    turned: Tensor
    flipped: Tensor
    mirror: Tensor

    def crops(self, crops: Tensor) -> Tensor:
        return torch.where(self.flipped[:, None, None], crops.flip(2), crops)

    def points(self, in_view: Tensor, size: int) -> Tensor:
        """Into the expert's view, or back out of it."""
        x, y = in_view[:, self.mirror].unbind(2)
        return torch.where(self.flipped[:, None, None], torch.stack([size - 1 - x, y], 2), in_view)

    def logits(self, logits: Tensor) -> Tensor:
        return torch.where(self.flipped[:, None], logits[:, self.mirror], logits)


class CascadeNetwork(nn.Module):
    mean_shape: Tensor
    shape_in_box: Tensor  # where the mean face lies in its box, for the tracker
    calibration: Tensor  # a slope and an offset for the points' logits, then for the face's
    turn: Tensor  # with an expert: its dot product with a shape in its own frame is a rough yaw
    mirror: Tensor

    def __init__(self, layout: CascadeLayout, mean_shape: Tensor, dropout: float = 0, epsilon_px: float = 1):
        super().__init__()
        self.layout, self.dropout, self.epsilon_px = layout, dropout, epsilon_px
        count = len(mean_shape)
        self.register_buffer("mean_shape", mean_shape.clone())
        self.register_buffer("shape_in_box", mean_shape.clone())
        self.register_buffer("calibration", torch.tensor([[1.0, 0], [1, 0]]))
        pairs = zip(layout.layers(), layout.sizes(count), strict=True)
        self.layers = nn.ModuleList(Regressor(layer, sizes) for (_, layer), sizes in pairs)
        self.turned = nn.ModuleList(map(Regressor, layout.turned, layout.turned_sizes(count)))
        if layout.turned:
            self.register_buffer("turn", torch.zeros_like(mean_shape))
            self.register_buffer("mirror", torch.arange(count))

    def forward(
        self, camera: Camera, boxes: Tensor, previous: Tensor | None = None, joint: bool = True
    ) -> Pass:
        """`boxes` are frames. A row of `previous` that is not NaN starts from that shape, as in tracking.

        Unless `joint`, no gradient passes from one layer to the one before (eq. 7-8).
        """
        count, layout = len(self.mean_shape), self.layout
        shapes: list[Tensor] = []
        activities, route = [], None
        frames, shape = boxes, place(self.mean_shape.expand(len(boxes), -1, -1), boxes)
        for view in layout.views:
            followed = shape.detach() if shapes and view.follows_shape else None
            start = previous if view is layout.views[-1] else None
            if followed is not None:
                frames = _frame_of_shape(followed, self.mean_shape)
            if start is not None:
                tracked = _frame_of_shape(start, self.mean_shape)
                frames = torch.where(tracked.isfinite().all(1, keepdim=True), tracked, frames)
            views = view_of_frame(frames, view.size, view.span)
            crops = camera(Shot(views, view.size, view.span, view.size < layout.views[-1].size, followed))
            in_view = to_view(shape, views, view.size)
            if layout.turned and view is layout.views[-1]:
                placing = shape if start is None else torch.where(start.isnan(), shape, start)
                route = self._route(to_view(placing.detach(), frames, 1))
                crops, in_view = route.crops(crops), route.points(in_view, view.size)
            if start is not None:
                start = to_view(start, views, view.size)
                start = route.points(start, view.size) if route else start
            maps = Maps(crops, view.blur)
            for layer in view.layers:
                t = len(shapes)
                if start is not None and t == layout.first_tracking_layer():
                    in_view = torch.where(start.isnan(), in_view, start)
                in_view = in_view if joint else in_view.detach()
                outputs, activity = self._layer(t, view, layer, maps, in_view, route)
                in_view = in_view + layer.cell_px * outputs[:, : 2 * count].view(-1, count, 2)
                shape = from_view(route.points(in_view, view.size) if route else in_view, views, view.size)
                shapes.append(shape)
                activities.append(activity)
        logits = outputs[:, 2 * count : -1]
        turned = route.turned if route else torch.zeros_like(logits[:, 0], dtype=torch.bool)
        logits = route.logits(logits) if route else logits
        return Pass(shapes, logits, outputs[:, -1], torch.stack(activities), turned)

    def _route(self, unit_shapes: Tensor) -> Route:
        yaw = (unit_shapes * self.turn).sum((1, 2))
        yaw = yaw + OVERLAP_DEG * torch.randn_like(yaw) if self.training else yaw
        return Route(yaw.abs() > self.layout.turned_deg, yaw < -self.layout.turned_deg, self.mirror)

    def _layer(
        self, t: int, view: View, layer: Layer, maps: Maps, shape: Tensor, route: Route | None
    ) -> tuple[Tensor, Tensor]:
        read = list(layer.points) or slice(None)
        shape = shape[:, read]
        if layer.hog_bins:
            descriptors = maps.hog(layer.hog_bins, layer.cell_px)
        else:
            descriptors = LocalFeatures.apply(shape, maps, layer.cells, layer.cell_px, self.epsilon_px)
        offsets = shape_input(shape, self.mean_shape[read], view.size, view.span)
        dropped = self.dropout if self.training else 0.0
        if route is None:
            return self.layers[t](descriptors, offsets, dropped)
        order, frontal = route.turned.argsort(stable=True), int((~route.turned).sum())
        parts = (
            _Reordered.apply(batch, order).split([frontal, len(order) - frontal])
            for batch in (descriptors, offsets)
        )
        experts = self.layers[t], self.turned[t - len(self.layers)]
        answers = [
            expert(*part, dropped) for expert, *part in zip(experts, *parts, strict=True) if len(part[0])
        ]
        outputs, activities = zip(*answers, strict=True)
        return torch.cat(outputs)[order.argsort()], torch.stack(activities).max()
