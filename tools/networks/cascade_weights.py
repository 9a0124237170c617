"""A cascade between its three forms: checkpoint, PyTorch network and a model file's arrays."""

from typing import Any

import msgspec
import numpy as np
import torch

from edgealign.models.layout import CascadeLayout
from edgealign.models.scheme import Scheme
from edgealign.models.weights import CascadeWeights, Model
from edgealign_tools.networks.branching import BranchingNetwork
from edgealign_tools.networks.cascade import CascadeNetwork, Regressor
from edgealign_tools.networks.quantise import dense_arrays


def from_checkpoint(checkpoint: dict[str, Any]) -> CascadeNetwork:
    layout = msgspec.convert(checkpoint["facts"]["layout"], CascadeLayout)
    network = CascadeNetwork(layout, checkpoint["weights"]["mean_shape"])
    network.load_state_dict(checkpoint["weights"])
    return network.eval()


def to_arrays(network: CascadeNetwork) -> dict[str, np.ndarray]:
    """The confidences' calibration is folded into the last layer."""
    count = len(network.mean_shape)
    arrays = {"mean_shape": network.mean_shape.numpy(), "shape_in_box": network.shape_in_box.numpy()}
    if network.layout.turned:
        arrays["turn"] = network.turn.numpy()
    named = [(f"{t}", layer) for t, layer in enumerate(network.layers)]
    for name, layer in named + [(f"turned.{t}", layer) for t, layer in enumerate(network.turned)]:
        assert isinstance(layer, Regressor)
        if layer.kept:
            arrays |= dense_arrays(f"{name}.projection", layer.projection["weight"], layer.projection["bias"])
        if layer.hidden:
            arrays |= dense_arrays(f"{name}.hidden", layer.hidden.weight, layer.hidden.bias)
        lines = torch.cat([torch.tensor([[1.0, 0]]), network.calibration])
        slope, offset = lines.repeat_interleave(torch.tensor([2 * count, count, 1]), 0)[
            : len(layer.output.bias)
        ].T
        weight, bias = layer.output.weight * slope[:, None], layer.output.bias * slope + offset
        arrays |= dense_arrays(f"{name}.output", weight, bias)
    return arrays


def from_weights(weights: CascadeWeights, scheme: Scheme) -> CascadeNetwork:
    network = CascadeNetwork(weights.layout, torch.tensor(weights.mean_shape))
    state = network.state_dict()
    for group, regressors in (("layers", weights.regressors), ("turned", weights.turned)):
        for t, regressor in enumerate(regressors):
            for part, layer in regressor._asdict().items():
                if layer is not None:
                    name = f"{group}.{t}.{part}"
                    state[f"{name}.weight"].view(layer.weight.shape).copy_(torch.tensor(layer.as_float()))
                    state[f"{name}.bias"].copy_(torch.tensor(layer.bias))
    if weights.turn is not None:
        network.turn.copy_(torch.tensor(weights.turn))
        network.mirror.copy_(torch.tensor(scheme.mirror))
    return network.eval()


def in_torch(model: Model, device: torch.device | None = None) -> CascadeNetwork | BranchingNetwork:
    """A model's first stages."""
    if isinstance(model.cascade, CascadeWeights):
        return from_weights(model.cascade, model.scheme).to(device)
    return BranchingNetwork(model.cascade)
