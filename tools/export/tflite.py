"""A model's networks as `.tflite` files, for other programs to run."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from edgealign.backends.convnet import to_flatbuffer
from edgealign.backends.tflite_backend import cascade_graphs, matrix_graph, refiner_graph
from edgealign.files import marked, replacing
from edgealign.kernels.parts import COLUMNS, EYE_ROWS, MOUTH_ROWS
from edgealign.models.container import Container
from edgealign.models.detector import CROP, is_single_shot, read_detector
from edgealign.models.parts import PartsWeights
from edgealign.models.weights import CascadeWeights, RefinerWeights, open_model

# Each later stage's graphs, by the stem of their files. A new kind of stage is one line here.
STAGE_GRAPHS: dict[type, dict[str, Callable[[Any], bytes]]] = {
    RefinerWeights: {"refiner": refiner_graph},
    PartsWeights: {
        "eye": lambda weights: to_flatbuffer(weights.eye, EYE_ROWS, COLUMNS),
        "mouth": lambda weights: to_flatbuffer(weights.mouth, MOUTH_ROWS, COLUMNS),
    },
}
_NUMBERED = "|".join(
    [
        "cascade-layer",
        "turned-layer",
        *(stem for each in STAGE_GRAPHS.values() for stem in each),
    ]
)
_OUR_FILES = re.compile(
    rf"(detector|proposer|verifier|({_NUMBERED})-\d+|branching-(\w+-(en|de)coder|support-vectors|level-\d+-node-\d+))\.tflite"
)


def networks(container: Container) -> dict[str, bytes]:
    """By file name. These are the very graphs that the `tflite` backend and `Detector` run."""
    if container.kind == "detector":
        if is_single_shot(container):
            return {"detector.tflite": container.arrays["tflite"].tobytes()}
        proposer, verifier, _ = read_detector(container)
        return {
            "proposer.tflite": to_flatbuffer(proposer, 120, 160),
            "verifier.tflite": to_flatbuffer(verifier, CROP, CROP),
        }
    model = open_model(container)
    if isinstance(model.cascade, CascadeWeights):
        names = [f"cascade-layer-{t}" for t in range(len(model.cascade.regressors))]
        names += [f"turned-layer-{t}" for t in range(len(model.cascade.turned))]
        graphs = dict(zip(names, cascade_graphs(model.cascade), strict=True))
    else:
        graphs = {
            f"branching-{name}": matrix_graph(layer) for name, layer in model.cascade.matrices().items()
        }
    for kind, makers in STAGE_GRAPHS.items():
        for number, weights in enumerate(weights for weights in model.later if isinstance(weights, kind)):
            graphs |= {f"{stem}-{number}": make(weights) for stem, make in makers.items()}
    return {f"{name}.tflite": graph for name, graph in graphs.items()}


def write_networks(container: Container, folder: Path) -> list[Path]:
    """No file is replaced until all are written. Networks left by an earlier model are then removed."""
    files = {folder / name: graph for name, graph in networks(container).items()}
    with ExitStack() as stack:
        for path, graph in files.items():
            stack.enter_context(replacing(path)).write_bytes(graph)
    for path in list(folder.iterdir()):
        if (
            _OUR_FILES.fullmatch(path.name)
            and path not in files
            and marked("", b"TFL3", b"edgealign").holds(path)
        ):
            path.unlink()
    return list(files)
