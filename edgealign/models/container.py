"""The file that every model travels in: safetensors, with a JSON header, a version and a checksum."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from edgealign.errors import ModelError
from edgealign.files import replacing

FORMAT_VERSION = 1
MAX_FILE_BYTES = 256 * 2**20
SHIPPED_FOLDER = Path(__file__).parent
SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Container:
    """`kind` is "aligner" or "detector". That kind's loader validates `header` and `arrays`."""

    kind: str
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED_FOLDER.glob(f"*{SUFFIX}"))


def locate(model: str | os.PathLike[str]) -> Path:
    """The file for a shipped model's name, or for a path."""
    if not isinstance(model, str | os.PathLike):
        raise ModelError(f"a model is a name or a path, got {type(model).__name__}")
    if model in shipped_names():
        return SHIPPED_FOLDER / f"{model}{SUFFIX}"
    if not Path(model).is_file():
        raise ModelError(f"no model file at {model}; the shipped models are {', '.join(shipped_names())}")
    return Path(model)


def read_container(model: str | os.PathLike[str], kind: str | None = None) -> Container:
    """Open a shipped model or a file, and refuse it unless it is whole and, if given, of this `kind`."""
    path = locate(model)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ModelError(f"{path} is larger than the limit for a model, {MAX_FILE_BYTES >> 20} MB")
    try:
        with safetensors.safe_open(path, framework="np") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, TypeError, AttributeError) as error:
        raise ModelError(f"{path} is damaged or is not an edgealign model: {error}") from error
    if not {"edgealign_format", "kind", "header", "sha256"} <= metadata.keys():
        raise ModelError(f"{path} is damaged or is not an edgealign model: it has no edgealign header")
    if metadata["edgealign_format"] != str(FORMAT_VERSION):
        raise ModelError(
            f"{path} has format version {metadata['edgealign_format']}, and this release reads "
            f"version {FORMAT_VERSION}; upgrade edgealign"
        )
    if metadata["sha256"] != _checksum(metadata["kind"], metadata["header"], arrays):
        raise ModelError(f"{path} is damaged: its checksum does not match; copy or export it again")
    if kind not in (None, metadata["kind"]):
        raise ModelError(f"{path} is a model of kind {metadata['kind']!r}, expected {kind!r}")
    try:
        return Container(metadata["kind"], dict(json.loads(metadata["header"])), arrays)
    except (ValueError, TypeError, RecursionError) as error:
        raise ModelError(f"{path} is damaged: its header is not a JSON object") from error


def write_container(path: str | os.PathLike[str], container: Container) -> None:
    header = json.dumps(container.header, allow_nan=False)
    arrays = {name: np.asarray(array, order="C") for name, array in container.arrays.items()}
    metadata = {
        "edgealign_format": str(FORMAT_VERSION),
        "kind": container.kind,
        "header": header,
        "sha256": _checksum(container.kind, header, arrays),
    }
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, metadata))


def _checksum(kind: str, header: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(f"{kind}\n{header}\n".encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}\n".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
