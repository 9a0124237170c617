"""Everything that a landmark model trains on: tiles, their labels, and how often each is drawn."""

import hashlib
import logging
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from msgspec import Meta
from torch import Tensor

from edgealign.errors import InputError
from edgealign.models.scheme import Scheme
from edgealign.settings import Settings
from edgealign_tools.data import LabelledPicture, hold_out
from edgealign_tools.data.mirror import derive_mirror
from edgealign_tools.networks import geometry
from edgealign_tools.train.faces import gape, morph
from edgealign_tools.train.faces.decoys import decoy_tiles
from edgealign_tools.train.faces.model_labels import read_model_labels, with_model_labels
from edgealign_tools.train.faces.tiles import BOX, CENTRE, Tile, TileStore, cut_tiles
from edgealign_tools.train.places import Places

log = logging.getLogger(__name__)

YAW_BAND_DEG, TURNED_DEG = 10, 40

Share = Annotated[float, Meta(ge=0, le=1)]


class FaceSet(Settings, frozen=True):
    source: str  # a public set's name, or a path
    weight: Annotated[float, Meta(gt=0)] = 1.0  # of each face, against those of the other sets
    turned_weight: Annotated[float, Meta(gt=0)] | None = None  # in its place, for a head past TURNED_DEG
    min_side_px: float = 0
    labels: str | None = None  # model-labelled points, which replace the set's own
    # Between the teachers of `labels`, in face sides. Past it, a face is drawn less often.
    max_disagreement: Annotated[float, Meta(gt=0)] = 0.015
    tight: bool = False  # its pictures are tight crops, and with `labels` its boxes are rough
    own_convention: bool = False  # for a teacher: its labellers placed the points differently


class Data(Settings, frozen=True):
    sets: Annotated[tuple[FaceSet, ...], Meta(min_length=1)]
    scheme: str | None = None  # by default: iBUG's for 68 points, else unnamed points
    backgrounds: str | None = None  # pictures with no face; every fifth is held out
    decoys: str | None = None  # a detector. What it nearly takes for a face in `backgrounds` is learned too
    validation: Annotated[int, Meta(ge=1)] = 200  # faces split off the first set, and a fifth at most
    synthetic: Annotated[int, Meta(ge=0, le=1_000_000)] = 0  # faces made by blending two
    synthetic_share: Annotated[float, Meta(ge=0, lt=1)] = 0.35
    gaping: Annotated[int, Meta(ge=0, le=1_000_000)] = 0  # faces made by drawing a jaw down
    gaping_share: Annotated[float, Meta(ge=0, lt=1)] = 0.06

    def __post_init__(self) -> None:
        if self.decoys and not self.backgrounds:
            raise ValueError("`decoys` needs `backgrounds`")


class Bank:
    """Faces come first in `store`, then backgrounds. Points are in a tile's pixels, NaN if missing."""

    def __init__(self, data: Data, places: Places, scheme: Scheme | None = None):
        torch.manual_seed(0)
        self.device = device = places.device
        self.store = TileStore(places.out, device)
        points, weights, sets, sharp, visible = self._add_faces(data, places)
        held = torch.randperm(int((sets == 0).sum()))
        self.validation = held[: max(1, min(data.validation, len(held) // 5))].to(device)
        self.points, self.sets, weights = points.to(device), sets.to(device), weights.to(device)
        self.real_count = len(points)
        self.digest = hashlib.sha256(points.numpy().tobytes()).hexdigest()[:16]
        weights[self.validation] = 0
        self._learn_shape(data, places, scheme, weights > 0)
        weights, sharp = weights * self._rarity(), sharp.to(device)
        if any(face_set.turned_weight for face_set in data.sets):
            turned = self.yaws_deg().abs() > TURNED_DEG
            gains = torch.tensor([(s.turned_weight or s.weight) / s.weight for s in data.sets], device=device)
            weights, sharp = torch.where(turned, weights * gains[self.sets], weights), sharp & ~turned
        usable = weights * (sharp & self.points.isfinite().all(2).all(1))
        if data.synthetic:
            weights = self._add_made(self._blends(data.synthetic, usable), data.synthetic_share, weights)
        if data.gaping:
            weights = self._add_made(self._gaping(data.gaping, usable), data.gaping_share, weights)
        self._cumulative = (weights.double().cumsum(0) / weights.double().sum()).float()
        self.face_count = len(self.points)
        self.visible = self._visibility(visible.to(device))
        if data.backgrounds:
            empty = _empty_pictures(data.backgrounds, places)
            self.store.extend(tile.pixels for tile in cut_tiles(empty))
            self.store.extend(decoy_tiles(empty, data.decoys, places) if data.decoys else ())
        self.store.move_to_gpu()

    def draw(self, count: int) -> Tensor:
        chances = torch.rand(count, device=self.device)
        return torch.searchsorted(self._cumulative, chances, right=True).clamp(max=self.face_count - 1)

    def facts(self) -> dict[str, Any]:
        trained = self.real_count - len(self.validation)
        return {"scheme": msgspec.to_builtins(self.scheme), "faces": trained, "labels_sha256": self.digest}

    def _add_faces(self, data: Data, places: Places) -> tuple[Tensor, ...]:
        points: list[np.ndarray] = []
        rows, visible = [], []
        for number, face_set in enumerate(data.sets):
            before = len(points)
            for tile in face_tiles(face_set, places):
                if tile.points is None or np.isfinite(tile.points).all(1).sum() < min(2, len(tile.points)):
                    continue
                if points and tile.points.shape != points[0].shape:
                    raise InputError(
                        f"{face_set.source} has {len(tile.points)} points for a face, "
                        f"and {data.sets[0].source} has {len(points[0])}"
                    )
                self.store.extend([tile.pixels])
                points.append(tile.points.astype(np.float32))
                rows.append((face_set.weight * tile.traits.get("weight", 1), number, tile.side_px))
                visible.append(tile.traits.get("visible", np.full(len(tile.points), np.nan)))
            if len(points) - before < 2:
                raise InputError(f"{face_set.source} has fewer than 2 faces with points to train on")
        weights, sets, sides = torch.tensor(rows, dtype=torch.float32).unbind(1)
        sharpness = (sides / sides[sets == 0].median().clamp(max=72)).clamp(max=1)
        shapes, seen = torch.from_numpy(np.stack(points)), torch.from_numpy(np.array(visible, np.float32))
        return shapes, weights * sharpness, sets.long(), (sharpness > 0.7) & seen[:, 0].isnan(), seen

    def _visibility(self, stated: Tensor) -> Tensor:
        """Whether each point can be seen. Where a set does not say, a turned head hides the points that
        are hidden on most rendered heads of that yaw."""
        visible = torch.ones(self.points.shape[:2], device=self.device)
        visible[: len(stated)] = stated.nan_to_num(1)
        known = torch.zeros(len(visible), dtype=torch.bool, device=self.device)
        known[: len(stated)] = stated[:, 0].isfinite()
        if self.scheme.shape_3d and known.any():
            bands = (self.yaws_deg() / YAW_BAND_DEG).round()
            for band in bands[known].unique():
                visible[(bands == band) & ~known] = visible[(bands == band) & known].mean(0)
        return visible > 0.5

    def yaws_deg(self) -> Tensor:
        return geometry.yaws_deg(geometry.complete(self.points, self.mean_shape), self.scheme)

    def _learn_shape(self, data: Data, places: Places, scheme: Scheme | None, training: Tensor) -> None:
        count = self.points.shape[1]
        shapes = self.points[training & (self.sets == 0)] - CENTRE
        unlabelled = shapes[..., 0].isnan().all(0).nonzero().flatten().tolist()
        if unlabelled:
            raise InputError(f"no training face in {data.sets[0].source} has point {unlabelled[0]}")
        if count < 2:
            raise InputError("a face needs 2 or more points, or it has no size and no roll")
        if data.scheme:
            scheme = places.scheme(data.scheme)
        elif scheme is None:
            scheme = places.scheme("ibug68") if count == 68 else Scheme(f"{count} points", count)
        if scheme.count != count:
            raise InputError(f"the scheme {scheme.name!r} has {scheme.count} points; the labels have {count}")
        mirror = scheme.mirror or derive_mirror(geometry.mean_shape_of(shapes).cpu().numpy())
        self.scheme = msgspec.structs.replace(scheme, mirror=mirror)
        self.mirror = torch.tensor(self.scheme.mirror, device=self.device)
        mirrored = shapes[:, self.mirror] * torch.tensor([-1.0, 1], device=self.device)
        self.shape_in_box = torch.cat([shapes, mirrored]).nanmean(0) / BOX
        self.mean_shape = geometry.mean_shape_of(torch.cat([shapes, mirrored]))

    def unit_shapes(self, indices: Tensor | slice) -> Tensor:
        return geometry.normalise(geometry.complete(self.points[indices], self.mean_shape), self.mean_shape)

    def _rarity(self) -> Tensor:
        """Turned heads, open mouths and closed eyes are few, so they are drawn more often."""
        shapes = self.unit_shapes(slice(None))
        away = (shapes - self.mean_shape).norm(dim=2).mean(1)
        rarity = (away / away[self.sets == 0].median().clamp(min=1e-6)).clamp(0.8, 1.8)
        for eye in morph.eye_rings(self.scheme):
            rarity = rarity * torch.where(morph.openness(shapes[:, eye]) < 0.17, 1.4, 1.0)
        return rarity

    def _add_made(self, batches: Iterator[tuple[Tensor, Tensor]], share: float, weights: Tensor) -> Tensor:
        """Add batches of tiles with their points. Returns the weights that give them `share` of all draws."""
        made = []
        for pixels, points in batches:
            self.store.extend(pixels.cpu().numpy())
            made.append(points.to(self.device))
        self.points = torch.cat([self.points, *made])
        count = len(self.points) - len(weights)
        self.sets = torch.cat([self.sets, self.sets.new_zeros(count)])
        each = float(weights.sum()) * share / (1 - share) / max(count, 1)
        return torch.cat([weights, weights.new_full((count,), each)])

    def _blends(self, count: int, weights: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        if (weights > 0).sum() < 2:
            log.info("making no synthetic faces: that needs 2 or more faces with every point")
            return
        self.store.move_to_gpu()
        sources = morph.Sources(self.store, self.points, self.unit_shapes(slice(None)), weights, self.scheme)
        yield from morph.synthesise(sources, count)

    def _gaping(self, count: int, weights: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        if not gape.can_gape(self.scheme):
            raise InputError(
                "`gaping` needs a scheme with `left_eye`, `right_eye` and an even ring as `mouth`"
            )
        points, random = self.points[: len(weights)].cpu(), np.random.default_rng(0)
        yaws = self.yaws_deg()[: len(weights)].cpu().numpy() if self.scheme.shape_3d else np.zeros(1)
        openness = morph.openness(points[:, list(self.scheme.mouth)]).numpy()
        weights = weights.cpu() * torch.from_numpy(gape.suitability(openness, yaws))
        if not weights.any():
            raise InputError("`gaping` needs sharp, frontal faces that have every point")
        for faces in torch.multinomial(weights, count, replacement=True).split(256):
            pairs = zip(self.store.take(faces).cpu().numpy(), points[faces].numpy(), strict=True)
            pixels, moved = zip(*(gape.gaping(*pair, self.scheme, random) for pair in pairs), strict=True)
            yield torch.from_numpy(np.array(pixels)), torch.from_numpy(np.array(moved))


def face_tiles(face_set: FaceSet, places: Places) -> Iterator[Tile]:
    pictures = places.read(face_set.source, face_boxes=True)
    if face_set.labels is not None:
        labels = read_model_labels(places.file(face_set.labels), face_set.source)
        pictures = with_model_labels(pictures, labels, face_set.max_disagreement, face_set.tight)
    return cut_tiles([p for p in pictures if p.faces], face_set.min_side_px, face_set.tight)


def _empty_pictures(name: str, places: Places) -> list[LabelledPicture]:
    pictures = [p for p in places.backgrounds(name) if not (p.faces or len(p.ignored_boxes))]
    return hold_out(pictures)[0] or pictures
