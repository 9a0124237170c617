"""A cascade's weights before its first step: new, or taken from earlier models."""

from typing import Any

import torch
from torch import Tensor

from edgealign.errors import InputError
from edgealign.models.layout import CascadeLayout
from edgealign.models.weights import Model
from edgealign_tools.networks import geometry
from edgealign_tools.networks.cascade import CascadeNetwork
from edgealign_tools.networks.cascade_weights import in_torch
from edgealign_tools.train.faces.bank import Bank

MIN_TURNED_FACES = 20


def start_network(
    layout: CascadeLayout, bank: Bank, parent: Model | None, donor: Model | None
) -> CascadeNetwork:
    """A new expert for turned heads starts as that of `donor`, or else as the parent's last view."""
    earlier, lender = (_state(model, layout) for model in (parent, donor))
    network = CascadeNetwork(layout, earlier.get("mean_shape", bank.mean_shape.cpu()))
    state = network.state_dict()
    if layout.turned and "turn" not in earlier:
        state["turn"] = _fit_turn(bank, network.mean_shape.to(bank.device), layout.turned_deg).cpu()
        state["mirror"] = bank.mirror.cpu()
    if parent and any(
        earlier.get(name, torch.empty(0)).shape != state[name].shape
        for name in state
        if name.startswith("layers.")
    ):
        raise InputError(
            "with `fine_tune`, `views` may change the crops, `cell_px` and `points`, but no widths"
        )
    first = len(layout.layers()) - len(layout.turned)
    for name in state:
        if name.startswith("turned."):
            _, t, part = name.split(".", 2)
            if donor and lender.get(name, torch.empty(0)).shape != state[name].shape:
                raise InputError("`turned_from` must name a model with an expert of the same layout")
            copied = earlier.get(name, earlier.get(f"layers.{first + int(t)}.{part}", state[name]))
            earlier[name] = lender.get(name, copied)
    network.load_state_dict({name: earlier.get(name, new) for name, new in state.items()})
    return network


def _state(model: Model | None, layout: CascadeLayout) -> dict[str, Tensor]:
    """Its weights, for the points that `layout` reads."""
    network = model and in_torch(model)
    if not isinstance(network, CascadeNetwork):
        return {}
    old, new = ([layer for _, layer in each.layers()] for each in (network.layout, layout))
    frontal = zip(network.layers, old, new, strict=False)
    for regressor, *pair in (
        *frontal,
        *zip(network.turned, network.layout.turned, layout.turned, strict=False),
    ):
        had, wanted = (list(layer.points or range(len(network.mean_shape))) for layer in pair)
        if had != wanted and not pair[0].hog_bins:
            nearest = torch.cdist(network.mean_shape, network.mean_shape[had]).argmin(1)
            nearest[had] = torch.arange(len(had))  # even where two points coincide
            rows = nearest[wanted]
            _read_points(regressor, rows, torch.tensor([point in had for point in wanted]), len(had))
    return network.state_dict()


def _read_points(regressor: Any, rows: Tensor, known: Tensor, count: int) -> None:
    """A new point takes the projection of the nearest old one, and has no say until it is trained."""
    first = regressor.hidden or regressor.output
    shape = 2 * count * regressor.sees_shape
    blocks = first.weight.data.split([first.weight.shape[1] - shape, shape], 1)
    first.weight.data = torch.cat(
        [(b.view(len(b), count, b.shape[1] // count)[:, rows] * known[:, None]).flatten(1) for b in blocks], 1
    )
    if regressor.kept:
        weight, bias = regressor.projection["weight"], regressor.projection["bias"]
        weight.data, bias.data = weight.data[rows], bias.data.view(count, -1)[rows].flatten()


def _fit_turn(bank: Bank, mean_shape: Tensor, border_deg: float) -> Tensor:
    """The linear map from a rough shape to its yaw, most exact near the border between the experts."""
    yaws = bank.yaws_deg()
    if (yaws.abs() > border_deg).sum() < MIN_TURNED_FACES:
        raise InputError(f"`turned_deg` needs {MIN_TURNED_FACES} or more faces that are turned further")
    shapes = geometry.normalise(geometry.complete(bank.points, mean_shape), mean_shape)
    shapes = shapes + geometry.smooth_noise(shapes, mean_shape)
    # Only the part of a shape that changes sign in a mirror counts, so that both sides are treated alike.
    rows = (shapes - shapes[:, bank.mirror] * shapes.new_tensor([-1, 1])).flatten(1).double() / 2
    weighted = rows.T * (0.05 + torch.exp(-(((yaws.abs() - border_deg) / 20) ** 2)))
    ridge = 1e-4 * len(rows) * torch.eye(rows.shape[1], device=rows.device)
    return torch.linalg.solve(weighted @ rows + ridge, weighted @ yaws.double()).view(-1, 2).float()
