"""Training the expert for turned heads, and labelling with it, on line drawings of the built-in 3-D shape."""

from types import SimpleNamespace
from unittest import mock

import cv2
import numpy as np
import pytest
import torch
from msgspec.structs import replace

from edgealign import Aligner, InputError
from edgealign.models.scheme import load_scheme
from edgealign.models.weights import open_model
from edgealign.pose import estimate_pose, rotation_matrix
from edgealign_tools.data import LabelledFace, LabelledPicture
from edgealign_tools.export.cli import export
from edgealign_tools.networks.cascade_weights import in_torch
from edgealign_tools.networks.geometry import yaws_deg
from edgealign_tools.train.cascade import start
from edgealign_tools.train.cascade.start import start_network
from edgealign_tools.train.cli import train
from edgealign_tools.train.faces.model_labels import read_model_labels, with_model_labels
from edgealign_tools.train.faces.tiles import from_tile, to_tile
from edgealign_tools.train.label import label
from edgealign_tools.train.teacher.voting import in_convention

SCHEME, BOX = load_scheme("ibug68"), np.array([40.0, 40, 120, 120])
RECIPE = """
kind = "cascade"
turned_deg = 35
data = { sets = [{ source = "heads", turned_weight = 1.5 }], validation = 4 }
schedule = { steps = 200, batch = 16, learning_rate = 0.008, validations = 1 }
augment = { roll_deg = 10, loose = 0, occluded = 0, cut = 0, lighting = 0, faceless = 0 }
views = [
  { size = 32, span = 0.7, layers = [{ hog_bins = 8, cell_px = 8, hidden = 32 }] },
  { size = 48, span = 0.7, layers = [{ cell_px = 4, cells = 2, hidden = 32 }] },
]
"""


def draw_head(yaw):
    points = np.array(SCHEME.shape_3d) @ rotation_matrix(yaw, 0, 0)[:2].T * 550
    points += 80 - (points.min(0) + points.max(0)) / 2
    picture = np.full((160, 160), 40, np.uint8)
    for part, shade in (
        (slice(0, 17), 120),
        (slice(27, 36), 250),
        (slice(36, 48), 200),
        (slice(48, 60), 160),
    ):
        cv2.polylines(picture, [np.rint(points[part] * 16).astype(np.int32)], False, shade, 3, cv2.LINE_AA, 4)
    return picture, points


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("turned")
    (folder / "heads").mkdir()
    pictures, points = zip(*map(draw_head, np.linspace(-90, 90, 60)), strict=True)
    names = [f"{number:06}.png" for number in range(60)]
    for name, picture in zip(names, pictures, strict=True):
        cv2.imwrite(str(folder / "heads" / name), picture)
    np.savez(folder / "heads/heads.npz", names=names, points=points, head_box=[BOX] * 60)
    (folder / "r.toml").write_text(RECIPE)
    train([str(folder / "r.toml"), "--out", str(folder / "run")])
    export(["convert", str(folder / "run")])
    return folder


def test_one_expert_reads_heads_turned_either_way(folder):
    aligner, yaws = Aligner(folder / "run/best.safetensors"), np.array([-80, -55, -10, 10, 55, 80])
    fits = [aligner.fit_box(draw_head(yaw)[0], BOX) for yaw in yaws]
    assert [bool(fit.expert) for fit in fits] == [True, True, False, False, True, True]
    np.testing.assert_allclose([estimate_pose(fit.points, SCHEME).yaw for fit in fits], yaws, atol=15)


def test_a_layer_that_drops_points_keeps_the_weights_of_the_others(folder):
    parent, kept = open_model(folder / "run/best.safetensors"), (45, 3, 30)
    first, last = parent.cascade.layout.views
    layers = (replace(last.layers[0], points=kept),)
    layout = replace(parent.cascade.layout, views=(first, replace(last, layers=layers)), turned=layers)
    old, new = (
        in_torch(parent),
        start_network(layout, SimpleNamespace(mean_shape=torch.zeros(68, 2)), parent, None),
    )
    descriptors, shape = torch.rand(2, 68, 32), torch.zeros(2, 68, 2)
    shape[:, kept] = torch.randn(2, 3, 2)
    for whole, part in (old.layers[1], new.eval().layers[1]), (old.turned[0], new.turned[0]):
        whole.projection["bias"].data.view(68, -1)[[p for p in range(68) if p not in kept]] = -1e6
        torch.testing.assert_close(
            part(descriptors[:, kept], shape[:, kept], 0)[0], whole(descriptors, shape, 0)[0]
        )


def test_a_layer_that_reads_more_points_starts_with_the_same_answers(folder):
    parent, bank = open_model(folder / "run/best.safetensors"), SimpleNamespace(mean_shape=torch.zeros(68, 2))
    whole, (first, last) = parent.cascade.layout, parent.cascade.layout.views
    layers = (replace(last.layers[0], points=(kept := (3, 30, 45))),)
    lean = start_network(
        replace(whole, views=(first, replace(last, layers=layers)), turned=layers), bank, parent, None
    )
    descriptors, shape = torch.rand(2, 68, 32), torch.randn(2, 68, 2)
    expected = lean.layers[1](descriptors[:, kept], shape[:, kept], 0)[0]
    with mock.patch.object(start, "in_torch", return_value=lean):
        full = start_network(whole, bank, parent, None)
    torch.testing.assert_close(
        full.eval().layers[1](descriptors, shape, 0)[0], expected, atol=0.02, rtol=0.02
    )


def test_an_expert_needs_turned_heads(folder, tmp_path):
    with pytest.raises(InputError, match="turned further"):
        train([str(folder / "r.toml"), "--out", str(tmp_path), "--set=turned_deg=85"])


def test_labelling_hands_turned_heads_to_the_model_for_them(folder, tmp_path):
    heads, output = str(folder / "heads"), tmp_path / "labels.npz"
    np.savez(
        folder / "heads/heads.npz",
        **dict(np.load(folder / "heads/heads.npz")) | {"points": np.array([draw_head(0)[1][:5]] * 60)},
    )
    label(["fast", "--turned", str(folder / "run/best.safetensors"), "--set", heads, "-o", str(output)])
    points, disagreement = read_model_labels(output, heads)["000002.png#0"]
    assert np.linalg.norm(from_tile(points, BOX) - draw_head(-90 + 2 * 180 / 59)[1], axis=1).mean() < 4
    assert disagreement < 0.2
    assert "teacher" in output.with_suffix(".sources.json").read_text()


def test_a_hard_face_is_kept_with_less_weight_and_a_hopeless_one_is_not(tmp_path):
    points = draw_head(60)[1]
    pictures = [LabelledPicture(tmp_path / f"{name}.png", (LabelledFace(BOX, None),)) for name in "abcd"]
    labels = {
        f"{n}.png#0": (to_tile(points, BOX), doubt)
        for n, doubt in zip("abc", (0.005, 0.02, 0.1), strict=True)
    }
    faces = [picture.faces[0] for picture in with_model_labels(pictures, labels, 0.01, tight=True)]
    assert [face.traits["weight"] for face in faces] == [1, 0.25]
    np.testing.assert_allclose(faces[1].points, points, atol=1e-4)
    np.testing.assert_allclose(faces[1].box, [*points.min(0), *points.max(0)], atol=1e-4)


def test_a_convention_learned_on_frontal_heads_carries_over_to_profiles():
    own, profile = (
        torch.tensor(np.array([draw_head(y)[1] for y in yaws])).float()
        for yaws in (np.linspace(-35, 35, 300), [85])
    )
    moved = lambda shapes: torch.lerp(shapes, shapes[:, 30:31], 0.1)  # noqa: E731
    torch.testing.assert_close(in_convention(profile, own, moved(own)), moved(profile), atol=0.2, rtol=0)
    np.testing.assert_allclose(yaws_deg(own, SCHEME), np.linspace(-35, 35, 300), atol=0.1)
