"""Finding the pictures that `edgealign align` is given, and a name for each one's outputs."""

import collections
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from edgealign.errors import InputError

# HEIC is listed although OpenCV cannot read it: a phone's pictures should be reported, not passed over.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".jp2", ".avif"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".heic", ".heif"),
}


class Picture(NamedTuple):
    path: Path
    name: Path  # the path below the folder that holds all the inputs
    stem: Path  # `name` without its suffix, unless two pictures would then share it


def find_pictures(arguments: Sequence[str], skip: str | None = None) -> list[Picture]:
    """Files as given, and folders' pictures by name. Hidden files and the folder `skip` are left out."""
    paths: dict[str, Path] = {}
    folders = []
    for argument in arguments:
        is_folder = os.path.isdir(argument)
        found = _walk(argument, skip and os.path.realpath(skip)) if is_folder else [argument]
        paths.update((os.path.abspath(path), Path(path)) for path in found)
        folders.append(os.path.abspath(argument if is_folder else os.path.dirname(argument)))
    if not paths:
        raise InputError(f"there are no pictures in {', '.join(arguments)}; for video, use edgealign-cam")
    root = os.path.commonpath(folders)
    names = [Path(absolute[len(root) :].lstrip(os.sep)) for absolute in paths]
    stems = [name.parent / name.stem for name in names]
    uses = collections.Counter(str(stem).casefold() for stem in stems)
    return [
        Picture(path, name, stem if uses[str(stem).casefold()] == 1 else name)
        for path, name, stem in zip(paths.values(), names, stems, strict=True)
    ]


def _walk(top: str, skip: str | None) -> Iterator[str]:
    """A folder that cannot be listed is given as if it were a picture, so that it is reported as one."""
    errors: list[OSError] = []
    seen = {skip, os.path.realpath(top)}
    for folder, subfolders, files in os.walk(top, onerror=errors.append, followlinks=True):
        listed, subfolders[:] = sorted(subfolders), []
        for name in listed:
            real = os.path.realpath(os.path.join(folder, name))
            if not name.startswith(".") and real not in seen:
                seen.add(real)
                subfolders.append(name)
        for name in sorted(files):
            if not name.startswith(".") and os.path.splitext(name)[1].lower() in SUFFIXES:
                yield os.path.join(folder, name)
    yield from (error.filename for error in errors)
