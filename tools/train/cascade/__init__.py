"""Training the Deep Regression cascade: layerwise, then jointly (section IV, algorithm 1)."""

from typing import Annotated, Any

import msgspec
import torch
from msgspec import Meta
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from edgealign.errors import InputError
from edgealign.models.layout import CascadeLayout, View
from edgealign.models.scheme import Scheme
from edgealign.models.weights import CascadeWeights, Model, open_model
from edgealign_tools.networks.cascade import CascadeNetwork, Pass
from edgealign_tools.networks.checkpoint import kept_parts
from edgealign_tools.networks.fused import fused
from edgealign_tools.networks.geometry import Shot, frame_of_shape
from edgealign_tools.train.cascade.start import start_network
from edgealign_tools.train.faces import trust
from edgealign_tools.train.faces.bank import Bank, Share
from edgealign_tools.train.faces.scenes import UNCHANGED, Scenes
from edgealign_tools.train.faces.task import (
    EYELID_WEIGHT,
    FaceRecipe,
    FaceTask,
    eyelid_loss,
    face_errors,
    shape_loss,
    validation_scenes,
)
from edgealign_tools.train.loop import fit
from edgealign_tools.train.places import Places


class Recipe(FaceRecipe, frozen=True, kw_only=True):
    views: tuple[View, ...] = ()
    fine_tune: str | None = (
        None  # a model whose weights are the start, and whose layout unless `views` is given
    )
    second_look: bool = True
    turned_deg: Annotated[float, Meta(ge=10, le=90)] | None = None  # adds an expert for heads turned further
    turned_from: str | None = None  # a model whose expert is that one's start
    activation_bits: int | None = None  # of the kernels; 7 is faster than 16, and as exact
    layerwise: Share = 0.1  # of the run; the rest is joint
    guidance: Share = 0.05  # in joint learning, the weight of each earlier layer's own loss
    dropout: Annotated[float, Meta(ge=0, lt=1)] = 0  # of the features
    epsilon_px: Annotated[float, Meta(gt=0)] = 1  # of eq. 14
    active: Share = 0.3  # more of a projection's outputs than this is penalised: zeros cost no time

    def __post_init__(self) -> None:
        if not (self.views or self.fine_tune):
            raise ValueError("give `views`, to start from nothing, or `fine_tune`")
        if self.views:
            CascadeLayout(self.views)


@fused
def _losses(
    result: Pass, scenes: Scenes, mean_shape: Tensor, scheme: Scheme, weights: Tensor, active: float
) -> dict[str, Tensor]:
    errors = torch.stack([shape_loss(shape, scenes, mean_shape) for shape in result.shapes])
    points, faces = trust.targets(result.shapes[-1], scenes, mean_shape, scheme, 0.2)
    return {
        "shape": (errors * weights).sum(),
        "eyelids": EYELID_WEIGHT * eyelid_loss(result.shapes[-1], scenes, scheme),
        "point_confidence": 1.2 * trust.point_loss(result.point_logits, points, scenes),
        "confidence": 1.5 * binary_cross_entropy_with_logits(result.face_logits, faces),
        "activity": 2 * (result.activity - active).relu().sum(),
    }


def run_on_scenes(network: CascadeNetwork, scenes: Scenes, joint: bool = True) -> Pass:
    return network(scenes.camera, scenes.boxes, scenes.previous, joint)


def mirror_average(network: CascadeNetwork, scenes: Scenes, shapes: Tensor, mirror: Tensor) -> Tensor:
    """The mean of `shapes` and what the network finds in their mirror image, as the device takes it."""
    flip = shapes.new_tensor([-1, 1, 1, -1])

    def camera(shot: Shot) -> Tensor:
        return scenes.camera(shot._replace(views=shot.views * flip)).flip(2)

    other = network(camera, frame_of_shape(shapes, network.mean_shape) * flip).shapes[-1]
    return (shapes + other[:, mirror] * flip[:2]) / 2


class CascadeTask(FaceTask):
    network: CascadeNetwork

    def __init__(self, recipe: Recipe, bank: Bank, network: CascadeNetwork) -> None:
        super().__init__(recipe, bank)
        self.recipe = recipe
        network.shape_in_box.copy_(bank.shape_in_box)
        network.dropout, network.epsilon_px = recipe.dropout, recipe.epsilon_px
        self.network = network.to(bank.device)
        self.facts["layout"] = msgspec.json.decode(msgspec.json.encode(network.layout))
        earlier = len(network.layers) - 1
        self._weights = torch.tensor(
            [[1.0] * earlier + [1], [recipe.guidance] * earlier + [1]], device=bank.device
        )

    def losses(self, progress: float) -> dict[str, Tensor]:
        joint, scenes = progress >= self.recipe.layerwise, self.training_scenes()
        result, weights = run_on_scenes(self.network, scenes, joint), self._weights[int(joint)].clone()
        shape, scheme, active = self.network.mean_shape, self.bank.scheme, self.recipe.active
        return _losses(result, scenes, shape, scheme, weights, active)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """A wide layer sums many inputs, so the same step moves its output further."""
        groups: list[dict[str, Any]] = []
        for weight in self.network.parameters():
            if weight.ndim == 1:
                groups.append({"params": [weight], "weight_decay": 0.0})
            else:
                rate = min(1, (128 / weight.shape[-1]) ** 0.5)
                groups.append({"params": [weight], "rate": rate})
        return groups

    def validate(self) -> dict[str, float]:
        plain = [
            face_errors(run_on_scenes(self.network, s).shapes[-1], s, self.bank)
            for s in validation_scenes(self.bank, UNCHANGED)
        ]
        hard, judged, lids = [], [], []
        for scenes in validation_scenes(self.bank, self.augment, 1000):
            result = run_on_scenes(self.network, scenes)
            hard.append(face_errors(result.shapes[-1], scenes, self.bank).clamp(max=25))
            lids.append(float(eyelid_loss(result.shapes[-1], scenes, self.bank.scheme)))
            points, faces = trust.targets(
                result.shapes[-1], scenes, self.network.mean_shape, self.bank.scheme, 1e-3
            )
            known = scenes.points[..., 0].isfinite() & scenes.findable[:, None]
            judged.append((result.point_logits[known], points[known], result.face_logits, faces))
        logits, points, face_logits, faces = (torch.cat(column) for column in zip(*judged, strict=True))
        lines = trust.calibrate(logits[:, None], points), trust.calibrate(face_logits[:, None], faces)
        self.network.calibration.copy_(torch.stack(lines))
        scores = {"plain": float(torch.cat(plain).mean()), "augmented": float(torch.cat(hard).mean())}
        notes = {"eyelids": 100 * sum(lids) / len(lids), "active": float(result.activity.mean())}
        return {"error": sum(scores.values()) / 2, **scores, **notes}


def _open_cascade(name: str, places: Places) -> Model:
    model = open_model(places.model(name, "aligner"))
    if not isinstance(model.cascade, CascadeWeights):
        raise InputError(
            f"{name} has a branching cascade, which cannot be fine-tuned; train a `branching` recipe"
        )
    return model


def make_task(recipe: Recipe, places: Places) -> CascadeTask:
    parent, donor = (name and _open_cascade(name, places) for name in (recipe.fine_tune, recipe.turned_from))
    bank = Bank(recipe.data, places, parent.scheme if parent else None)
    for name, model in ((recipe.fine_tune, parent), (recipe.turned_from, donor)):
        if model and model.scheme.count != bank.scheme.count:
            raise InputError(f"{name} has {model.scheme.count} points; the labels have {bank.scheme.count}")
    layout: Any = (
        parent.cascade.layout
        if parent and not recipe.views
        else CascadeLayout(recipe.views, recipe.second_look)
    )
    changes: dict[str, Any] = (
        {} if recipe.activation_bits is None else {"activation_bits": recipe.activation_bits}
    )
    if recipe.turned_deg:
        changes |= {"turned": layout.views[-1].layers, "turned_deg": recipe.turned_deg}
    try:
        layout = msgspec.convert(msgspec.to_builtins(layout) | msgspec.to_builtins(changes), CascadeLayout)
    except msgspec.ValidationError as error:
        raise InputError(f"the recipe does not fit its layout: {error}") from error
    if layout.highest_point() >= bank.scheme.count:
        raise InputError(f"a layer reads point {layout.highest_point()}; the labels have {bank.scheme.count}")
    torch.manual_seed(recipe.schedule.seed)
    task = CascadeTask(recipe, bank, start_network(layout, bank, parent or None, donor or None))
    if parent:
        task.facts["fine_tuned_from"] = parent.container.header["origin"][0]
        task.extras = kept_parts(parent.container) if bank.scheme == parent.scheme else None
    return task


def train(recipe: Recipe, places: Places) -> None:
    fit(make_task(recipe, places), recipe.schedule, places)
