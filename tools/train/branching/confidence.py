"""Calibrating the branching cascade's confidences on held-out faces."""

import torch
from torch import Tensor

from edgealign.models.branching_weights import BranchingWeights
from edgealign_tools.train import trust
from edgealign_tools.train.bank import Bank
from edgealign_tools.train.branching.samples import collect
from edgealign_tools.train.branching_network import BranchingNetwork
from edgealign_tools.train.face_task import validation_scenes
from edgealign_tools.train.scenes import Augment, Scenes

SCENES = 2000
_GAINS = torch.tensor([8.0, 1.0])  # brings visibility near to a logit, which `trust.calibrate` expects first


def outcomes(shapes: Tensor, scenes: Scenes, bank: Bank) -> tuple[Tensor, Tensor]:
    """Whether each point, and each face, deserves to be believed."""
    return trust.targets(
        shapes, scenes, trust.eye_distances(scenes.whole, bank.mean_shape, bank.scheme), 1e-3
    )


def calibrate(weights: BranchingWeights, bank: Bank, augment: Augment) -> None:
    """In place: make the last gates the face's logit, and fit `trust` to that and each point's visibility."""

    def judge(scenes: Scenes) -> list[Tensor]:
        last = BranchingNetwork(weights).run(scenes.camera, scenes.boxes, scenes.previous)[-1]
        known = scenes.points[..., 0].isfinite()
        return [last.visibilities, last.gates, known, *outcomes(last.shapes, scenes, bank)]

    visibilities, gates, known, points, faces = collect(validation_scenes(bank, augment, SCENES), judge)
    slope, offset = trust.calibrate(gates[:, None], faces).tolist()
    for node in weights.levels[-1].nodes:
        node.ridge.scale[-1] *= slope
        node.ridge.bias[-1] = slope * node.ridge.bias[-1] + offset
    clues = _GAINS * torch.stack([visibilities, (slope * gates + offset)[:, None].expand_as(visibilities)], 2)
    for point, rows in enumerate(known.T):
        line = trust.calibrate(clues[rows, point], points[rows, point])
        weights.trust[point] = torch.cat([line[:2] * _GAINS, line[2:]]).numpy()
