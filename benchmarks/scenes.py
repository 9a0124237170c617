"""What the benchmarks share: options, edgealign's calls, and pictures made from the portrait."""

import argparse
import itertools
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from timing import Contender

from edgealign import Aligner, Tracker
from edgealign.files import replacing
from edgealign.models.container import read_container, shipped_names
from edgealign.sources.demo import PORTRAIT_BOX, portrait

FPS = 30


class Scene(NamedTuple):
    image: np.ndarray
    boxes: list[tuple[float, ...]]


def shared_options(description: str | None, calls: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--models", nargs="+", metavar="MODEL", help="aligners, by name or path (default: those shipped)")
    add("--detector", default="detector", metavar="MODEL")
    add("--calls", type=int, default=calls, help="for each figure (default: %(default)s)")
    add("--core", type=int, help="the core to run on (default: the last)")
    add("--json", type=Path, metavar="FILE")
    return parser


def write_json(path: Path | None, results: dict[str, Any]) -> None:
    if path:
        with replacing(path) as scratch:
            scratch.write_text(json.dumps(results, indent=2))


def shipped_aligners() -> list[str]:
    """`fast` first."""
    names = [name for name in shipped_names() if read_container(name).kind == "aligner"]
    return sorted(names, key=lambda name: name != "fast")


def from_box(aligner: Aligner) -> Contender:
    return Contender(lambda scene: aligner.align(scene.image, scene.boxes))


def tracking(aligner: Aligner, faces: int = 1) -> Contender:
    tracker, clock_s = Tracker(aligner, max_faces=faces), itertools.count(0, 1 / FPS)
    return Contender(lambda frame: tracker.update(frame, timestamp_s=next(clock_s)))


def portrait_scenes(size: tuple[int, int], face_px: float, faces: int, count: int, grey: bool) -> list[Scene]:
    """`count` frames of `size`, each with `faces` copies of the portrait on a grid, swaying a little."""
    source = cv2.cvtColor(portrait(), cv2.COLOR_BGR2GRAY) if grey else portrait()
    x0, y0, x1, y1 = PORTRAIT_BOX
    centre = np.array([x0 + x1, y0 + y1]) / 2
    columns = min(faces, math.ceil(math.sqrt(faces * size[0] / size[1])))
    width, height = size[0] // columns, size[1] // math.ceil(faces / columns)
    scenes = []
    for index in range(count):
        phase = math.tau * index / count
        target = np.array([width, height]) / 2 + 0.02 * face_px * np.array([math.cos(phase), math.sin(phase)])
        matrix = cv2.getRotationMatrix2D(centre.tolist(), 3 * math.sin(phase), face_px / (x1 - x0))
        matrix[:, 2] += target - centre
        cell = cv2.warpAffine(source, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
        scene = Scene(np.zeros((size[1], size[0], *source.shape[2:]), np.uint8), [])
        for place in range(faces):
            left, top = place % columns * width, place // columns * height
            scene.image[top : top + height, left : left + width] = cell
            middle = target + np.array([left, top])
            scene.boxes.append(tuple(np.concatenate([middle - face_px / 2, middle + face_px / 2]).tolist()))
        scenes.append(scene)
    return scenes
