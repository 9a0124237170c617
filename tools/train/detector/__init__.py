"""Training the face detector, from nothing or from a model file."""

import hashlib
import os
from random import Random
from typing import Annotated, Literal

import msgspec
import numpy as np
import torch
import torch.distributed as dist
from msgspec import Meta
from torch import Tensor

from edgealign.detector.two_stage import TwoStage
from edgealign.errors import InputError
from edgealign.models.container import shipped_names
from edgealign.models.detector import Calibration, DetectorWeights, Layout, is_single_shot, read_detector
from edgealign.settings import Settings
from edgealign_tools.data import LabelledPicture
from edgealign_tools.data.sets import hold_out
from edgealign_tools.evaluate.detection import labelled_boxes
from edgealign_tools.networks import convnet
from edgealign_tools.networks.detector import PRESETS, Networks
from edgealign_tools.train.detector.loss import proposer_losses, verifier_losses
from edgealign_tools.train.detector.misses import Misses
from edgealign_tools.train.detector.mistakes import Mistakes
from edgealign_tools.train.detector.pool import (
    MIN_SOURCE_FACE,
    PORTRAITS_TO_A_SCENE,
    STORED_SIDE,
    Entry,
    Pool,
    Role,
    load_pool,
)
from edgealign_tools.train.detector.samples import PATCH, SMALL_PATCH, draw_crops, draw_patches
from edgealign_tools.train.detector.validation import Validation
from edgealign_tools.train.faces.model_labels import read_model_labels, with_model_labels
from edgealign_tools.train.loop import Schedule, Task, fit
from edgealign_tools.train.places import Places

SAMPLES_FROM_A_PICTURE = 200  # on average, before a pool that cannot hold every picture is replaced
COLLECT_EVERY = 25  # steps between searches for new mistakes
MAX_DISAGREEMENT = 0.025  # of model-labelled points, which need only give a box and a roll
COLLECTING = Calibration(least_proposal=-4.0)


class Data(Settings, frozen=True):
    """Each entry is a public set's name or a path to labels."""

    train: Annotated[tuple[str, ...], Meta(min_length=1)]  # every face is labelled
    portraits: tuple[str, ...] = ()  # other faces in these pictures may be unlabelled
    crops: tuple[str, ...] = ()  # faces with nothing round them, which are pasted into the other pictures
    labels: dict[str, str] = msgspec.field(default_factory=dict)  # model-labelled points for a set of `crops`
    backgrounds: tuple[str, ...] = ()  # folders of pictures with no face; every fifth picture validates
    validate: tuple[str, ...] = ()  # if empty, every fifth picture of `train`
    # How much more often than usual to draw a set's faces.
    weights: dict[str, Annotated[float, Meta(gt=0, le=1000)]] = msgspec.field(default_factory=dict)
    pictures_in_memory: Annotated[int, Meta(ge=2, le=100_000)] = 2000  # 0.7 MB each at most

    def __post_init__(self) -> None:
        if strays := self.weights.keys() - {*self.train, *self.portraits, *self.crops}:
            raise ValueError(f"`weights` names {min(strays)}, which is not a set of faces in this recipe")
        if strays := self.labels.keys() - set(self.crops):
            raise ValueError(f"`labels` names {min(strays)}, which is not among `crops`")


class Recipe(Settings, frozen=True):
    data: Data
    schedule: Schedule
    kind: Literal["detector"] = "detector"
    start_from: str | None = None  # a detector's name or file, whose networks are then used
    network: Literal["small", "standard", "large"] | Layout | None = None

    def __post_init__(self) -> None:
        if self.start_from is not None and self.network is not None:
            raise ValueError("`start_from` brings its own network; leave out `network`")


def train(recipe: Recipe, places: Places) -> None:
    fit(build_task(recipe, places), recipe.schedule, places)


def build_task(recipe: Recipe, places: Places) -> Task:
    start = None
    if recipe.start_from is not None:
        shipped = f"{recipe.start_from}-detector"
        container = places.model(shipped if shipped in shipped_names() else recipe.start_from, "detector")
        if is_single_shot(container):
            raise InputError(
                f"{recipe.start_from} has the network of edgealign 0.2.0, which still detects but cannot be "
                'trained further; start from "detector" or "open"'
            )
        start = read_detector(container)
        layout = Layout(start.proposer.layout, start.verifier.layout)
    else:
        chosen = recipe.network or "standard"
        layout = PRESETS[chosen] if isinstance(chosen, str) else chosen
    entries, validation = _read(recipe.data, places)
    torch.manual_seed(recipe.schedule.seed)
    task = DetectorTask(Networks(layout), recipe, entries, Validation(validation))
    if start is not None:
        task.start_from(start)
    task.network.to(places.device)
    task.facts = {
        "kind": "detector",
        **msgspec.json.decode(msgspec.json.encode({"recipe": recipe, "network": layout})),
        "data": {
            "sets": list(dict.fromkeys(entry.set_name for entry in entries)),
            "pictures": len(entries),
            "faces": sum(len(entry.picture.faces) for entry in entries),
            "labels_sha256": _digest(entries),
        },
    }
    return task


class DetectorTask(Task):
    network: Networks

    def __init__(
        self, network: Networks, recipe: Recipe, entries: list[Entry], validation: Validation
    ) -> None:
        # Kept with the weights, so that a resumed run goes on with the pool and the mistakes that it left.
        network.register_buffer("steps", torch.zeros((), dtype=torch.int64))
        network.mistakes = self._mistakes = Mistakes()
        network.misses = self._misses = Misses()
        self.network, self._recipe, self._validation = network, recipe, validation
        rank = dist.get_rank() if dist.is_initialized() else 0
        order = np.random.default_rng([recipe.schedule.seed, rank]).permutation(len(entries))
        self._entries = sorted((entries[index] for index in order), key=lambda entry: entry.role.value)
        scenes = sum(entry.role is Role.SCENE for entry in entries)
        room = scenes + (len(entries) - scenes) // PORTRAITS_TO_A_SCENE
        self._shares = min(-(-room // recipe.data.pictures_in_memory), scenes)
        self._pools: dict[int, Pool] = {}

    def start_from(self, weights: DetectorWeights) -> None:
        pool, random = self._pool(0), Random(self._recipe.schedule.seed)
        self._mistakes.collect(TwoStage(weights._replace(calibration=COLLECTING)), pool, 100, random)
        patches = draw_patches(pool, 128, self._mistakes.draw(32)[1], random)
        crops = draw_crops(pool, 256, self._mistakes.draw(256)[1], random)
        self.network.proposer = convnet.Network.of(weights.proposer, torch.from_numpy(patches.values))
        self.network.verifier = convnet.Network.of(weights.verifier, torch.from_numpy(crops.values))

    def losses(self, progress: float) -> dict[str, Tensor]:
        steps, batch = self.network.get_buffer("steps"), self._recipe.schedule.batch
        step, random = int(steps), Random(int(torch.randint(2**62, ())))
        steps.add_(1)
        pool = self._misses.weighed(self._pool(step))
        if step % COLLECT_EVERY == 0:
            self._mistakes.collect(TwoStage(self.network.quantised(COLLECTING)), pool, batch * 2 // 3, random)
        rows, mistakes = self._mistakes.draw(batch // 2)
        side, count = (PATCH, batch // 2) if step % 5 else (SMALL_PATCH, batch * 2 // 3)
        patches = draw_patches(pool, count, mistakes[: count // 4], random, side)
        crops = draw_crops(pool, batch - len(mistakes), mistakes, random)
        with torch.autocast(steps.device.type, torch.bfloat16, enabled=_has_bfloat16(steps.device)):
            cells = self.network.proposer(torch.from_numpy(patches.values).to(steps.device))
            verdicts = self.network.verifier(torch.from_numpy(crops.values).to(steps.device)).flatten(1)
        self._mistakes.rate(rows, verdicts[len(crops.targets) :, 0])
        self._misses.rate(crops.subjects, verdicts[: len(crops.targets), 0])
        return proposer_losses(cells, patches) | verifier_losses(verdicts, crops)

    def muon_weights(self) -> set[Tensor]:
        return {*self.network.proposer.hidden.parameters(), *self.network.verifier.hidden.parameters()}

    def validate(self) -> dict[str, float]:
        return self._validation.scores(self.network.quantised(Calibration()))

    def _pool(self, step: int) -> Pool:
        """Every picture if they fit, and otherwise each share of them in turn."""
        samples = self._recipe.data.pictures_in_memory * SAMPLES_FROM_A_PICTURE
        share = step * self._recipe.schedule.batch // samples % self._shares
        if share not in self._pools:
            if self._pools:
                self._mistakes.clear()
                self._misses.clear()
            self._pools.clear()
            pool = load_pool(self._entries[share :: self._shares], self._recipe.data.weights)
            if not pool.subjects.places:
                raise InputError(
                    f"no face is large enough to learn from: they need {MIN_SOURCE_FACE} pixels once a "
                    f"picture is shrunk to {STORED_SIDE}; check the boxes, or cut the pictures into parts"
                )
            self._pools[share] = pool
        return self._pools[share]


def _read(data: Data, places: Places) -> tuple[list[Entry], list[LabelledPicture]]:
    """What to train on, and what to validate on."""
    entries: list[Entry] = []
    validation = [picture for name in data.validate for picture in places.read(name)]
    for name in (*data.train, *data.backgrounds):
        pictures = places.read(name) if name in data.train else places.backgrounds(name)
        if any(picture.unmarked for picture in pictures):
            raise InputError(
                f"{name} has faces that are not marked, which would be learned as background; "
                f"mark them with `python -m edgealign_tools.synth.mark {name}`"
            )
        if name not in data.train or not data.validate:
            pictures, held_out = hold_out(pictures)
            validation += held_out
        entries += [Entry(picture, Role.SCENE, name) for picture in pictures]
    for name in (*data.portraits, *data.crops):
        pictures = [picture for picture in places.read(name) if picture.faces]
        if name in data.labels:
            labels = read_model_labels(places.file(data.labels[name]), name)
            labelled = {p.path: p for p in with_model_labels(pictures, labels, MAX_DISAGREEMENT, False)}
            pictures = [labelled.get(picture.path, picture) for picture in pictures]
        entries += [
            Entry(picture, Role.CROP if name in data.crops else Role.PORTRAIT, name) for picture in pictures
        ]
    if not any(entry.picture.faces for entry in entries):
        raise InputError(f"there is no face to train on in {', '.join(data.train)}")
    return entries, validation


def _has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()


def _digest(entries: list[Entry]) -> str:
    digest = hashlib.sha256()
    for entry in entries:
        digest.update(os.fsencode(entry.picture.path.name) + labelled_boxes(entry.picture)[0].tobytes())
    return digest.hexdigest()
