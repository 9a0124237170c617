"""A large float heatmap network on a pretrained backbone. It labels faces and never ships."""

from pathlib import Path
from typing import Annotated, Any

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn.functional import interpolate

from edgealign.errors import InputError
from edgealign.kernels.crop import WHITE
from edgealign_tools.train import geometry
from edgealign_tools.train.bank import Bank, Places
from edgealign_tools.train.face_task import FaceRecipe, FaceTask, shaken_frames
from edgealign_tools.train.fused import fused
from edgealign_tools.train.scenes import UNCHANGED, Scenes, draw_scenes

SIZE, SPAN, STRIDE, WIDTH = 224, 0.68, 4, 128


class Recipe(FaceRecipe, frozen=True, kw_only=True):
    backbone: str  # a timm model's name
    backbone_rate: Annotated[float, Meta(gt=0)] = 0.1  # times the learning rate


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class TeacherNetwork(nn.Module):
    mean_shape: Tensor

    def __init__(self, backbone: str, mean_shape: Tensor, conventions: int, pretrained: bool) -> None:
        super().__init__()
        try:
            import timm
        except ImportError as error:
            raise InputError("a teacher needs timm: install edgealign's `teacher` extra") from error
        options = {"img_size": SIZE, "out_indices": (2, 5, 8, 11)} if backbone.startswith("vit") else {}
        self.backbone: Any = timm.create_model(
            backbone, pretrained=pretrained, features_only=True, drop_path_rate=0.1, **options
        )
        count = len(mean_shape)
        self.register_buffer("mean_shape", mean_shape.clone())
        self.laterals = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels, WIDTH, 1), nn.BatchNorm2d(WIDTH))
            for channels in self.backbone.feature_info.channels()[-4:]
        )
        self.detail = nn.Sequential(_convolution(1, 24, 2), _convolution(24, WIDTH, 2))
        self.merges = nn.ModuleList(_convolution(WIDTH, WIDTH) for _ in range(4))
        self.heatmaps = nn.Conv2d(WIDTH, count, 1)
        # Each set's labellers place a point at its own mix of the true points. The first mix stays zero.
        self.conventions = nn.Parameter(torch.zeros(conventions, count, count))

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Points in the crop, and the logarithms of their heatmaps."""
        spread, mean = torch.std_mean(crops / WHITE, (1, 2), keepdim=True)
        pixels = ((crops / WHITE - mean) / (spread + 0.01))[:, None]
        with torch.autocast("cuda", torch.bfloat16, enabled=crops.is_cuda):
            features = self.backbone(
                pixels.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
            )[-4:]
            merged = None
            for level in (3, 2, 1, 0):
                side = SIZE // STRIDE >> level
                here = interpolate(self.laterals[level](features[level]), side, mode="nearest-exact")
                here = here if merged is None else here + interpolate(merged, side, mode="nearest-exact")
                merged = self.merges[level](here if level else here + self.detail(pixels))
            logits = self.heatmaps(merged)
        logs = logits.float().flatten(2).log_softmax(2)
        return (logs.exp()[..., None] * _cells(crops.device)).sum(2), logs


def _cells(device: torch.device) -> Tensor:
    return geometry.pixel_grid(SIZE // STRIDE, device) * STRIDE + (STRIDE - 1) / 2


@fused
def _heatmap_loss(logs: Tensor, truth: Tensor) -> Tensor:
    wanted = torch.softmax(-(_cells(logs.device) - truth[:, :, None]).square().sum(3) / (2 * STRIDE**2), 2)
    return -(wanted.nan_to_num() * logs).sum(2).mean(1)


def locate(network: TeacherNetwork, scenes: Scenes, frames: Tensor) -> Tensor:
    views = geometry.view_of_frame(frames, SIZE, SPAN)
    return geometry.from_view(network(scenes.crops(views, SIZE, SPAN))[0], views, SIZE)


class TeacherTask(FaceTask):
    network: TeacherNetwork

    def __init__(self, recipe: Recipe, bank: Bank) -> None:
        super().__init__(recipe, bank)
        self.backbone_rate = recipe.backbone_rate
        self.network = TeacherNetwork(recipe.backbone, bank.mean_shape.cpu(), len(recipe.data.sets), True)
        self.network.to(bank.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._foreign = torch.tensor([float(s.own_convention) for s in recipe.data.sets], device=bank.device)

    def losses(self, progress: float) -> dict[str, Tensor]:
        faces = self.bank.draw(self.batch)
        scenes, sets = draw_scenes(self.bank, faces, self.augment), self.bank.sets[faces]
        near = shaken_frames(scenes.whole, self.bank.mean_shape, 0.05)
        frames = torch.where(torch.rand_like(near[:, :1]) < 0.25, scenes.boxes, near)
        views = geometry.view_of_frame(frames, SIZE, SPAN)
        truth = geometry.to_view(scenes.points, views, SIZE)
        points, logs = self.network(scenes.crops(views, SIZE, SPAN))
        mix = 0.1 * self.network.conventions[sets] * self._foreign[sets, None, None]
        shift = mix @ (points - points.mean(1, keepdim=True))
        return {
            "shape": geometry.mean_distance(points + shift, truth).mean(),
            "heatmap": 0.5 * _heatmap_loss(logs, truth - shift.detach()).mean(),
        }

    def parameter_groups(self) -> list[dict[str, Any]]:
        pretrained = set(self.network.backbone.parameters())
        return [
            group | {"params": [p for p in group["params"] if (p in pretrained) == old], "rate": rate}
            for group in super().parameter_groups()
            for old, rate in ((True, self.backbone_rate), (False, 1.0))
        ]

    def validate(self) -> dict[str, float]:
        errors = []
        for scenes in self.validation_scenes(UNCHANGED):
            rough = locate(self.network, scenes, scenes.boxes)
            frames = geometry.frame_of_shape(rough, self.bank.mean_shape)
            errors.append(self.errors(locate(self.network, scenes, frames), scenes))
        return {"error": float(torch.cat(errors).mean())}


def make_task(recipe: Recipe, data: Path | None, base: Path, out: Path, device: torch.device) -> TeacherTask:
    return TeacherTask(recipe, Bank(recipe.data, Places(data, base, out), device))
