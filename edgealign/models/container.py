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

FORMAT_VERSION = 2  # the newest that this release reads
KINDS = ("aligner", "detector")
MAX_FILE_BYTES = 256 * 2**20
SHIPPED_FOLDER = Path(__file__).parent
SUFFIX = ".safetensors"
_FORMAT_1_STAGES = "cascade", "reconstruction", "fiducials", "branching", "refiner"
# What format 2 added to a cascade and its layers, with the values that change nothing. Format 1 has no
# place for the keys.
_FORMAT_2_KEYS = {"turned": [], "turned_deg": 35, "activation_bits": 16, "points": []}


@dataclass(frozen=True)
class Container:
    """`kind` is "aligner" or "detector". That kind's loader validates `header` and `arrays`."""

    kind: str
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @property
    def version(self) -> int:
        """The oldest format that can hold the model, so that as many releases as possible open it."""
        if self.kind == "detector":
            return 1 if "tflite" in self.arrays else 2
        newer = (
            stage.get("type") not in _FORMAT_1_STAGES or _format_1_cascade(stage) is None
            for stage in self.header.get("stages", ())
        )
        return 2 if "detector" in self.header or any(newer) else 1


def _format_1_cascade(stage: dict[str, Any]) -> dict[str, Any] | None:
    """The stage without format 2's keys, or None if it needs them. Any other stage is left as it is."""
    if stage.get("type") != "cascade":
        return stage
    needed: list[bool] = []

    def pruned(table: dict[str, Any]) -> dict[str, Any]:
        needed.extend((table.get(key) or plain) != plain for key, plain in _FORMAT_2_KEYS.items())
        return {key: value for key, value in table.items() if key not in _FORMAT_2_KEYS}

    older = json.loads(json.dumps(stage), object_hook=pruned)
    return None if any(needed) else older


def shipped_names(kind: str | None = None) -> list[str]:
    """The shipped models, or those of one kind. A detector's name is "detector", or ends in "-detector"."""
    names = sorted(path.stem for path in SHIPPED_FOLDER.glob(f"*{SUFFIX}"))
    return [name for name in names if kind in (None, KINDS[name.rpartition("-")[2] == "detector"])]


def locate(model: str | os.PathLike[str], kind: str | None = None) -> Path:
    """The file for a shipped model's name, or for a path. As a detector, "open" is "open-detector"."""
    if not isinstance(model, str | os.PathLike):
        raise ModelError(f"a model is a name or a path, got {type(model).__name__}")
    for name in (f"{model}-{kind}", model) if isinstance(model, str) else ():
        if name in shipped_names():
            return SHIPPED_FOLDER / f"{name}{SUFFIX}"
    if not Path(model).is_file():
        names = ", ".join(shipped_names(kind))
        raise ModelError(f"no model file at {model}; the shipped models are {names}")
    return Path(model)


def read_container(model: str | os.PathLike[str], kind: str | None = None) -> Container:
    """Open a shipped model or a file, and refuse it unless it is whole and, if given, of this `kind`."""
    path = locate(model, kind)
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
    version = metadata["edgealign_format"]
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ModelError(
            f"{path} has format version {version}, and this release reads versions up to "
            f"{FORMAT_VERSION}; upgrade edgealign"
        )
    if metadata["sha256"] != _checksum(int(version), metadata["kind"], metadata["header"], arrays):
        raise ModelError(f"{path} is damaged: its checksum does not match; copy or export it again")
    if kind not in (None, metadata["kind"]):
        raise ModelError(f"{path} is a model of kind {metadata['kind']!r}, expected {kind!r}")
    try:
        return Container(metadata["kind"], dict(json.loads(metadata["header"])), arrays)
    except (ValueError, TypeError, RecursionError) as error:
        raise ModelError(f"{path} is damaged: its header is not a JSON object") from error


def write_container(path: str | os.PathLike[str], container: Container) -> None:
    fields = dict(container.header)
    if container.version == 1 and "stages" in fields:
        fields["stages"] = list(map(_format_1_cascade, fields["stages"]))
    header = json.dumps(fields, allow_nan=False)
    arrays = {name: np.asarray(array, order="C") for name, array in container.arrays.items()}
    metadata = {
        "edgealign_format": str(container.version),
        "kind": container.kind,
        "header": header,
        "sha256": _checksum(container.version, container.kind, header, arrays),
    }
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, metadata))


def _checksum(version: int, kind: str, header: str, arrays: dict[str, np.ndarray]) -> str:
    """From format 2 on, it covers the format's number too."""
    digest = hashlib.sha256(f"{version if version > 1 else ''}{kind}\n{header}\n".encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}\n".encode())
        digest.update(array.data if array.size else b"")
    return digest.hexdigest()
