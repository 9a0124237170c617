"""The detector from labelled boxes, through training and export, to the runtime."""

import dataclasses
import json
import math
from random import Random

import cv2
import msgspec
import numpy as np
import pytest

from edgealign.detector import Detector
from edgealign.errors import InputError
from edgealign.models.container import write_container
from edgealign.models.convnet import Conv
from edgealign.models.detector import CELL, CROP, VERIFIED_FACE, Layout, read_detector
from edgealign.settings import parse_settings
from edgealign_tools.data import read_set
from edgealign_tools.evaluate.detection import measure
from edgealign_tools.export.detector import convert, verify
from edgealign_tools.networks.checkpoint import load_checkpoint
from edgealign_tools.train.detector import Recipe, build_task, samples, train
from edgealign_tools.train.detector.loss import cell_targets
from edgealign_tools.train.detector.pool import Entry, Role, load_pool
from edgealign_tools.train.places import Places

TINY = msgspec.json.decode(
    msgspec.json.encode(
        Layout(
            (
                Conv(8, (4, 4), 2),
                Conv(8, (3, 3), 2, 1),
                Conv(16, (3, 3), 2, 1),
                Conv(16, (3, 3), 1, 1),
                Conv(6),
            ),
            (Conv(8, (4, 4), 4), Conv(16, (3, 3), 2), Conv(32, (5, 5)), Conv(7)),
        )
    )
)


def write_set(folder, name, count, size=(50, 90), shape=(240, 320)):
    """Bright drawn faces on dark clutter. Each has a dark bar across its upper half."""
    random, rows = np.random.default_rng(count), []
    for index in range(count):
        picture = cv2.resize(random.integers(0, 90, (9, 12), np.uint8), shape[::-1])
        half = int(random.integers(*size)) // 2
        x, y = (int(random.integers(half, side - half)) for side in shape[::-1])
        cv2.circle(picture, (x, y), half, 230, -1)
        cv2.line(picture, (x - half // 2, y - half // 3), (x + half // 2, y - half // 3), 120, 1 + half // 3)
        cv2.imwrite(str(folder / f"{name}{index}.png"), picture)
        rows.append(
            {"image": f"{name}{index}.png", "faces": [{"box": [x - half, y - half, x + half, y + half]}]}
        )
    (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / f"{name}.jsonl"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    write_set(folder, "train", 30)
    write_set(folder, "tight", 3, size=(60, 62), shape=(64, 64))
    (folder / "empty").mkdir()
    for index in range(3):
        cv2.imwrite(str(folder / "empty" / f"{index}.png"), np.full((1 + 40 * index, 90), 40, np.uint8))
    return folder


def job(folder, out, steps=1, data=None, data_folder=None, rate=0.02, **settings):
    table = {
        "data": {"train": ["train.jsonl"], "backgrounds": ["empty"], **(data or {})},
        "schedule": {"steps": steps, "batch": 16, "learning_rate": rate, "validations": 1},
        **(settings or {"network": TINY}),
    }
    return parse_settings(table, Recipe, "recipe"), Places(data_folder, folder, out=out)


@pytest.fixture(scope="module")
def checkpoint(folder):
    train(*job(folder, folder / "run", steps=300, data={"crops": ["tight.jsonl"]}))
    return load_checkpoint(folder / "run")


@pytest.fixture(scope="module")
def model(checkpoint, folder):
    write_container(folder / "own.safetensors", convert(checkpoint))
    return folder / "own.safetensors"


def test_a_trained_and_exported_detector_finds_new_faces(model, tmp_path):
    curve = measure(Detector(model, 0.02).detect, read_set(write_set(tmp_path, "new", 20)))
    assert curve.recall(0.1) >= 0.85


def passes(differences):
    return all(difference.passed for difference in differences)


def test_verify_catches_a_changed_weight(checkpoint, folder):
    container = convert(checkpoint)
    assert passes(verify(container, checkpoint, folder))
    weights = {name: tensor.clone() for name, tensor in checkpoint["weights"].items()}
    weights["proposer.hidden.1.weight"][:4] *= -1
    changed = convert(checkpoint | {"weights": weights})
    assert not passes(verify(changed, checkpoint))
    swapped = container.arrays | {"proposer.1.weight": changed.arrays["proposer.1.weight"]}
    assert not passes(verify(dataclasses.replace(container, arrays=swapped))[:1])


def test_fine_tuning_starts_from_the_file(checkpoint, model, folder, tmp_path):
    train(*job(folder, tmp_path, rate=1e-9, start_from=str(model)))
    before, after = (read_detector(convert(each)) for each in (checkpoint, load_checkpoint(tmp_path)))
    for old, new in zip(before[:2], after[:2], strict=True):
        for index in range(len(old.layers)):
            np.testing.assert_allclose(new.float_weight(index), old.float_weight(index), rtol=0.1, atol=1e-4)
    assert model.name in [source["name"] for source in load_checkpoint(tmp_path)["sources"]]


def test_open_names_the_open_detector(folder, tmp_path):
    recipe, places = job(folder, tmp_path, start_from="open")
    build_task(recipe, places)
    assert "open-detector" in [source.name for source in places.sources]


def test_a_large_set_passes_through_a_bounded_pool(folder, tmp_path):
    task, faces = build_task(*job(folder, tmp_path, data={"pictures_in_memory": 8})), set()
    for step in range(0, 400, 100):
        pool = task._pool(step)
        assert len(pool.scenes) <= 8
        assert len(task._pools) == 1
        faces |= {held.faces[row].tobytes() for held, row in pool.subjects.places}
    assert len(faces) == task.facts["data"]["faces"] == 24


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": {"validate": ["fddb"]}, "data_folder": "data"}, "fddb is a test set"),
        ({"data": {"train": ["wider"]}}, "--data"),
        ({"data": {"train": ["absent.csv"]}}, "absent.csv"),
        ({"data": {"weights": {"other.csv": 2}}}, "other.csv"),
        ({"start_from": "detector", "network": "small"}, "brings its own network"),
        ({"network": TINY | {"proposer": TINY["verifier"]}}, "strides that multiply to 8"),
    ],
)
def test_bad_recipes_name_the_cause(folder, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        build_task(*job(folder, tmp_path, **changes))


def test_faces_too_small_to_learn_are_refused(folder, tmp_path):
    labels = write_set(tmp_path, "far", 6, size=(6, 10))
    with pytest.raises(InputError, match="no face is large enough"):
        train(*job(folder, tmp_path, data={"train": [str(labels)]}))


@pytest.fixture(scope="module")
def pictures(folder):
    return read_set(folder / "train.jsonl")


def pool_of(pictures, role=Role.SCENE):
    return load_pool([Entry(picture, role, "drawn") for picture in pictures], {})


def assert_drawn_at(grey, x, y, height, roll_rad):
    def at(down):
        return grey[int(y + down * height * math.cos(roll_rad)), int(x - down * height * math.sin(roll_rad))]

    assert at(0.33) > 180 > at(-1 / 6) > 100


def test_labels_move_with_the_pixels(pictures, monkeypatch):
    monkeypatch.setattr(samples, "_finish", lambda greys, *_, **__: greys)
    crops = samples.draw_crops(pool_of(pictures, Role.PORTRAIT), 30, [], Random(0))
    for grey, (dx, dy, log_height, cos, sin, _) in zip(crops.values, crops.targets, strict=True):
        x, y = CROP / 2 + CELL * np.array([dx, dy])
        assert_drawn_at(grey, x, y, VERIFIED_FACE * math.exp(log_height), math.atan2(sin, cos))
    patches = samples.draw_patches(pool_of(pictures), 60, [], Random(0))
    whole = [
        (grey, x, y, height, roll)
        for grey, (x, y, _, height, roll, *_) in zip(patches.values, patches.faces[:, 0], strict=True)
        if height > 18 and height / 2 < min(x, y) and max(x, y) < samples.PATCH - height / 2
    ]
    assert len(whole) >= 10
    for sample in whole:
        assert_drawn_at(*sample)


def test_what_may_be_a_face_is_not_taught_as_background(pictures):
    def share_of_background(pool):
        return cell_targets(samples.draw_patches(pool, 16, [], Random(1)), 8)[1].mean()

    everything = (np.array([-1e4, -1e4, 1e4, 1e4], np.float32),)
    crowds = pool_of([dataclasses.replace(picture, ignored_boxes=everything) for picture in pictures])
    assert share_of_background(pool_of(pictures)) > 0.5
    assert share_of_background(crowds) == 0
    assert share_of_background(pool_of(pictures, Role.PORTRAIT)._replace(scenes=crowds.scenes)) == 0
