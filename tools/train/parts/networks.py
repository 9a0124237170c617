"""Training the eye's and the mouth's network, which know nothing of any aligner."""

from pathlib import Path

import cv2
import msgspec
import numpy as np
import torch
from torch import Tensor

from edgealign.errors import InputError
from edgealign.models.parts import PartsLayout, PartsWeights
from edgealign.models.weights import open_model
from edgealign_tools.data.sheet import read_grey
from edgealign_tools.networks.convnet import Network
from edgealign_tools.networks.fused import half_precision
from edgealign_tools.networks.parts import PartsNetwork
from edgealign_tools.train.loop import Task
from edgealign_tools.train.parts.covers import EYE_COVERS, MOUTH_COVERS, draw_covers
from edgealign_tools.train.parts.faces import read_faces
from edgealign_tools.train.parts.learner import Learner, Share
from edgealign_tools.train.parts.patches import EYE, MOUTH
from edgealign_tools.train.parts.recipe import Recipe
from edgealign_tools.train.parts.tiles import cut_tiles, gaping_mouths
from edgealign_tools.train.places import Places

MOST_TEXTURES, TEXTURE_SIZE = 300, (400, 300)
GAPING_WEIGHT = 0.3  # against the set that they are made from


def earlier_networks(name: str, places: Places) -> tuple[Network, Network]:
    """The eye's and the mouth's, from a run or a model."""
    if places.locate(name).is_dir() or Path(name).suffix == ".pt":
        checkpoint = places.checkpoint(name)
        if checkpoint["facts"]["kind"] == "parts":
            layers = {part: checkpoint["facts"]["layout"][part] for part in ("eye", "mouth")}
            network = PartsNetwork(msgspec.convert(layers, PartsLayout))
            network.load_state_dict(checkpoint["weights"], strict=False)
            return network.eye, network.mouth
    else:
        for stage in open_model(places.model(name, "aligner")).later:
            if isinstance(stage, PartsWeights):
                return Network.of(stage.eye), Network.of(stage.mouth)
    raise InputError(f"`start_from` names {name}, which has no eye and mouth networks")


def _textures(name: str | None, places: Places) -> list[np.ndarray]:
    if name is None:
        return [np.random.default_rng(0).integers(0, 256, (60, 80), np.uint8)]
    pictures = places.backgrounds(name)
    chosen = pictures[:: -(-len(pictures) // MOST_TEXTURES)]
    return [cv2.resize(read_grey(each.path), TEXTURE_SIZE, interpolation=cv2.INTER_AREA) for each in chosen]


class NetworksTask(Task):
    def __init__(self, recipe: Recipe, places: Places) -> None:
        torch.manual_seed(recipe.schedule.seed)
        if recipe.start_from:
            eye, mouth = earlier_networks(recipe.start_from, places)
        else:
            eye, mouth = Network(recipe.eye), Network(recipe.mouth)
        layout = PartsLayout(eye.layout, mouth.layout, recipe.mixing)
        self.network, self.facts, self.batch = (
            PartsNetwork(layout),
            recipe.facts(layout),
            recipe.schedule.batch,
        )
        self.network.eye, self.network.mouth = eye.to(places.device), mouth.to(places.device)
        eyes, mouths, self.device = [], [], places.device
        for source in recipe.sets:
            faces = read_faces(source, places)
            eye_tiles, mouth_tiles = cut_tiles(faces)
            eyes.append(Share(eye_tiles, faces.held_out.repeat(2), source.weight))
            mouths.append(Share(mouth_tiles, faces.held_out, source.weight))
            if source.gaping:
                mouths.append(Share(*gaping_mouths(faces, source.gaping), GAPING_WEIGHT * source.weight))
        if len({bool(held) for share in mouths for held in share.held_out}) < 2:
            raise InputError("there are too few faces to hold a tenth of them out for validation")
        photos = _textures(recipe.textures, places)
        self.eye = Learner(EYE, eye, eyes, draw_covers(EYE_COVERS, EYE.tiling, photos, recipe.covers, 0))
        self.mouth = Learner(
            MOUTH, mouth, mouths, draw_covers(MOUTH_COVERS, MOUTH.tiling, photos, recipe.covers, 1)
        )

    def losses(self, progress: float) -> dict[str, Tensor]:
        random = np.random.default_rng(int(torch.randint(2**62, ())))
        with half_precision(self.device):
            return {
                "eye": self.eye.loss(self.batch, random),
                "mouth": self.mouth.loss(self.batch, random),
            }

    def muon_weights(self) -> set[Tensor]:
        return {weight for part in (self.eye, self.mouth) for weight in part.network.hidden.parameters()}

    def validate(self) -> dict[str, float]:
        scores = {
            f"{part}_{name}": score
            for part in ("eye", "mouth")
            for name, score in getattr(self, part).scores().items()
        }
        return {"error": scores.pop("eye_loss") + scores.pop("mouth_loss"), **scores}
