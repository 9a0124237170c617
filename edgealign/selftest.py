"""A model checks itself: its file holds a few synthetic pictures and what PyTorch made of them."""

import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from edgealign.aligner import Aligner
from edgealign.errors import ModelError
from edgealign.fit import Trace
from edgealign.models.arrays import Arrays
from edgealign.models.container import Container, read_container
from edgealign.models.scheme import USUAL_INTEROCULAR, Scheme
from edgealign.models.weights import CascadeWeights, Model, open_model

UNIT = "% of inter-ocular"
# Mean differences from PyTorch with the same weights. docs/export.md gives the reasons.
TOLERANCES = {"numpy": 0.01, "numba": 0.3, "tflite": 0.3}
COARSE_TOLERANCE = 0.6  # on numba, with activations of 7 bits
HEAD_UNIT, HEAD_TOLERANCE = "in its own unit", 0.02
SELF_TEST_FACES, SELF_TEST_SIZE = 4, 128


class Difference(NamedTuple):
    stage: str
    backend: str
    mean: float
    worst: float
    tolerance: float
    unit: str

    @property
    def passed(self) -> bool:
        return self.mean <= self.tolerance


def gaps(shapes: np.ndarray, expected: np.ndarray, scheme: Scheme) -> np.ndarray:
    """From `(faces, steps, P, 2)` shapes to `(faces, steps)` mean distances, in `UNIT`."""
    final = expected[:, -1]
    eyes = USUAL_INTEROCULAR * np.ptp(final, axis=1).max(1)
    if scheme.outer_eye_corners:
        left, right = scheme.outer_eye_corners
        eyes = np.maximum(np.linalg.norm(final[:, left] - final[:, right], axis=1), eyes / 2)
    return 100 * np.linalg.norm(shapes - expected, axis=3).mean(2) / np.maximum(eyes, 1e-3)[:, None]


def tolerance_of(model: Model, backend: str) -> float:
    if not isinstance(model.cascade, CascadeWeights):
        # A maximum, a tree or a gate can fall either way on the last bit, even between two float programs.
        return max(TOLERANCES.values())
    coarse = backend == "numba" and model.cascade.layout.activation_bits == 7
    return COARSE_TOLERANCE if coarse else TOLERANCES[backend]


class Gaps(NamedTuple):
    """For each face, how far a run lies from the expected one."""

    shapes: np.ndarray  # (faces, steps), in `UNIT`
    heads: dict[str, np.ndarray]  # (faces,): the mean over each head's values


def trace_gaps(found: Trace, expected: Trace, scheme: Scheme) -> Gaps:
    heads = {name: np.abs(found.heads[name] - values) for name, values in expected.heads.items()}
    means = {name: table.reshape(len(table), -1).mean(1) for name, table in heads.items()}
    return Gaps(gaps(found.shapes, expected.shapes, scheme), means)


def backend_gaps(
    aligner: Aligner, pictures: Iterable[np.ndarray], boxes: np.ndarray, expected: Trace
) -> Gaps:
    """Each crop is placed by the expected shape, so that an earlier step's rounding is not magnified."""
    traces = [aligner.trace(*face) for face in zip(pictures, boxes, expected.shapes, strict=True)]
    heads = {name: np.stack([trace.heads[name] for trace in traces]) for name in aligner.head_names}
    return trace_gaps(Trace(np.stack([trace.shapes for trace in traces]), heads), expected, aligner.scheme)


def variants(model: Model) -> dict[str, Container]:
    """By prefix: the model, and a copy that always runs the expert for turned heads, mirrored."""
    whole, cascade = model.container, model.cascade
    result, header = {"": whole}, whole.header | {key: whole.header[key][:1] for key in ("stages", "origin")}
    if isinstance(cascade, CascadeWeights) and cascade.turn is not None:
        turning = {"0.turn": -1e4 * cascade.mean_shape}
        result["turned."] = Container(whole.kind, header, whole.arrays | turning)
    return result


def stored_gaps(container: Container, backend: str, prefix: str = "") -> Gaps:
    """Of one of a model's `variants`."""
    aligner, arrays = Aligner(container, backend), Arrays(container, "selftest.", "the model")
    pictures = arrays.get("pictures", SELF_TEST_FACES, SELF_TEST_SIZE, SELF_TEST_SIZE, dtype=np.uint8)
    boxes = arrays.get("boxes", SELF_TEST_FACES, 4)
    shapes = arrays.get(f"{prefix}shapes", SELF_TEST_FACES, len(aligner.step_names), aligner.scheme.count, 2)
    heads = {
        name: arrays.get(f"heads.{name}", SELF_TEST_FACES, *values.shape)
        for name, values in aligner.trace(pictures[0], boxes[0]).heads.items()
    }
    return backend_gaps(aligner, pictures, boxes, Trace(shapes, heads))


def self_test(model: str | os.PathLike[str], backend: str = "numba") -> float:
    """The mean difference from the stored shapes, in `UNIT`. Raises `ModelError` past any tolerance."""
    worst, failure = 0.0, f"{model} fails its self-test on the {backend} backend"
    opened = open_model(read_container(model, "aligner"))
    # The stored shapes may come from another machine, so no backend is held closer than the numba one.
    allowed = max(tolerance_of(opened, backend), TOLERANCES["numba"])
    for prefix, variant in variants(opened).items():
        found = stored_gaps(variant, backend, prefix)
        if not (difference := float(found.shapes.mean(0).max())) <= allowed:
            raise ModelError(
                f"{failure}: it is {difference:.2f}{UNIT} from the stored shapes, and {allowed} is allowed"
            )
        for name, table in found.heads.items():
            if not table.mean() <= HEAD_TOLERANCE:
                raise ModelError(
                    f"{failure}: its {name} is {table.mean():.3f} from the stored values, and "
                    f"{HEAD_TOLERANCE} is allowed"
                )
        worst = max(worst, difference)
    return worst
