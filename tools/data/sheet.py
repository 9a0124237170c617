"""Faces drawn with their points: tiles for a report, and the contact sheet of a set."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from edgealign.errors import InputError
from edgealign.files import replacing
from edgealign.picture import check_image, read_image, to_grey
from edgealign_tools.data.labels import LabelledFace, LabelledPicture, tight_box

GREEN, ORANGE, BLUE = (110, 230, 60), (0, 140, 255), (255, 190, 80)  # BGR
_TILE, _COLUMNS, _LARGE = 192, 8, 4  # the numbered face spans _LARGE tiles each way
_TYPICAL, _UNUSUAL, _EMPTY = 16, 16, 8
_MEAN_OVER_FACES = 2000

T = TypeVar("T")
Example = tuple[LabelledPicture, LabelledFace]


def read_grey(path: Path) -> np.ndarray:
    return to_grey(check_image(read_image(path)), "bgr")


class Tile:
    """A square BGR view of a box and its surroundings. Drawing takes the picture's coordinates."""

    def __init__(self, grey: np.ndarray, box: np.ndarray, side: int, margin: float = 1.5) -> None:
        extent = margin * max(float((box[2:] - box[:2]).max()), 2.0)
        self._scale = side / extent
        self._corner = (box[:2] + box[2:]) / 2 - extent / 2
        shrink = min(1.0, max(self._scale, 1 / min(grey.shape)))
        small = cv2.resize(grey, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        offset = self._scale * (0.5 / shrink - 0.5 - self._corner)
        matrix = np.column_stack([np.eye(2) * self._scale / shrink, offset])
        self.pixels = cv2.cvtColor(cv2.warpAffine(small, matrix, (side, side)), cv2.COLOR_GRAY2BGR)

    def draw_points(self, points: np.ndarray, color: tuple[int, int, int], numbered: bool = False) -> None:
        radius = round(16 * max(1.5, len(self.pixels) / 256))
        for index in np.flatnonzero(~np.isnan(points[:, 0])):
            x, y = self._sixteenths(points[index])
            cv2.circle(self.pixels, (x, y), radius, color, -1, cv2.LINE_AA, shift=4)
            if numbered:
                self._write(str(index), (x // 16 + 4, y // 16 - 4), 0.4)

    def draw_lines(self, starts: np.ndarray, ends: np.ndarray, color: tuple[int, int, int]) -> None:
        for index in np.flatnonzero(~np.isnan(starts[:, 0])):
            start, end = self._sixteenths(starts[index]), self._sixteenths(ends[index])
            cv2.line(self.pixels, start, end, color, 1, cv2.LINE_AA, shift=4)

    def draw_box(self, box: np.ndarray, color: tuple[int, int, int]) -> None:
        cv2.rectangle(self.pixels, self._sixteenths(box[:2]), self._sixteenths(box[2:]), color, 1, shift=4)

    def caption(self, text: str) -> None:
        self.pixels[-16:] = self.pixels[-16:] // 4
        self._write(text.encode("ascii", "replace").decode(), (3, len(self.pixels) - 5), 0.35)

    def _sixteenths(self, point: np.ndarray) -> tuple[int, int]:
        x, y = np.clip((point - self._corner) * self._scale * 16, -(2**20), 2**20)
        return round(x), round(y)

    def _write(self, text: str, corner: tuple[int, int], size: float) -> None:
        for (x, y), color in (((corner[0] + 1, corner[1] + 1), (0, 0, 0)), (corner, (255, 255, 255))):
            cv2.putText(self.pixels, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, color, 1, cv2.LINE_AA)


def write_contact_sheet(pictures: Sequence[LabelledPicture], path: Path) -> None:
    """One face with its points numbered, an even sample, the most unusual shapes, and face-free pictures."""
    faces = [(picture, face) for picture in pictures for face in picture.faces]
    with_points = [example for example in faces if example[1].points is not None]
    ranked = _by_strangeness(with_points)
    tiles = [_face_tile(example, _TILE) for example in _spread(with_points or faces, _TYPICAL)]
    if len(ranked) > _TYPICAL:
        tiles += [_face_tile(example, _TILE, "odd: ") for example in ranked[: -_UNUSUAL - 1 : -1]]
    tiles += [_empty_tile(picture) for picture in _spread([p for p in pictures if not p.faces], _EMPTY)]

    large = _LARGE if ranked else 0
    rows = max(large, -(-(len(tiles) + large**2) // _COLUMNS), 1)
    sheet = np.zeros((rows * _TILE, _COLUMNS * _TILE, 3), np.uint8)
    if ranked:
        sheet[: large * _TILE, : large * _TILE] = _face_tile(ranked[0], large * _TILE)
    places = [(row, column) for row in range(rows) for column in range(_COLUMNS) if max(row, column) >= large]
    for (row, column), tile in zip(places, tiles, strict=False):
        sheet[row * _TILE : (row + 1) * _TILE, column * _TILE : (column + 1) * _TILE] = tile
    if not cv2.haveImageWriter(path.name):
        raise InputError(f"cannot write a contact sheet as {path.name}; name it .jpg or .png")
    with replacing(path) as scratch:
        scratch.write_bytes(cv2.imencode(path.suffix, sheet)[1].tobytes())


def _spread(items: Sequence[T], count: int) -> list[T]:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).astype(int)]


def _by_strangeness(examples: list[Example]) -> list[Example]:
    """Nearest to the mean shape first. Swapped or misnumbered points end up last."""

    def in_own_box(face: LabelledFace) -> np.ndarray:
        assert face.points is not None
        box = tight_box(face.points)
        return (face.points - box[:2]) / np.maximum(box[2:] - box[:2], 1)

    def strangeness(example: Example) -> float:
        squared = ((in_own_box(example[1]) - mean) ** 2).sum(axis=1)
        return float(np.fmax.reduce(squared))

    if not examples:
        return []
    mean = np.ma.masked_invalid([in_own_box(face) for _, face in _spread(examples, _MEAN_OVER_FACES)])
    mean = mean.mean(axis=0).filled(0.5)
    return sorted(examples, key=strangeness)


def _face_tile(example: Example, side: int, prefix: str = "") -> np.ndarray:
    picture, face = example
    numbered = side > _TILE
    view = face.box if face.points is None else tight_box(np.vstack([face.points, face.box.reshape(2, 2)]))
    tile = Tile(read_grey(picture.path), view, side, margin=1.15 if numbered else 1.4)
    tile.draw_box(face.box, BLUE)
    if face.points is not None:
        tile.draw_points(face.points, ORANGE if prefix else GREEN, numbered)
    tile.caption(prefix + picture.path.name)
    return tile.pixels


def _empty_tile(picture: LabelledPicture) -> np.ndarray:
    grey = read_grey(picture.path)
    tile = Tile(grey, np.array([0, 0, grey.shape[1], grey.shape[0]]), _TILE, margin=1.0)
    tile.caption(f"no face: {picture.path.name}")
    return tile.pixels
