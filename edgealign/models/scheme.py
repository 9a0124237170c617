"""What a model's points mean: how many there are, which mirror which, and where the eyes and mouth lie."""

import os
from pathlib import Path

import numpy as np

from edgealign.errors import InputError
from edgealign.settings import Settings, parse_settings, read_toml

BUILT_IN_FOLDER = Path(__file__).parent
MAX_POINTS = 2_000
MIN_POSE_POINTS = 4
USUAL_INTEROCULAR = 0.6  # of a face's side, for a scheme that names no eye corners

Indices = tuple[int, ...]


class Scheme(Settings, frozen=True, omit_defaults=True, cache_hash=True):
    """Points count from 0, and left and right are the person's own. A part that is not named is empty.

    A ring starts at a corner and goes once round, so that the other corner comes halfway.
    """

    name: str
    count: int
    mirror: Indices = ()  # each point's twin in the mirror image; training derives it if it is empty
    left_eye: Indices = ()  # a ring; for chips, the centre or the corners are enough
    right_eye: Indices = ()
    outer_eye_corners: Indices = ()
    nose_tip: Indices = ()  # one point, or several whose mean it is
    mouth_corners: Indices = ()
    mouth: Indices = ()  # a ring along the lips' inner edge
    pose_points: Indices = ()  # those that ride with the skull, unlike lids and outline; all, if empty
    shape_3d: tuple[tuple[float, float, float], ...] = ()  # metres, in the head's frame (see `Pose`)

    def __post_init__(self) -> None:
        if not 1 <= self.count <= MAX_POINTS:
            raise InputError(f"count must be from 1 to {MAX_POINTS}, got {self.count}")
        for part in self.__struct_fields__:
            if part not in ("name", "count", "shape_3d"):
                self._check_indices(part)
        for part, length in [
            ("mirror", self.count),
            ("shape_3d", self.count),
            ("outer_eye_corners", 2),
            ("mouth_corners", 2),
        ]:
            if len(getattr(self, part)) not in (0, length):
                raise InputError(f"{part} must have {length} entries, got {len(getattr(self, part))}")
        for point, twin in enumerate(self.mirror):
            if self.mirror[twin] != point:
                raise InputError(f"mirror pairs {point} with {twin}, but {twin} with {self.mirror[twin]}")
        if self.shape_3d:
            self._check_shape()

    def _check_indices(self, part: str) -> None:
        indices = getattr(self, part)
        for index in indices:
            if not 0 <= index < self.count:
                raise InputError(f"{part} names point {index}, but points go from 0 to {self.count - 1}")
        if len(set(indices)) != len(indices):
            raise InputError(f"{part} names a point twice")

    def _check_shape(self) -> None:
        shape = np.array(self.shape_3d)
        if not (np.abs(shape) < 1).all():
            raise InputError("shape_3d must be in metres from the eyes, so every value lies between -1 and 1")
        rigid = shape[list(self.pose_points or range(self.count))]
        if np.linalg.matrix_rank(rigid - rigid.mean(axis=0)) < 3:
            raise InputError(f"shape_3d needs {MIN_POSE_POINTS} or more pose_points, not all in one plane")

    def require(self, purpose: str, *parts: str, at_least: int = 1) -> None:
        """Raise unless each of `parts` names `at_least` points."""
        lacking = [part for part in parts if len(getattr(self, part)) < at_least]
        if lacking:
            size = f" of {at_least} or more points" if at_least > 1 else ""
            raise InputError(
                f"{purpose} needs {' and '.join(lacking)}{size}, which the landmark scheme {self.name!r} "
                "lacks; add that to the scheme's TOML file and make the model again"
            )


def built_in_schemes() -> list[str]:
    return sorted(path.stem for path in BUILT_IN_FOLDER.glob("*.toml"))


def load_scheme(scheme: str | os.PathLike[str]) -> Scheme:
    """A built-in scheme by its name, or a TOML file of `Scheme`'s fields; `name` defaults to the file's."""
    path = BUILT_IN_FOLDER / f"{scheme}.toml" if scheme in built_in_schemes() else Path(scheme)
    if not path.is_file():
        raise InputError(f"no scheme file at {path}; the built-in ones are {', '.join(built_in_schemes())}")
    return parse_settings({"name": path.stem} | read_toml(path), Scheme, path)
