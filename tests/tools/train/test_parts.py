"""Training the eye and mouth networks, fitting them to an aligner, and exporting the result."""

import cv2
import numpy as np
import pytest
from use_cases.staging import LEFT_EYE, RIGHT_EYE, Shot, with_eyes_shut

from edgealign import Aligner, InputError
from edgealign.backends import BACKENDS
from edgealign.kernels import parts as kernel
from edgealign.models.parts import BLENDSHAPES
from edgealign.selftest import self_test
from edgealign_tools.data.labels import tight_box
from edgealign_tools.data.provenance import Inputs
from edgealign_tools.export.cli import export
from edgealign_tools.synth.mesh import IRIS_VERTICES
from edgealign_tools.train.cli import train
from edgealign_tools.train.parts import faces
from edgealign_tools.train.parts.patches import EYE, MOUTH, draw_batch
from edgealign_tools.train.parts.recipe import Source
from edgealign_tools.train.parts.tiles import cut_tiles

COUNT, SHOT = 30, Shot(110, 110, 130)
SETS = 'sets = [{ source = "faces", meshes = "meshes.npz", marks = "marks.toml", gaping = 8 }]\n'
NETWORKS = """
extends = "parts"
open = false
textures = "faces"
covers = 60
schedule = { steps = 130, batch = 48, learning_rate = 0.02, validations = 1 }
"""
ATTACH = 'extends = "parts-attach"\nstart_from = "networks"\nschedule = { steps = 80, batch = 32 }\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The portrait, with its eyes shut in every third copy. A mesh's first 68 vertices are its points."""
    folder, frame = tmp_path_factory.mktemp("parts"), SHOT.frame((220, 220))
    points = Aligner().fit_box(frame, SHOT.box).points
    pictures = with_eyes_shut(frame, points, RIGHT_EYE, LEFT_EYE), frame, frame
    (folder / "faces").mkdir()
    for number in range(COUNT):
        cv2.imwrite(str(folder / "faces" / f"{number}.jpg"), pictures[number % 3])
    mesh = np.zeros((COUNT, 478, 3), np.float32)
    mesh[:, :68, :2], mesh[:, IRIS_VERTICES, :2] = points, [points[42:48].mean(0), points[36:42].mean(0)]
    shut = np.arange(COUNT) % 3 == 0
    mesh[np.ix_(shut, [37, 38, 43, 44])] = mesh[np.ix_(shut, [41, 40, 47, 46])]
    shapes = 0.8 * np.outer(shut, [name.startswith("eyeBlink") for name in BLENDSHAPES])
    names, matrix = [f"{number}.jpg" for number in range(COUNT)], [np.eye(4)] * COUNT
    np.savez(
        folder / "meshes.npz", names=names, mesh=mesh, blendshapes=shapes, keys=BLENDSHAPES, matrix=matrix
    )
    (folder / "marks.toml").write_text(f'shut = "{" ".join(map(str, range(0, COUNT, 3)))}"')
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(faces, "to_ibug68", lambda meshes: meshes[:, :68, :2])
        yield folder


@pytest.fixture(scope="module")
def model(folder):
    for name, recipe in ("networks", NETWORKS), ("attached", ATTACH):
        (folder / f"{name}.toml").write_text(SETS + recipe)
        train([str(folder / f"{name}.toml"), "--out", str(folder / name)])
    export(["convert", str(folder / "attached")])
    return folder / "attached" / "best.safetensors"


@pytest.mark.parametrize("backend", BACKENDS)
def test_networks_that_saw_no_wink_read_one(model, backend):
    aligner, frame = Aligner(model, backend), SHOT.frame()
    (awake,) = aligner.align(frame, [SHOT.box])
    (wink,) = aligner.align(with_eyes_shut(frame, awake.points, LEFT_EYE), [SHOT.box])
    assert max(*awake.eye_closure, wink.eye_closure.right) < 0.5 < wink.eye_closure.left
    assert self_test(model, backend) < 0.3


def test_the_blendshapes_are_the_teachers(folder, model):
    aligner = Aligner(model)
    for number, blink in (0, 0.8), (1, 0.0):
        (face,) = aligner.align(
            cv2.imread(str(folder / "faces" / f"{number}.jpg")),
            [tight_box(np.load(folder / "meshes.npz")["mesh"][number, :68, :2])],
        )
        assert face.blendshapes["eyeBlinkLeft"] == pytest.approx(blink, abs=0.3)


def test_the_networks_alone_are_not_a_model(folder, model):
    with pytest.raises(InputError, match="parts-attach"):
        export(["convert", str(folder / "networks")])


def test_a_model_can_lend_its_networks(folder, model, tmp_path):
    changes = [f'--set=start_from="{model}"', f'--set=aligner="{model}"', "--set=schedule.steps=1"]
    train([str(folder / "attached.toml"), "--out", str(tmp_path), *changes])
    export(["convert", str(tmp_path)])
    first, second = (
        Aligner(each).align(SHOT.frame(), [SHOT.box])[0] for each in (model, tmp_path / "best.safetensors")
    )
    np.testing.assert_allclose(second.points, first.points, atol=0.01)


@pytest.mark.parametrize("part", [EYE, MOUTH])
def test_the_targets_follow_what_is_done_to_a_patch(folder, part):
    """Each tile is made a dark band between its lids or lips, which must lie where the targets say."""
    tiles = cut_tiles(faces.read_faces(Source("faces", "meshes.npz"), Inputs(base=folder)))[part is MOUTH]
    tiles = tiles.take(np.full(200, 2))._replace(shut=np.ones(200))
    ring, heights = (
        tiles.ring[0],
        (np.arange(part.tiling.height) - (part.tiling.height - 1) / 2) / part.tiling.density,
    )
    ring[1:], half = ring[1:].real, len(ring) // 2
    ring[1:half], ring[half + 1 :] = ring[1:half] - 0.1j, ring[half + 1 :] + 0.15j
    tiles.ring[:], tiles.pixels[:] = (
        ring,
        np.interp(heights, [-0.12, -0.08, 0.13, 0.17], [200, 20, 20, 200])[:, None],
    )
    patches, _, targets = draw_batch(part, tiles, np.zeros(0), 0, np.random.default_rng(0))
    middle = patches[:, :, 14:18].mean(axis=2)
    dark = middle < (middle.max(axis=1, keepdims=True) + middle.min(axis=1, keepdims=True)) / 2
    rows = (np.arange(part.rows) - (part.rows - 1) / 2) / part.density
    found = np.column_stack([dark @ rows / dark.sum(axis=1), dark.sum(axis=1) / part.density])
    misses = np.abs(found - part.length * targets[:, [kernel.MIDDLE, kernel.GAP]])
    assert (np.median(misses, axis=0) * part.density < (0.3, 0.7)).all()
