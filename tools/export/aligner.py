"""Convert an aligner's checkpoint to a model file, and verify a model file against PyTorch."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgealign.aligner import Aligner
from edgealign.backends import BACKENDS
from edgealign.errors import InputError
from edgealign.models.container import Container
from edgealign.models.selftest import TOLERANCES, UNIT, Difference, gaps, stored_gaps
from edgealign.models.weights import KIND, Model, open_model
from edgealign_tools.export import cascade
from edgealign_tools.export.features import feature_differences
from edgealign_tools.export.samples import portraits, self_test_samples, users_faces
from edgealign_tools.export.torch_model import TorchModel

FLOAT_TOLERANCE = 1.0  # for int8 weights against the checkpoint's floats


def convert(checkpoint: dict[str, Any]) -> Container:
    facts = checkpoint["facts"]
    network = cascade.from_checkpoint(checkpoint)
    origin = {key: value for key, value in facts.items() if key not in ("scheme", "layout")}
    header = {
        "scheme": facts["scheme"],
        "stages": [msgspec.to_builtins(network.layout)],
        "origin": [origin | {"validation": checkpoint.get("scores"), "steps": checkpoint.get("step")}],
    }
    arrays = {f"0.{name}": array for name, array in cascade.to_arrays(network).items()}
    samples = self_test_samples()
    shapes = exported_in_torch(open_model(Container(KIND, header, arrays))).layer_shapes(*samples)
    stored = {"pictures": np.stack(samples.pictures), "boxes": samples.boxes, "shapes": shapes}
    return Container(KIND, header, arrays | {f"selftest.{name}": array for name, array in stored.items()})


def exported_in_torch(model: Model) -> TorchModel:
    return TorchModel(cascade.from_weights(model.cascade), [])


def checkpoint_in_torch(checkpoint: dict[str, Any]) -> TorchModel:
    return TorchModel(cascade.from_checkpoint(checkpoint), [])


def step_names(model: Model) -> list[str]:
    layers = enumerate(model.cascade.layout.layers())
    names = [f"cascade layer {t} ({'HOG' if layer.hog_bins else 'SIFT'})" for t, (_, layer) in layers]
    return names + ["refiner"] * len(model.refiners)


def verify(
    container: Container, checkpoint: dict[str, Any] | None = None, pictures: Path | None = None
) -> list[Difference]:
    """In the order of the computation, so the first that fails is where the drift starts."""
    model = open_model(container)
    samples = users_faces(pictures) if pictures else portraits()
    expected = exported_in_torch(model).layer_shapes(*samples)
    columns = {"stored outputs": (stored_gaps(container, "numpy"), TOLERANCES["numba"])}
    for backend in BACKENDS:
        aligner = Aligner(container, backend)
        shapes = np.stack([aligner.layer_shapes(*sample) for sample in zip(*samples, strict=True)])
        columns[backend] = gaps(shapes, expected, model.scheme), TOLERANCES[backend]
    if checkpoint is not None:
        floats = checkpoint_in_torch(checkpoint).layer_shapes(*samples)
        if floats.shape != expected.shape:
            raise InputError("the checkpoint has other stages or points than the model")
        columns["float checkpoint"] = gaps(floats, expected, model.scheme), FLOAT_TOLERANCE
    return feature_differences(model.cascade.layout, samples) + [
        Difference(name, column, float(table[:, step].mean()), float(table[:, step].max()), tolerance, UNIT)
        for step, name in enumerate(step_names(model))
        for column, (table, tolerance) in columns.items()
    ]
