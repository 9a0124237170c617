"""Training the binarized CNN: real weights first, then binary ones.

It starts from labels with noise added, not from the cascade's points. The cascade is almost right on the
faces that it trained on, which would teach the network to do nothing. This way it forms its own opinion,
and validation chooses how far to follow it.
"""

import functools
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from edgealign.errors import InputError
from edgealign.kernels.refiner import MAX_LOGIT
from edgealign.models.layout import RefinerLayout
from edgealign.models.weights import open_model
from edgealign_tools.export.cascade import from_weights, locate_model
from edgealign_tools.train import geometry, trust
from edgealign_tools.train.bank import Bank, Places, Share
from edgealign_tools.train.cascade import mirror_average, run_on_scenes
from edgealign_tools.train.face_task import (
    EYELID_WEIGHT,
    FaceRecipe,
    FaceTask,
    eyelid_loss,
    shaken_frames,
    shape_loss,
)
from edgealign_tools.train.fused import fused
from edgealign_tools.train.refiner_network import RefinerNetwork
from edgealign_tools.train.scenes import UNCHANGED, Scenes

HARDENING = 0.15  # the share of the run over which weights go from real to binary


class Recipe(FaceRecipe, frozen=True, kw_only=True):
    cascade: str  # the model whose cascade comes first
    mirror_average: bool = False  # of that cascade
    network: RefinerLayout = RefinerLayout()
    real_weights: Share = 0.35  # of the run
    binary: bool = True  # false trains the float twin, for comparison; it cannot be exported


@fused
def _starts(whole: Tensor, mean_shape: Tensor) -> Tensor:
    """Errors like a cascade's but larger: part of another face's shape, and smooth noise."""
    shapes = geometry.normalise(whole, mean_shape)
    noise = 0.15 * (shapes.roll(1, 0) - shapes) * torch.randn_like(shapes[:, :1, :1])
    noise = noise + geometry.smooth_noise(shapes, mean_shape)
    amount = (0.4 * torch.randn_like(shapes[:, :1, :1])).exp()
    return geometry.place(shapes + noise * amount, shaken_frames(whole, mean_shape, 0.007))


class RefinerTask(FaceTask):
    network: RefinerNetwork

    def __init__(self, recipe: Recipe, bank: Bank, base: Path) -> None:
        super().__init__(recipe, bank)
        self.recipe, model = recipe, open_model(locate_model(recipe.cascade, base))
        if model.scheme.count != bank.scheme.count:
            raise InputError(
                f"{recipe.cascade} has {model.scheme.count} points; the labels have {bank.scheme.count}"
            )
        self.cascade = from_weights(model.cascade).to(bank.device)
        self.network = RefinerNetwork(recipe.network, bank.mean_shape.cpu(), recipe.binary).to(bank.device)
        self.facts["layout"] = msgspec.json.decode(msgspec.json.encode(recipe.network))
        # The checkpoint carries the cascade that it was calibrated for, so it converts by itself.
        arrays = {name: array for name, array in model.container.arrays.items() if name.startswith("0.")}
        layout = model.container.header["stages"][0] | {"mirror_average": recipe.mirror_average}
        header = {"stages": [layout], "origin": model.container.header["origin"][:1]}
        self.extras = {"cascade": header | {"arrays": {name: torch.tensor(a) for name, a in arrays.items()}}}

    def _propose(self, scenes: Scenes, shapes: Tensor) -> tuple[Tensor, ...]:
        return self.network.propose(functools.partial(scenes.crops, span=self.network.layout.span), shapes)

    def losses(self, progress: float) -> dict[str, Tensor]:
        self.network.hardness.fill_(min(max((progress - self.recipe.real_weights) / HARDENING, 0), 1))
        scenes, mean_shape = self.training_scenes(), self.network.mean_shape
        rough, shapes, logits, _ = self._propose(scenes, _starts(scenes.whole, mean_shape))
        return _losses(rough, shapes, logits, scenes, mean_shape, self.bank.scheme)

    def validate(self) -> dict[str, float]:
        self.network.hardness.fill_(1)
        plain, hard = (
            self._gather(self.validation_scenes(UNCHANGED)),
            self._gather(self.validation_scenes(self.augment, 1000)),
        )

        def error(rows: list[Any], blend: float) -> float:
            errors = [self.errors(torch.lerp(start, own, blend), scenes) for scenes, start, own, _ in rows]
            return float(torch.cat(errors).clamp(max=25).mean())

        blend = min((step / 20 for step in range(21)), key=lambda b: error(plain, b) + error(hard, b))
        self.network.blend.fill_(blend)
        inputs, outcomes = [], []
        for scenes, start, own, clues in hard:
            eyes = trust.eye_distances(scenes.whole, self.network.mean_shape, self.bank.scheme)
            known = scenes.points[..., 0].isfinite()
            inputs.append(clues[known])
            outcomes.append(trust.targets(torch.lerp(start, own, blend), scenes, eyes, 1e-3)[0][known])
        self.network.trust.copy_(trust.calibrate(torch.cat(inputs), torch.cat(outcomes)))
        scores = {"plain": error(plain, blend), "augmented": error(hard, blend)}
        alone = {"cascade_alone": error(plain, 0), "network_alone": error(plain, 1)}
        return {"error": sum(scores.values()) / 2, **scores, **alone, "blend": blend}

    def _gather(self, batches: Any) -> list[Any]:
        rows = []
        for scenes in batches:
            first = run_on_scenes(self.cascade, scenes)
            start = first.shapes[-1]
            if self.recipe.mirror_average:
                start = mirror_average(self.cascade, scenes, start, self.bank.mirror)
            _, own, logits, moves = self._propose(scenes, start)
            earlier = first.point_logits.clamp(-MAX_LOGIT, MAX_LOGIT)
            rows.append((scenes, start, own, torch.stack([earlier, logits, moves.norm(dim=2)], 2)))
        return rows


@fused
def _losses(
    rough: Tensor, shapes: Tensor, logits: Tensor, scenes: Scenes, mean_shape: Tensor, scheme: Any
) -> dict[str, Tensor]:
    wanted, _ = trust.targets(shapes, scenes, trust.eye_distances(scenes.whole, mean_shape, scheme), 0.2)
    return {
        "shape": shape_loss(shapes, scenes, mean_shape),
        "eyelids": EYELID_WEIGHT * eyelid_loss(shapes, scenes, scheme),
        "heatmaps": 0.5 * shape_loss(rough, scenes, mean_shape),
        "point_confidence": 0.8 * trust.point_loss(logits, wanted, scenes),
    }


def make_task(recipe: Recipe, data: Path | None, base: Path, out: Path, device: torch.device) -> RefinerTask:
    return RefinerTask(recipe, Bank(recipe.data, Places(data, base, out), device), base)
