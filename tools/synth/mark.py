"""Mark the faces in a set of pictures with MediaPipe, so that a detector can learn from them.

    python -m edgealign_tools.synth.mark open_images --data DATA

The result is a COCO file with a box and five points for each face. Whatever MediaPipe only suspects to be a
face is marked as a region to ignore, so that it is not learned as background.
"""

import argparse
import itertools
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import cv2
import numpy as np
from msgspec import Meta
from tqdm import tqdm

from edgealign.cli.run import run_command
from edgealign.errors import InputError
from edgealign.files import marked, refuse_overwrite, replacing
from edgealign.models.provenance import MEDIAPIPE
from edgealign.picture import read_image
from edgealign.settings import Settings, parse_settings, read_toml
from edgealign_tools.data.provenance import Inputs
from edgealign_tools.synth.ellipse import WIDTH, ellipse_of_points, five_points, roll_of
from edgealign_tools.synth.mesh import to_ibug68

DESCRIPTION = "faces marked by MediaPipe, for edgealign"
MARKS = marked("a file of faces that MediaPipe marked", DESCRIPTION.encode())
SUSPECTED, LIKELY, CERTAIN = 0.22, 0.45, 0.7  # scores. A likely face counts if the mesh fits it too
SEARCH_SIDE, MESH_SIDE = 192, 256  # what MediaPipe's two networks are given


_Place = tuple[str, float, float, Annotated[float, Meta(gt=0)]]  # a picture's name, a centre and a height


class Missed(Settings, frozen=True):
    """What MediaPipe is known to miss. A detector would learn it as the hardest kind of background."""

    faces: tuple[_Place, ...] = ()  # upright ones
    ignored: tuple[_Place, ...] = ()


class _Find(NamedTuple):
    score: float
    centre: np.ndarray
    side: float  # MediaPipe's square runs from the brows to the chin
    five: np.ndarray


def _tiles(shape: tuple[int, ...], portrait: bool) -> Iterator[tuple[int, int, int]]:
    """Left, top and side of overlapping squares, in which smaller and smaller faces can be found."""
    for share in (1.0,) if portrait else (1.0, 0.55, 0.3):
        side = max(1, round(share * max(shape[:2])))
        counts = [1 + max(0, math.ceil((length - side) / (0.8 * side))) for length in shape[:2]]
        tops, lefts = (np.linspace(0, max(0, n - side), c) for n, c in zip(shape[:2], counts, strict=True))
        yield from ((round(left), round(top), side) for top, left in itertools.product(tops, lefts))


def _finds(detector: Any, rgb: np.ndarray, portrait: bool) -> list[_Find]:
    finds = []
    for left, top, side in _tiles(rgb.shape, portrait):
        tile, zoom = rgb[top : top + side, left : left + side], min(1.0, 2 * SEARCH_SIDE / side)
        size = np.array(tile.shape[1::-1])
        small = cv2.resize(
            tile, np.maximum(1, np.rint(size * zoom)).astype(int), interpolation=cv2.INTER_AREA
        )
        for found in detector.process(small).detections or ():
            box, marks = found.location_data.relative_bounding_box, found.location_data.relative_keypoints
            points = [(box.xmin + box.width / 2, box.ymin + box.height / 2)]
            points += [(marks[index].x, marks[index].y) for index in (0, 1, 2, 3, 3)]
            centre, *five = np.array(points) * size + (left - 0.5, top - 0.5)
            finds.append(_Find(found.score[0], centre, box.height * size[1], np.array(five)))
    kept: list[_Find] = []
    for find in sorted(finds, key=lambda find: -find.score):
        if find.side >= 1 and not any(_is_same(find, other) for other in kept):
            kept.append(find)
    return kept


def _is_same(a: _Find, b: _Find) -> bool:
    return math.dist(a.centre, b.centre) < 0.4 * max(a.side, b.side) and 0.5 < a.side / b.side < 2


def _mesh_points(mesher: Any, rgb: np.ndarray, find: _Find) -> np.ndarray | None:
    """iBUG's points, if the mesh fits a face where `find` is."""
    to_picture = np.eye(2, 3) * 2.2 * find.side / MESH_SIDE
    to_picture[:, 2] = find.centre - 1.1 * find.side
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    meshes = mesher.process(cv2.warpAffine(rgb, to_picture, (MESH_SIDE, MESH_SIDE), flags=flags))
    if not meshes.multi_face_landmarks:
        return None
    mesh = np.array([(vertex.x, vertex.y) for vertex in meshes.multi_face_landmarks[0].landmark])
    points = to_ibug68((mesh * MESH_SIDE - 0.5)[None])[0] * to_picture[0, 0] + to_picture[:, 2]
    return points if math.dist(points.mean(axis=0), find.centre) < 0.3 * find.side else None


def _annotation(find: _Find, points: np.ndarray | None) -> dict[str, Any]:
    if points is None:
        five, roll, height = find.five, roll_of(find.five), 1.22 * find.side
        x, y = find.centre + 0.1 * find.side * np.array([math.sin(roll), -math.cos(roll)])
        width = WIDTH * height
    else:
        five, (x, y, width, height, roll) = five_points(points), ellipse_of_points(points)
    cos, sin = math.cos(roll), math.sin(roll)
    width, height = math.hypot(cos * width, sin * height), math.hypot(sin * width, cos * height)
    box = np.round([x - width / 2, y - height / 2, width, height], 1).tolist()
    if points is None and find.score < CERTAIN:
        return {"bbox": box, "iscrowd": 1}
    return {"bbox": box, "keypoints": np.c_[five, [2] * 5].round(1).ravel().tolist()}


def mark_faces(paths: list[Path], folder: Path, portraits: bool) -> dict[str, Any]:
    """A COCO document whose pictures are named relative to `folder`."""
    try:
        from mediapipe import solutions
    except ImportError as error:
        raise InputError("this needs MediaPipe: pip install mediapipe==0.10.21") from error
    detector = solutions.face_detection.FaceDetection(SUSPECTED, model_selection=1)
    mesher = solutions.face_mesh.FaceMesh(static_image_mode=True, min_detection_confidence=0.3)
    images, annotations = [], []
    for number, path in enumerate(tqdm(paths, disable=None)):
        rgb = cv2.cvtColor(read_image(path), cv2.COLOR_BGR2RGB)
        rgb = rgb if rgb.dtype == np.uint8 else cv2.normalize(rgb, rgb, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
        images.append({"id": number, "file_name": Path(os.path.relpath(path, folder)).as_posix()})
        for find in _finds(detector, rgb, portraits):
            points = _mesh_points(mesher, rgb, find) if find.score >= LIKELY else None
            annotations.append({"image_id": number, "category_id": 1, **_annotation(find, points)})
    return {
        "info": {"description": DESCRIPTION},
        "categories": [{"id": 1, "name": "face"}],
        "images": images,
        "annotations": annotations,
    }


def add_missed(document: dict[str, Any], missed: Missed) -> None:
    """A place in a picture that the document lacks is left out."""
    numbers = {Path(image["file_name"]).name: image["id"] for image in document["images"]}
    for is_ignored, places in enumerate((missed.faces, missed.ignored)):
        for name, x, y, height in places:
            if name in numbers:
                width = height if is_ignored else WIDTH * height
                box = np.round([x - width / 2, y - height / 2, width, height], 1).tolist()
                marks = {"image_id": numbers[name], "category_id": 1, "bbox": box, "iscrowd": is_ignored}
                document["annotations"].append(marks)


def _run() -> None:
    parser = argparse.ArgumentParser(description="Mark the faces in a set of pictures with MediaPipe.")
    parser.add_argument("set", help="a public set's name, or a folder of pictures")
    parser.add_argument("--data", type=Path, help="the folder of the public sets")
    parser.add_argument(
        "--portraits", action="store_true", help="look only for large faces, which is quicker"
    )
    parser.add_argument("--missed", type=Path, metavar="TOML", help="a list of faces that MediaPipe misses")
    parser.add_argument("-o", "--output", type=Path, help="default: SET-faces.json in the data folder")
    arguments = parser.parse_args()
    output = arguments.output or Path(arguments.data or "") / f"{Path(arguments.set).stem}-faces.json"
    refuse_overwrite([(output, MARKS)], [arguments.missed])
    inputs = Inputs(arguments.data)
    paths = [picture.path for picture in inputs.backgrounds(arguments.set)]
    inputs.add(MEDIAPIPE)
    missed = Missed()
    if arguments.missed:
        missed = parse_settings(read_toml(inputs.file(arguments.missed.absolute())), Missed, arguments.missed)
    document = mark_faces(paths, output.parent, arguments.portraits)
    add_missed(document, missed)
    with replacing(output) as scratch:
        scratch.write_text(json.dumps(document))
    inputs.write_sources(output)
    faces = sum(not annotation.get("iscrowd") for annotation in document["annotations"])
    print(f"wrote {output}: {faces} faces and {len(document['annotations']) - faces} regions to ignore")


if __name__ == "__main__":
    raise SystemExit(run_command(_run))
