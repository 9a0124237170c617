"""A detector's checkpoint to its model file, and the check that the two agree."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np
import torch

from edgealign.backends import BACKENDS
from edgealign.detector import open_search
from edgealign.detector.selftest import UNIT, self_test_errors, tolerance
from edgealign.errors import InputError, ModelError
from edgealign.kernels.contrast import even_contrast
from edgealign.models.container import Container
from edgealign.models.convnet import to_values
from edgealign.models.detector import CROP, Calibration, Layout, is_single_shot, read_detector
from edgealign.picture import check_image, read_image, to_grey
from edgealign.selftest import Difference
from edgealign_tools.data import read_pictures
from edgealign_tools.export.samples import portraits
from edgealign_tools.networks.convnet import Network
from edgealign_tools.networks.detector import Networks

MAX_PICTURES = 500
SELF_TEST_PICTURES = 4
ROUNDING_TOLERANCE = 0.1  # from the checkpoint's float weights, in `UNIT`


def convert(checkpoint: dict[str, Any]) -> Container:
    scores, facts = checkpoint.get("scores") or {}, checkpoint["facts"]
    calibration = Calibration(
        **{name: scores[name] for name in Calibration.__struct_fields__ if name in scores}
    )
    weights = _trained_networks(checkpoint).quantised(calibration)
    pictures = np.stack(portraits(SELF_TEST_PICTURES, CROP).pictures)
    outputs = _in_pytorch(Network.of(weights.proposer), Network.of(weights.verifier), pictures)
    header = {
        **weights.header(),
        **{name: facts[name] for name in ("recipe", "data")},
        "steps": checkpoint.get("step"),
        "validation": checkpoint.get("scores"),
    }
    arrays = weights.arrays() | {"self_test/pictures": pictures, "self_test/outputs": outputs}
    return Container("detector", header, arrays)


def verify(
    container: Container,
    checkpoint: dict[str, Any] | None = None,
    pictures: Path | None = None,
) -> list[Difference]:
    """Hold each backend against PyTorch with the file's weights, and those against the checkpoint's."""

    def row(stage: str, against: str, errors: np.ndarray, allowed: float) -> Difference:
        return Difference(stage, against, float(errors.mean()), float(errors.max()), allowed, UNIT)

    if is_single_shot(container):
        if checkpoint or pictures:
            raise InputError("a detector of edgealign 0.2.0 can be verified only on the pictures in its file")
        return [row("self-test", "tflite", self_test_errors(container), tolerance(container, "tflite"))]
    weights, greys = read_detector(container), np.stack(_samples(pictures))
    expected = _in_pytorch(Network.of(weights.proposer), Network.of(weights.verifier), greys)
    rows = []
    for backend in BACKENDS:
        search, allowed = open_search(container, backend), tolerance(container, backend)
        errors = np.abs(np.stack([search.outputs(grey) for grey in greys]) - expected)
        rows += [row("self-test", backend, self_test_errors(container, backend), allowed)]
        rows += [row("networks", backend, errors, allowed)]
    if checkpoint:
        trained = _trained_networks(checkpoint)
        errors = np.abs(_in_pytorch(trained.proposer, trained.verifier, greys) - expected)
        rows.append(row("networks", "float weights", errors, ROUNDING_TOLERANCE))
    return rows


def _samples(folder: Path | None) -> Sequence[np.ndarray]:
    if folder is None:
        return portraits(size=CROP).pictures
    paths = [picture.path for picture in read_pictures(folder)[:MAX_PICTURES]]
    greys = (to_grey(check_image(read_image(path)), "bgr") for path in paths)
    return [cv2.resize(grey, (CROP, CROP), interpolation=cv2.INTER_AREA) for grey in greys]


@torch.no_grad()
def _in_pytorch(proposer: Network, verifier: Network, greys: np.ndarray) -> np.ndarray:
    """As `TwoStage.outputs` gives for each picture."""
    outputs = [
        net(torch.from_numpy(to_values(even_contrast(greys, shaded=net is verifier)))[:, None])
        for net in (proposer, verifier)
    ]
    return torch.cat([each.permute(0, 2, 3, 1).flatten(1) for each in outputs], 1).numpy()


def _trained_networks(checkpoint: dict[str, Any]) -> Networks:
    weights = {
        name: tensor
        for name, tensor in checkpoint["weights"].items()
        if name.startswith(("proposer.", "verifier."))
    }
    try:
        networks = Networks(msgspec.convert(checkpoint["facts"].get("network"), Layout))
        networks.load_state_dict(weights)
    except (msgspec.ValidationError, RuntimeError) as error:
        raise ModelError("the checkpoint does not hold a detector that this release can export") from error
    return networks.eval()
