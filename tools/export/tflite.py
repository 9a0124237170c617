"""A model's networks as `.tflite` files, for other programs to run."""

import re
from contextlib import ExitStack
from pathlib import Path

from edgealign.backends.tflite_backend import cascade_graphs, matrix_graph, refiner_graph
from edgealign.detector import stored_flatbuffer
from edgealign.files import replacing
from edgealign.models.container import Container
from edgealign.models.weights import CascadeWeights, open_model

_OUR_FILES = re.compile(
    r"(detector|cascade-layer-\d+|branching-(\w+-(en|de)coder|support-vectors|level-\d+-node-\d+)|refiner-\d+)\.tflite"
)


def networks(container: Container) -> dict[str, bytes]:
    """By file name. These are the very graphs that the `tflite` backend and `Detector` run."""
    if container.kind == "detector":
        return {"detector.tflite": stored_flatbuffer(container)}
    model = open_model(container)
    if isinstance(model.cascade, CascadeWeights):
        layers = {f"cascade-layer-{t}.tflite": graph for t, graph in enumerate(cascade_graphs(model.cascade))}
    else:
        layers = {
            f"branching-{name}.tflite": matrix_graph(layer)
            for name, layer in model.cascade.matrices().items()
        }
    return layers | {
        f"refiner-{n}.tflite": refiner_graph(weights) for n, weights in enumerate(model.refiners)
    }


def write_networks(container: Container, folder: Path) -> list[Path]:
    """No file is replaced until all are written. Networks left by an earlier model are then removed."""
    files = {folder / name: graph for name, graph in networks(container).items()}
    with ExitStack() as stack:
        for path, graph in files.items():
            stack.enter_context(replacing(path)).write_bytes(graph)
    for path in list(folder.iterdir()):
        if _OUR_FILES.fullmatch(path.name) and path not in files:
            path.unlink()
    return list(files)
