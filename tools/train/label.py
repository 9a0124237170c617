"""Have teachers label faces: `python -m edgealign_tools.train.label RUN... --set NAME... -o FILE`."""

import argparse
import itertools
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from edgealign.cli.run import run_command
from edgealign.kernels.crop import WHITE
from edgealign_tools.train import geometry, trust
from edgealign_tools.train.bank import FaceSet, Places, face_tiles
from edgealign_tools.train.checkpoint import load_checkpoint
from edgealign_tools.train.loop import join_processes
from edgealign_tools.train.model_labels import write_model_labels
from edgealign_tools.train.teacher import SIZE, SPAN, TeacherNetwork
from edgealign_tools.train.tiles import BOX, CENTRE


def open_teacher(path: Path, device: torch.device) -> tuple[TeacherNetwork, list[int]]:
    checkpoint = load_checkpoint(path)
    recipe, weights = checkpoint["facts"]["recipe"], checkpoint["weights"]
    network = TeacherNetwork(recipe["backbone"], weights["mean_shape"], len(recipe["data"]["sets"]), False)
    network.load_state_dict(weights)
    return network.to(device).eval(), checkpoint["facts"]["scheme"]["mirror"]


def _locate(network: TeacherNetwork, tiles: Tensor, frames: Tensor, span: float, mirror: list[int]) -> Tensor:
    views = geometry.view_of_frame(frames, SIZE, span)
    grid = geometry.from_view(geometry.pixel_grid(SIZE, tiles.device).expand(len(tiles), -1, -1), views, SIZE)
    crops = grid_sample(tiles, grid.view(-1, SIZE, SIZE, 2) / CENTRE - 1, "bilinear", "border", True)[:, 0]
    points = network(crops.flip(2) if mirror else crops)[0]
    if mirror:
        points = torch.stack([SIZE - 1 - points[:, mirror, 0], points[:, mirror, 1]], 2)
    return geometry.from_view(points, views, SIZE)


@torch.no_grad()
def label(teachers: list[TeacherNetwork], mirror: list[int], tiles: Tensor) -> tuple[Tensor, Tensor]:
    """The mean over teachers and mirror images, and their disagreement as a share of the face's side."""
    tiles, mean_shape = tiles[:, None].float() * (WHITE / 255), teachers[0].mean_shape
    boxes = tiles.new_tensor([CENTRE, CENTRE, BOX, 0]).expand(len(tiles), -1)
    rough = torch.stack([_locate(teacher, tiles, boxes, SPAN, []) for teacher in teachers]).mean(0)
    frames = geometry.frame_of_shape(rough, mean_shape)
    votes = torch.stack(
        [_locate(teacher, tiles, frames, SPAN, order) for teacher in teachers for order in ([], mirror)]
    )
    points = votes.mean(0)
    return points, (votes - points).norm(dim=3).mean((0, 2)) / trust.face_sides(points, mean_shape)


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teachers", type=Path, nargs="+", metavar="RUN")
    parser.add_argument("--set", action="append", required=True, help="a public set's name, or a path")
    parser.add_argument("--data", type=Path, help="the folder of the public sets")
    parser.add_argument("--min-side-px", type=float, default=32, help="leave out smaller faces")
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    device = join_processes(None)
    teachers, mirrors = zip(*(open_teacher(path, device) for path in arguments.teachers), strict=True)
    sets: dict[str, list[tuple[str, np.ndarray, float]]] = {}
    for source in arguments.set:
        places = Places(arguments.data, Path(), arguments.output.parent)
        tiles = face_tiles(FaceSet(source, min_side_px=arguments.min_side_px), places)
        sets[source] = []
        while batch := list(itertools.islice(tiles, 128)):
            pixels = torch.from_numpy(np.stack([tile.pixels for tile in batch])).to(device)
            points, doubts = (result.cpu().numpy() for result in label(list(teachers), mirrors[0], pixels))
            sets[source] += zip((tile.name for tile in batch), points, doubts, strict=True)
        print(f"{source}: labelled {len(sets[source])} faces")
    write_model_labels(arguments.output, sets)


if __name__ == "__main__":
    raise SystemExit(run_command(_main))
