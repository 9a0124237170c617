"""The public sets, by name."""

import csv
import json
from pathlib import Path

import numpy as np

from edgealign.errors import InputError
from edgealign_tools.data.labels import LabelledFace, LabelledPicture

_PTS = {
    "300w": ("300w", ("afw/", "helen/trainset/", "lfpw/trainset/")),
    "300w_common": ("300w", ("helen/testset/", "lfpw/testset/")),
    "300w_challenging": ("300w", ("ibug/",)),
    "300w_full": ("300w", ("helen/testset/", "lfpw/testset/", "ibug/")),
    "helen68_test": ("300w", ("helen/testset/",)),
    "300w_private": ("300w_private", ("",)),
    "wflw68": ("wflw68", ("",)),
}
_JSONL = {"wider": "wider/train.jsonl", "wider_val": "wider/val.jsonl", "fddb": "fddb/test.jsonl"}
PUBLIC_SETS = (*_PTS, *_JSONL, "helen194", "helen194_test", "300w_lp", "unlabelled", "no_faces")
TEST_SETS = frozenset(
    {"300w_common", "300w_challenging", "300w_full", "300w_private", "helen68_test", "helen194_test", "fddb"}
)


def _boxes(folder: Path) -> dict[str, np.ndarray]:
    with (folder / "boxes.csv").open() as file:
        return {row[0]: np.array(row[1:5], np.float32) for row in list(csv.reader(file))[1:]}


def _pts(path: Path) -> np.ndarray:
    text = path.with_suffix(".pts").read_text()
    return np.array(text[text.index("{") + 1 : text.index("}")].split(), np.float32).reshape(-1, 2) - 1


def read_set(source: str | Path, data_folder: Path | None = None) -> list[LabelledPicture]:
    if data_folder is None or source not in PUBLIC_SETS:
        raise InputError(f"{source} is not one of {PUBLIC_SETS} under a data folder")
    root, name, pictures = Path(data_folder), str(source), []
    if name in _PTS:
        folder = root / _PTS[name][0]
        for image, box in _boxes(folder).items():
            if image.startswith(_PTS[name][1]):
                pictures.append(LabelledPicture(folder / image, (LabelledFace(box, _pts(folder / image)),)))
    elif name in _JSONL:
        path = root / _JSONL[name]
        for row in map(json.loads, path.read_text().splitlines()):
            faces = tuple(
                LabelledFace(np.array(f["box"], np.float32), np.array(f["points"], np.float32) if "points" in f else None)
                for f in row["faces"]
                if f["box"][2] > f["box"][0] and f["box"][3] > f["box"][1]
            )
            pictures.append(LabelledPicture(path.parent / row["image"], faces))
    elif name == "no_faces":
        pictures = [LabelledPicture(path, ()) for path in sorted((root / name).glob("*.webp"))]
    elif name == "unlabelled":
        for image, box in _boxes(root / name).items():
            pictures.append(LabelledPicture(root / name / image, (LabelledFace(box, None),)))
    elif name == "300w_lp":
        for path in sorted((root / name).glob("*.jpg")):
            points = _pts(path)
            pictures.append(LabelledPicture(path, (LabelledFace(np.r_[points.min(0), points.max(0)], points),)))
    else:
        boxes, part = _boxes(root / "300w"), "trainset" if name == "helen194" else "testset"
        for path in sorted((root / "helen194/annotation").glob("*.txt")):
            stem, *rest = path.read_text().replace(",", " ").split()
            if (image := f"helen/{part}/{stem}.jpg") in boxes:
                face = LabelledFace(boxes[image], np.array(rest, np.float32).reshape(-1, 2))
                pictures.append(LabelledPicture(root / "300w" / image, (face,)))
    return sorted(pictures, key=lambda picture: str(picture.path))
