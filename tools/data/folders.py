"""Finding the files under a folder."""

import os
from pathlib import Path

from edgealign.cli.pictures import SUFFIXES
from edgealign.errors import InputError


def list_files(folder: Path) -> list[Path]:
    """Every file at any depth, in order of path. Hidden ones are left out; links are followed once."""

    def fail(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error

    files, visited = [], {os.path.realpath(folder)}
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        targets = {
            os.path.realpath(os.path.join(parent, name)): name for name in sorted(folders) if name[0] != "."
        }
        folders[:] = [name for target, name in targets.items() if target not in visited]
        visited.update(targets)
        files += [os.path.join(parent, name) for name in names if name[0] != "."]
    return [Path(file) for file in sorted(files)]


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES
